"""The one error boundary. Whatever onetree does inside a call of the traced program runs within it."""

import logging
import os
from contextlib import ContextDecorator
from types import TracebackType

log = logging.getLogger(__name__)

RAISE_FAULTS = "_ONETREE_RAISE_FAULTS"
"""onetree's own tests set this variable, so that a fault fails a test instead of being logged."""

_told: set[object] = set()


class Boundary(ContextDecorator):
    """A `with` block or a decorator that keeps a fault of the tracing away from the traced program.

    It has no state, so one object serves every thread. Cancellation and Ctrl-C pass through it.
    """

    def __init__(self, job: str) -> None:
        self._job = job

    def __enter__(self) -> None:
        return None

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> bool:
        if not isinstance(error, Exception) or os.environ.get(RAISE_FAULTS):
            return False
        if is_news((self._job, type(error))):
            log.warning(
                "onetree could not %s (%s). The program runs on, and this is logged only once.",
                self._job,
                type(error).__name__,
                exc_info=error,
            )
        return True


def warn_once(message: str) -> None:
    if is_news(message):
        log.warning("%s", message)


def is_news(subject: object) -> bool:
    """Whether this process has not spoken of `subject` yet."""
    known = subject in _told
    _told.add(subject)
    return not known
