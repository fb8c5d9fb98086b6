"""The thread that keeps one destination supplied, and backs off while it fails."""

import logging
import threading
import time
from contextlib import suppress

from onetree.export.destinations import Destination
from onetree.export.endpoint import Refused, Undelivered
from onetree.export.sender import Sender, SetAside
from onetree.export.spool import STORE_ERRORS, Spool
from onetree.tracing.host import forks

log = logging.getLogger(__name__)

_EXIT_TIMEOUT = 1.0


def next_backoff(seconds: float, interval: float) -> float:
    """The pause after one more failure. It doubles, from one interval up to ten."""
    return min(max(seconds * 2, interval), 10 * interval)


class SenderThread(threading.Thread):
    def __init__(self, destination: Destination, spool: Spool, interval: float) -> None:
        super().__init__(name="onetree-sender", daemon=True)
        self.sender = Sender(destination)
        self._spool = spool
        self._interval = interval
        self.failure: Exception | None = None
        """What went wrong in the last round."""
        self.paused_until = 0.0
        """Until then, the process that started this one does the sending."""
        self._wake = threading.Event()
        self._is_hurried = False
        self._closed_at: float | None = None
        self._last_logged = ""

    def hurry(self) -> None:
        """Try at once, even while backing off or paused."""
        self.failure = None
        self._is_hurried = True
        self._wake.set()

    def close(self, stop_at: float) -> None:
        """Have it make a last round."""
        self._closed_at = time.monotonic()
        self.sender.stop_at = stop_at
        self._wake.set()

    def wait_until_closed(self) -> None:
        """Wait for that round for as long as it makes progress."""
        sender = self.sender
        at_least = (self._closed_at or 0) + _EXIT_TIMEOUT
        while self.is_alive():
            if time.monotonic() > min(max(at_least, sender.endpoint.worth_waiting_until), sender.stop_at):
                sender.stop_at = 0
                if self._spool.disk and sender.endpoint.is_waiting:
                    message = "%s did not answer in time. To send what waits, run `onetree flush`."
                    log.warning(message, sender.destination)
                    with suppress(*STORE_ERRORS):
                        sender.leave_unanswered(self._spool.disk)
                return
            self.join(0.02)

    @forks.not_in_forks()
    def run(self) -> None:
        backoff = 0.0
        retry_at = 0.0
        while True:
            is_last = self._closed_at is not None
            is_hurried = self._is_hurried
            self._is_hurried = False
            is_due = is_last or is_hurried or time.monotonic() >= retry_at
            failure = self._round(is_last, is_hurried, retry=is_due)
            # If `hurry` was called during this round, its caller waits for the result of the next one.
            if self._is_hurried:
                self.failure = None
            else:
                self.failure = failure
            self._log(failure)
            if is_last:
                return
            if not failure:
                backoff = 0
                retry_at = 0
            elif is_due:
                backoff = next_backoff(backoff, self._interval)
                retry_at = time.monotonic() + backoff
            if failure and not isinstance(failure, SetAside):
                self._wake.wait(backoff)
            else:  # New spans go on past those that were set aside.
                self._wake.wait(self._interval)
            self._wake.clear()

    def _round(self, is_last: bool, is_hurried: bool, *, retry: bool) -> Exception | None:
        stores = self._spool.stores
        if time.monotonic() < self.paused_until and not is_hurried:
            # At the exit, nobody else can send what is in memory.
            stores = [store for store in stores if is_last and not store.path]
        set_aside = None
        for store in stores:
            try:
                self.sender.drain(store, wait=_EXIT_TIMEOUT if is_last else 0, retry=retry)
            except SetAside as error:
                set_aside = error
            except Exception as error:
                if store in self._spool.stores:  # Otherwise it was deleted, and its spans have moved.
                    return error
        return set_aside

    def _log(self, failure: Exception | None) -> None:
        """Once for each spell of trouble, and again if it turns out that the user must act."""
        needs_user = isinstance(failure, Refused) and str(failure) != self._last_logged
        if failure and (needs_user or not self._last_logged):
            if isinstance(failure, Undelivered):
                log.warning("%s Spans wait and are tried again.", failure)
            else:
                message = "Spans for %s are held up (%r). They are tried again."
                log.warning(message, self.sender.destination, failure)
        self._last_logged = str(failure or "")
