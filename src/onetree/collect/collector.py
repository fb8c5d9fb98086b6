"""Takes spans into `held.db`, and moves those that are due to `traces.db`. It is for one thread."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from onetree.collect.held import Held, Outcome, Waits
from onetree.collect.held_trace import MAX_PART, HeldTrace
from onetree.collect.intake import Intake
from onetree.collect.release import Release, release
from onetree.collect.sampling import Sampling
from onetree.collect.wire import Refusal
from onetree.export.langfuse_mapping import needs_no_mapping
from onetree.export.store import Store, Waiting
from onetree.tracing import keys
from onetree.tracing.policy import Policy
from onetree.tracing.span import Span

log = logging.getLogger(__name__)

QUIET = 6.0
"""The seconds without a new span after which a whole trace counts as complete. SDKs send every five."""
LONGEST_WAIT = 7200.0
"""The seconds that a span may wait while others keep arriving."""
REMEMBERED = 3600.0
"""The seconds for which a trace that has left is kept, for late spans and batches that are sent again."""
_SHORTEST_WAIT = 120.0
"""The seconds that a trace may wait even when `held.db` is nearly full."""
_TRACES_AT_ONCE = 100
_PRUNE_EVERY = 1.0
_TELL_EVERY = 600.0


class Collector:
    _held: Held
    _store: Store

    def __init__(
        self,
        home: Path,
        policy: Policy,
        destinations: Sequence[str],
        *,
        wait: float,
        max_bytes: float,
        max_age: float,
        sampling: Sampling | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        """`destinations` are ids. `max_bytes` holds for each of the two stores."""
        self._home = home
        self._policy = policy
        self._destinations = destinations
        self._waits = Waits(quiet=min(QUIET, wait), idle=wait, longest=max(LONGEST_WAIT, wait))
        self._max_bytes = max_bytes
        self._max_age = max_age
        self._sampling = sampling or Sampling()
        self._clock = clock
        self._intake = Intake(policy)
        self._pruned_at = -math.inf
        self._told_at = -math.inf
        self._open()

    def close(self) -> None:
        self._held.close()
        self._store.close()

    def take(self, request: ExportTraceServiceRequest) -> int:
        """Put the spans on disk, and return how many were left out as malformed."""
        self._replace_if_deleted()
        if self._held.file.size() > self._max_bytes or self._is_backed_up():
            raise Refusal(
                503,
                f"The store in {self._home} is full of spans that wait, so no more are taken for now. "
                "Mend the export, or raise ONETREE_STORE_MAX_MB.",
            )
        groups, rejected = self._intake.groups(request)
        self._held.add(groups, self._clock(), self._waits)
        return rejected

    def release(self) -> bool:
        """Move some of the spans that are due, and say whether more may be."""
        self._replace_if_deleted()
        now = self._clock()
        self._make_room(now)
        if self._is_backed_up():
            return False
        due = self._held.due(now, self._waits, _TRACES_AT_ONCE)
        if due:
            with self._held.releasing():
                self._move(due, now)
        return bool(due)

    def release_whole_traces(self) -> int:
        """For the exit. Returns how many traces still wait."""
        self._held.make_all_due(self._clock())
        while self.release():
            pass
        return self._held.count_open()

    def _move(self, due: Sequence[tuple[bytes, bool]], now: float) -> None:
        rows: list[Waiting] = []
        chosen: set[str] = set()
        outcomes: list[Outcome] = []
        room = MAX_PART
        for trace_id, is_overdue in due:
            trace = HeldTrace(trace_id, self._held.groups(trace_id))
            if not trace.is_ready:
                if not is_overdue:
                    outcomes.append(Outcome(trace_id))
                    continue
                self._tell_of_gap(trace_id, now)
            released = release(trace, self._held, self._store, self._policy)
            outcomes.append(released.outcome)
            if released.leaving and self._is_chosen(trace_id.hex(), released):
                chosen.add(trace_id.hex())
            for span, data in released.leaving:
                rows.append(Waiting(span.trace_id, data, self._destinations_of(span), needs_no_mapping(span)))
                room -= len(data)
            if room < 0:
                break
        # In this order, a crash between the two loses nothing.
        self._store.add_collected(rows, chosen)
        self._held.note(outcomes, self._waits)

    def _is_chosen(self, trace_id: str, released: Release) -> bool:
        """If any span of a trace has been sent, by the collector or by its own process, all of them are."""
        if released.earlier and not self._store.is_withheld(trace_id):
            return True
        spans = [*released.earlier, *(span for span, _ in released.leaving)]
        if any(span.resource.get(keys.LANGFUSE_PROJECT) in self._destinations for span in spans):
            return True
        return self._sampling.chooses(spans)

    def _destinations_of(self, span: Span) -> list[str]:
        """A span does not go to a project that its own process sends it to."""
        own_project = span.resource.get(keys.LANGFUSE_PROJECT)
        return [each for each in self._destinations if each != own_project]

    def _make_room(self, now: float) -> None:
        self._held.prune(now - REMEMBERED, self._max_bytes / 2)
        if self._held.file.size() > self._max_bytes * 0.9:
            # Otherwise traces that never get a root could keep out all others, for as long as they wait.
            self._held.give_up_oldest(now - _SHORTEST_WAIT, _TRACES_AT_ONCE // 10)
        if abs(now - self._pruned_at) >= _PRUNE_EVERY:
            self._store.prune(self._max_bytes * 0.9, self._max_age)
            self._pruned_at = now

    def _is_backed_up(self) -> bool:
        """Whether `traces.db` is full of spans that must not be pruned."""
        if self._store.size() <= self._max_bytes:
            return False
        self._make_room(self._clock())
        return self._store.size() > self._max_bytes

    def _tell_of_gap(self, trace_id: bytes, now: float) -> None:
        if now > self._told_at + _TELL_EVERY:
            self._told_at = now
            log.warning(
                "Spans of trace %s waited in vain, and left without their ancestors. "
                "Have every process of a trace send here.",
                trace_id.hex(),
            )

    def _open(self) -> None:
        self._held = Held(self._home)
        self._held.restart_waits(self._clock(), self._waits)
        self._store = Store(self._home)
        self._store.pin_only(self._destinations)

    def _replace_if_deleted(self) -> None:
        if self._held.file.is_deleted():
            log.warning("%s was deleted, with the spans that it held. It is made anew.", self._held.path)
        if self._held.file.is_deleted() or self._store.is_deleted():
            self.close()
            self._open()
