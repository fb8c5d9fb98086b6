"""Lends a question's context to a thread that the question starts, for only as long as the question lasts.

Strands switches on OpenTelemetry's threading instrumentor, which gives a new thread its starter's context for
good. A worker that one question happened to start would then put all later work under that question's user.
"""

import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from opentelemetry.context import Context

from onetree.tracing.host.patch import Patch

LENDING = Patch(
    "keeping a question's user from later work in a thread",
    "opentelemetry-instrumentation-threading",
    "opentelemetry.instrumentation.threading",
)


class Loan(NamedTuple):
    lasts: Callable[[], bool]
    """Says whether the question is still under way."""
    remainder: Context
    """What the thread keeps afterwards."""


class _LentContext(Context):
    """OpenTelemetry reads a context by these two methods."""

    def __init__(self, lent: Context, loan: Loan) -> None:
        super().__init__(lent)
        self._loan = loan

    def get(self, key: str, default: Any = None) -> Any:
        if self._loan.lasts():
            return super().get(key, default)
        return self._loan.remainder.get(key, default)

    def copy(self) -> dict[str, object]:
        if self._loan.lasts():
            return super().copy()
        return self._loan.remainder.copy()


def lend_contexts(current_loan: Callable[[], Loan | None]) -> None:
    """The instrumentor keeps the context in the thread's `_otel_context`, which becomes a property."""

    def lend(thread: Any, inherited: Context) -> None:
        thread._lent_context = inherited
        with LENDING:
            loan = current_loan()
            if loan:
                thread._lent_context = _LentContext(inherited, loan)

    lent = property(lambda thread: thread._lent_context, lend)
    LENDING.when_imported(lambda _: setattr(threading.Thread, "_otel_context", lent))
