"""Lends a question's context to a thread that the question starts, for only as long as the question lasts.

Strands switches on OpenTelemetry's threading instrumentor, which gives a new thread its starter's context for
good. A worker that one question happened to start would then put all later work under that question's user.
"""

import threading
from collections.abc import Callable
from typing import Any

from opentelemetry.context import Context

from onetree.tracing.host.patch import Patch

LENDING = Patch(
    "keeping a question's user from later work in a thread",
    "opentelemetry-instrumentation-threading",
    "opentelemetry.instrumentation.threading",
)

Lasts = Callable[[], bool]
"""Says whether something is still under way."""


class _LentContext(Context):
    """It reads as empty once its question has ended. OpenTelemetry reads a context by these two methods."""

    def __init__(self, lent: Context, lasts: Lasts) -> None:
        super().__init__(lent)
        self._lasts = lasts

    def get(self, key: str, default: Any = None) -> Any:
        if self._lasts():
            return super().get(key, default)
        return default

    def copy(self) -> dict[str, object]:
        if self._lasts():
            return super().copy()
        return {}


def lend_contexts(current_question: Callable[[], Lasts | None]) -> None:
    """The instrumentor keeps the context in the thread's `_otel_context`, which becomes a property."""

    def lend(thread: Any, inherited: Context) -> None:
        thread._lent_context = inherited
        with LENDING:
            lasts = current_question()
            if lasts:
                thread._lent_context = _LentContext(inherited, lasts)

    lent = property(lambda thread: thread._lent_context, lend)
    LENDING.when_imported(lambda _: setattr(threading.Thread, "_otel_context", lent))
