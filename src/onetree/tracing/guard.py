"""The one guard against faults. Whatever onetree does inside a call of the traced program runs within it."""

import logging
import os
from contextlib import ContextDecorator
from types import TracebackType

log = logging.getLogger(__name__)

RAISE_FAULTS = "_ONETREE_RAISE_FAULTS"
"""onetree's own tests set this variable, so that a fault fails a test instead of being logged."""

_logged: set[object] = set()


class suppress_errors(ContextDecorator):
    """A `with` block or a decorator that keeps a fault of the tracing away from the traced program.

    One object serves every thread. Cancellation and Ctrl-C pass through it.
    """

    def __init__(self, job: str) -> None:
        self.job = job

    def __enter__(self) -> None:
        return None

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> bool:
        if not isinstance(error, Exception):
            return False
        self.report(error)
        return True

    def report(self, error: Exception) -> None:
        if os.environ.get(RAISE_FAULTS):
            raise error
        if _is_first_time((self.job, type(error))):
            message = "onetree could not %s (%s). The program runs on, and this is logged only once."
            log.warning(message, self.job, type(error).__name__, exc_info=error)


def warn_once(message: str) -> None:
    if _is_first_time(message):
        log.warning("%s", message)


def _is_first_time(subject: object) -> bool:
    is_known = subject in _logged
    _logged.add(subject)
    return not is_known
