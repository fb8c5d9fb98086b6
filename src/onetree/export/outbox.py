"""The span processor that stores finished spans, and delivers them from the store.

Three kinds of thread take part, in this order:

1. The program's own thread ends a span, and appends it to `_pending`. If that span completes this process's
   part of a trace, the thread also writes the pending spans to the store, so that a caller who has the answer
   finds them there. It waits at most 50 ms for a locked store, and never for the network.
2. The writer thread stores whatever else is pending, four times a second, and prunes the store.
3. One sender thread for each destination posts the unsent spans once a second, and marks them as sent. It
   backs off while the destination fails. Processes that share a store take turns through a file lock.

If the store on disk cannot be used, spans wait in a store in memory, which the senders drain as well.
`shutdown()` writes once more, and waits for the senders for as long as they make progress.
"""

import logging
import os
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor

from onetree.errors import Problem
from onetree.export.destinations import Destination
from onetree.export.sender import Sender, Undelivered
from onetree.export.store import Store
from onetree.urls import origin

log = logging.getLogger(__name__)

_STORE_ERRORS = (sqlite3.Error, OSError, Problem)
_WRITE_EVERY, _SEND_EVERY, _PRUNE_EVERY = 0.25, 1.0, 5.0
_MAX_BACKOFF = 10.0
_MAX_WAIT = 0.05
"""The seconds that the program's own thread may wait for a locked store."""
_EXIT_PATIENCE = 1.0
"""The seconds that the exit waits for a sender that makes no progress."""
_MEMORY_BYTES = 64 << 20


class Outbox(SpanProcessor):
    """Spans go to the store in `home`. With no `home`, or a disk that fails, they wait in memory."""

    def __init__(
        self, home: Path | None, destinations: Sequence[Destination], *, max_bytes: float, max_age: float
    ) -> None:
        self._home, self._destinations = home, destinations
        self._max_bytes, self._max_age = max_bytes, max_age
        self._inherited: list[Store] = []
        self._start()
        if register_at_fork := getattr(os, "register_at_fork", None):  # Windows cannot fork.
            register_at_fork(after_in_child=self._restart)

    def on_end(self, span: ReadableSpan) -> None:
        if not span.context.trace_flags.sampled:  # Some samplers record spans that they do not sample.
            return
        self._pending.append(span)
        # This process's part of a trace is complete: store it before the caller learns of that.
        if (span.parent is None or span.parent.is_remote) and not self._congested:
            self.write()

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        return self.deliver(timeout_millis / 1000, through_outage=False)

    def leave_to_others(self, endpoint: str) -> None:
        """Another exporter of this process sends to that host and port, so new spans do not go there."""
        with suppress(ValueError):
            place = origin(endpoint if "://" in endpoint else f"//{endpoint}")[1:]
            self._destinations = [each for each in self._destinations if origin(each.url)[1:] != place]

    def deliver(self, timeout: float, *, through_outage: bool = True) -> bool:
        """Wait up to `timeout` seconds for every destination to have every span."""
        deadline = time.monotonic() + timeout
        self.write(min(timeout, 2))
        while self._unsent():
            if time.monotonic() > deadline or (self._failing and not through_outage):
                return False
            for wake in self._wakes:
                wake.set()
            time.sleep(0.01)
        return True

    def shutdown(self) -> None:
        if self._closing.is_set():
            return
        self.write(0.2)
        self._closing.set()
        for wake in self._wakes:
            wake.set()
        give_up, progress = time.monotonic() + 10, -1
        while progress < (progress := sum(s.sent for s in self._senders)) and time.monotonic() < give_up:
            deadline = time.monotonic() + _EXIT_PATIENCE
            for thread in self._threads:
                thread.join(max(deadline - time.monotonic(), 0))
        if lost := sum(self._memory.unsent_counts().values()):
            log.warning("%d spans could not be sent or stored, and are lost.", lost)

    def _start(self) -> None:
        self._pending: deque[ReadableSpan] = deque()
        self._writing, self._closing = threading.Lock(), threading.Event()
        self._congested = False
        self._told = False
        self._failing: set[Sender] = set()
        self._memory = Store(None)
        self._disk: Store | None = None
        try:
            self._disk = Store(self._home) if self._home else None
        except _STORE_ERRORS as error:
            self._tell_disk_failed(error)
        self._senders = [Sender(destination) for destination in self._destinations]
        self._wakes = [threading.Event() for _ in self._senders]
        self._threads = [
            threading.Thread(target=self._keep_sending, args=pair, name="onetree-sender", daemon=True)
            for pair in zip(self._senders, self._wakes, strict=True)
        ]
        writer = threading.Thread(target=self._keep_writing, name="onetree-writer", daemon=True)
        for thread in (writer, *self._threads):
            thread.start()

    def _restart(self) -> None:
        """Threads do not survive a fork, and a SQLite connection must be neither used nor closed after it."""
        if not self._closing.is_set():
            self._inherited += self._stores()
            self._start()

    def _stores(self) -> list[Store]:
        return [self._memory, self._disk] if self._disk else [self._memory]

    def _unsent(self) -> bool:
        return any(store.has_unsent(d.id) for store in self._stores() for d in self._destinations)

    def write(self, wait: float = _MAX_WAIT) -> None:
        """Store the pending spans, spending at most about `wait` seconds on a locked store."""
        if not self._writing.acquire(timeout=wait):
            self._congested = True
            return
        try:
            spans = [self._pending.popleft() for _ in range(len(self._pending))]
            rows = [row for span in spans if (row := _row(span))]
            ids = [destination.id for destination in self._destinations]
            if rows and self._disk:
                try:
                    self._disk.add(rows, ids, wait)
                    rows, self._congested = [], False
                except _STORE_ERRORS as error:
                    self._congested = True
                    if wait <= _MAX_WAIT:  # The writer thread will try again, and wait longer.
                        self._pending.extendleft(reversed(spans))
                        return
                    self._tell_disk_failed(error)
            if rows and ids:
                self._memory.add(rows, ids)
        finally:
            self._writing.release()

    def _keep_writing(self) -> None:
        next_prune = 0.0
        while not self._closing.wait(_WRITE_EVERY):
            try:
                self.write(2)
                if time.monotonic() > next_prune:
                    next_prune = time.monotonic() + _PRUNE_EVERY
                    self._prune()
            except Exception as error:
                self._tell_disk_failed(error)

    def _prune(self) -> None:
        lost = self._memory.prune(_MEMORY_BYTES, self._max_age)
        if self._disk:
            lost += self._disk.prune(self._max_bytes, self._max_age)
        if lost:
            log.warning(
                "The trace store reached its limit and dropped %d unsent spans. "
                "Mend the export, or raise ONETREE_STORE_MAX_MB or ONETREE_RETENTION_DAYS.",
                lost,
            )

    def _keep_sending(self, sender: Sender, wake: threading.Event) -> None:
        backoff, trouble = 0.0, ""
        while True:
            closing = self._closing.is_set()
            try:
                for store in self._stores():
                    sender.drain(store, wait=_EXIT_PATIENCE if closing else 0)
                backoff, trouble = 0.0, ""
                self._failing.discard(sender)
            except Undelivered as error:
                self._failing.add(sender)
                if not trouble or ("refused" in str(error) and str(error) != trouble):
                    log.warning("%s Spans wait and are sent later.", error)
                backoff, trouble = min(max(backoff * 2, _SEND_EVERY), _MAX_BACKOFF), str(error)
            except Exception as error:
                self._tell_disk_failed(error)
                backoff = _MAX_BACKOFF
            if closing:
                return
            if backoff:
                self._closing.wait(backoff)
            else:
                wake.wait(_SEND_EVERY)
                wake.clear()

    def _tell_disk_failed(self, error: Exception) -> None:
        if not self._told:
            self._told = True
            log.warning(
                "Cannot use the trace store in %s (%s). Spans are still exported, but not kept.",
                self._home,
                error,
            )


def _row(span: ReadableSpan) -> tuple[str, bytes] | None:
    try:
        return f"{span.context.trace_id:032x}", encode_spans([span]).SerializeToString()
    except Exception as error:
        log.warning("The span %r cannot be encoded, and is left out: %s", span.name, error)
        return None
