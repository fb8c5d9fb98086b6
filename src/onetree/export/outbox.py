"""The span processor that stores finished spans, and delivers them from the store.

A span moves from `_pending` to the spool, and from there to each destination. Three kinds of thread move it:

1. The program's own thread ends a span, and appends it to `_pending`. If that span completes this process's
   part of a trace, the thread also writes the pending spans to the store on disk, so that a caller who has
   the answer finds them there. It waits at most 50 ms for a locked store, and never for the network. If that
   was not enough, it sets `_congested`, and no such thread tries again until the writer has succeeded.
2. The writer thread stores whatever else is pending, four times a second. If the disk fails, it puts the
   spans in memory instead. It also keeps the spool within its limits, and replaces a deleted store.
3. One sender thread for each destination posts the unsent spans once a second, and marks them as sent. It
   backs off while the destination fails.

A span that goes from memory to Langfuse alone is mapped by the writer, and is encoded once. Any other is
stored as it is, because the trace tools or another destination read it too. Whichever process then sends it
to Langfuse decodes and maps it.

Three locks keep them apart, and are taken in this order. `_writing` is for whoever empties `_pending` or
adds to the spool. A destination's lock lasts from reading a batch to marking it, and on disk it is a file
lock, so no two processes send the same span. A store's own lock lasts for one transaction. Only a
destination's lock is ever held across the network.

`deliver()` and `shutdown()` write what is pending, wake the senders and watch them. They send nothing
themselves, so they can always give up in time.

A fork waits until no thread is inside a store (see `host/forks.py`). It starts with nothing pending and
nothing in memory, and starts threads of its own with its first span. A pool may kill its worker in the middle
of a request, so a worker's senders pause, and its unsent spans go to the parent with each job's result.
If the parent cannot take them, the worker waits for its senders. That is the one wait for the network.
"""

import logging
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import Timeout
from opentelemetry.context import Context

from onetree.export.destinations import Destination
from onetree.export.langfuse_mapping import map_span, needs_no_mapping
from onetree.export.otlp import to_otlp
from onetree.export.sender import BadSpans
from onetree.export.sender_thread import SenderThread
from onetree.export.spool import STORE_ERRORS, Spool
from onetree.export.store import Store, Waiting
from onetree.tracing import keys
from onetree.tracing.host import pools
from onetree.tracing.host.forks import ForkAware, not_in_forks
from onetree.tracing.processor import RecordProcessor
from onetree.tracing.span import Span
from onetree.urls import origin

log = logging.getLogger(__name__)

_WRITE_EVERY = 0.25
_MAX_PENDING = 200
_PRUNE_EVERY = 5.0
_PROGRAM_TIMEOUT = 0.05
"""The seconds that the program's own thread may wait for a locked store."""
_WRITER_TIMEOUT = 2.0
"""The same for the writer thread."""
_MAX_EXIT = 10.0
_WORKER_PAUSE = 10.0
"""The seconds after the start or the end of a job for which a pool's worker sends nothing by itself."""


class Outbox(ForkAware, RecordProcessor):
    """Spans go to the store in `home`. With no `home`, or a disk that fails, they wait in memory."""

    _losses_taken: int
    _senders: list[SenderThread]

    def __init__(
        self,
        home: Path | None,
        destinations: Sequence[Destination],
        *,
        max_bytes: float,
        max_age: float,
        interval: float = 1,
    ) -> None:
        """`interval` is the seconds between a sender's rounds."""
        self._interval = interval
        self._has_home = home is not None
        self._destinations = destinations
        self.destination_ids = [destination.id for destination in destinations]
        self._spool = Spool(home, max_bytes=max_bytes, max_age=max_age, is_exported=bool(destinations))
        self._prepare()
        super().__init__()
        self._start()

    def on_start(self, span: object, parent_context: Context | None = None) -> None:
        if not self._is_started:
            self._start()

    def on_record(self, span: Span) -> None:
        self._pending.append(span)
        completes_our_part = span.parent_id is None or span.has_remote_parent
        if not completes_our_part or self._congested:
            return
        # A caller who has the answer may look in the store. Nobody can look in memory, so there the spans
        # are left to the writer thread, unless that has fallen behind.
        if self._has_home or len(self._pending) > _MAX_PENDING:
            self.write()
        if pools.is_worker_of_untraced_pool():
            self.send_own()

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        return self.deliver(timeout_millis / 1000, through_outage=False)

    def leave_to_others(self, endpoint: str) -> None:
        """Another exporter of this process sends to that host and port, so new spans do not go there."""
        with suppress(ValueError):
            place = origin(endpoint if "://" in endpoint else f"//{endpoint}")[1:]
            self._destinations = [each for each in self._destinations if origin(each.url)[1:] != place]
            self.destination_ids = [destination.id for destination in self._destinations]

    def write(self) -> None:
        """Store the pending spans from the program's own thread. If the disk fails, they stay pending."""
        with self._write_lock(_PROGRAM_TIMEOUT) as left:
            if left is None:
                self._congested = True
                return
            spans = self._take_pending()
            if not spans:
                return
            rows = self._encode(spans, may_map=False)
            disk = self._spool.disk
            try:
                if disk:
                    disk.add(rows, left)
                else:
                    self._spool.add(rows)
            except STORE_ERRORS:  # The writer thread will try again, and wait longer.
                self._pending.extendleft(reversed(spans))
                self._congested = True

    def deliver(self, timeout: float, *, through_outage: bool = True) -> bool:
        """Wait up to `timeout` seconds for every destination to have the spans that have ended by now."""
        deadline = time.monotonic() + timeout
        if not self._write_anywhere(min(max(timeout / 2, 0), _WRITER_TIMEOUT)):
            return False
        if not self._is_started:
            return True
        final_failure = BadSpans if through_outage else Exception
        last_ids: dict[Store, int] = {}
        for each in self._senders:
            each.hurry()
        while True:
            behind = [each for each in self._senders if self._is_behind(each, last_ids)]
            if not behind:
                return True
            is_over = time.monotonic() > deadline or self._closing.is_set()
            if is_over or all(isinstance(each.failure, final_failure) for each in behind):
                return False
            time.sleep(0.01)
            for each in behind:
                if not each.failure:  # Another process may have held the lock.
                    each.hurry()

    def take_losses(self) -> int:
        """How many spans were rejected or dropped since the last call."""
        total = self._spool.losses + sum(each.sender.rejected for each in self._senders)
        new = total - self._losses_taken
        self._losses_taken = total
        return new

    def shutdown(self) -> None:
        if self._closing.is_set():
            return
        self._closing.set()
        if not self._is_started:
            return
        self._write_and_trim(0.2)
        for each in self._senders:
            each.close(time.monotonic() + _MAX_EXIT)
        for each in self._senders:
            each.wait_until_closed()
        self._write_and_trim(0.2)
        self._spool.tell_memory_losses()
        lost = self._spool.count_only_in_memory() + len(self._pending)
        if lost:
            log.warning("%d spans could not be sent or stored, and are lost.", lost)
        if self._spool.disk:
            self._spool.disk.close()

    def in_fork(self) -> None:
        if not self._closing.is_set():
            self._spool.start_anew()
            self._prepare()

    def pause_sending(self) -> None:
        for each in self._senders:
            each.paused_until = time.monotonic() + _WORKER_PAUSE

    def hand_over(self) -> list[Waiting]:
        if self._pending:
            self._write_anywhere(_WRITER_TIMEOUT)
        spans: list[Waiting] = []
        if self._spool.memory:
            with suppress(Timeout):  # After a long job, a sender may be busy with them.
                for some in self._spool.memory.take_unsent(wait=_WRITER_TIMEOUT):
                    spans += some
        return spans

    def take_over(self, spans: Sequence[Waiting]) -> None:
        with self._write_lock(5 * _WRITER_TIMEOUT) as left:
            if left is None or self._closing.is_set():
                self._spool.losses += len(spans)
                log.warning("%d spans of a pool's worker came too late to be kept, and are lost.", len(spans))
            else:
                self._start()
                self._spool.add(spans)

    def send_own(self) -> None:
        if self._pending:
            self._write_anywhere(_WRITER_TIMEOUT)
        if self._spool.count_only_in_memory():
            self.deliver(_WRITER_TIMEOUT, through_outage=False)

    def _prepare(self) -> None:
        self._pending: deque[Span] = deque()
        self._writing = threading.RLock()
        self._starting = threading.Lock()
        self._closing = threading.Event()
        self._congested = False
        self._is_started = False
        self._losses_taken = 0
        self._senders = [
            SenderThread(destination, self._spool, self._interval) for destination in self._destinations
        ]

    def _start(self) -> None:
        if self._starting.acquire(blocking=False):  # It is never released, so only the first caller gets it.
            threading.Thread(target=self._keep_writing, name="onetree-writer", daemon=True).start()
            for each in self._senders:
                each.start()
            self._is_started = True

    @contextmanager
    def _write_lock(self, wait: float) -> Iterator[float | None]:
        """Hold `_writing`, and yield what is left of `wait`, or None if it was not to be had."""
        deadline = time.monotonic() + wait
        if not self._writing.acquire(timeout=wait):
            yield None
            return
        try:
            yield max(deadline - time.monotonic(), 0)
        finally:
            self._writing.release()

    def _write_anywhere(self, wait: float) -> bool:
        """Store the pending spans, in memory if need be. It fails if another thread writes for too long."""
        with self._write_lock(wait) as left:
            if left is None:
                self._congested = True
                return False
            # A worker's spans may end in its parent's store.
            may_be_stored = self._has_home or pools.is_worker_of_traced_pool()
            rows = self._encode(self._take_pending(), may_map=not may_be_stored)
            self._congested = bool(rows) and not self._spool.add(rows, left)
            return True

    def _take_pending(self) -> list[Span]:
        return [self._pending.popleft() for _ in range(len(self._pending))]

    def _is_behind(self, thread: SenderThread, last_ids: dict[Store, int]) -> bool:
        """Whether it still has spans to send that were there when a store was first entered in `last_ids`."""
        destination = thread.sender.destination.id
        if destination not in self.destination_ids:
            return False
        with suppress(*STORE_ERRORS):
            stores = self._spool.stores
            last_ids.update(
                {store: store.last_id(_PROGRAM_TIMEOUT) for store in stores if store not in last_ids}
            )
            has_unsent = any(
                store.has_unsent(destination, last_ids[store], _PROGRAM_TIMEOUT) for store in stores
            )
            if not self._spool.deleted and stores == self._spool.stores:
                return has_unsent
            last_ids.clear()  # Spans are on their way out of a deleted store, and get new ids.
        return True

    @not_in_forks()
    def _keep_writing(self) -> None:
        next_prune = 0.0
        while not self._closing.wait(_WRITE_EVERY):
            self._write_and_trim(_WRITER_TIMEOUT)
            if time.monotonic() > next_prune:
                next_prune = time.monotonic() + _PRUNE_EVERY
                self._spool.tell_memory_losses()
                with self._reporting():
                    self._spool.limit_disk()

    def _write_and_trim(self, wait: float) -> None:
        with self._reporting(), self._write_lock(wait + _WRITER_TIMEOUT) as left:
            if left is not None:
                self._spool.replace_if_deleted()
                self._write_anywhere(wait)
                self._spool.limit_memory()

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._spool.report(error)

    def _encode(self, spans: Sequence[Span], *, may_map: bool) -> list[Waiting]:
        rows = []
        for span in spans:
            try:
                rows.append(self._row(span, may_map))
            except Exception as error:
                self._spool.losses += 1
                log.warning("The span %r cannot be encoded, and is left out: %s", span.name, error)
        return rows

    def _row(self, span: Span, may_map: bool) -> Waiting:
        """The span is only changed as a copy, since the program's own exporters have it too."""
        takers = [each for each in self._destinations if each.takes(span.trace_id)]
        ids = [each.id for each in takers]
        project = span.resource.get(keys.LANGFUSE_PROJECT)
        if project in self.destination_ids and project not in ids:
            # Sampling has passed this span over, so a collector must not take it for sent to Langfuse.
            span = span.copy()
            span.resource = dict(span.resource)
            del span.resource[keys.LANGFUSE_PROJECT]
        is_mapped = needs_no_mapping(span)
        if may_map and takers and all(each.is_langfuse for each in takers):
            span = span.copy()
            map_span(span)
            is_mapped = True
        return Waiting(span.trace_id, to_otlp([span]), ids, is_mapped)
