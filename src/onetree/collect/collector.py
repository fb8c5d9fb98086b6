"""Takes spans into `held.db`, and moves those that are due to `traces.db`. It is for one thread."""

import logging
import math
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from onetree.collect import held
from onetree.collect.held import Held, Outcome, Witness
from onetree.collect.intake import Intake
from onetree.collect.release import HeldTrace, Ledger
from onetree.collect.wire import Group, Refusal
from onetree.export.store import Store
from onetree.tracing.policy import Policy

log = logging.getLogger(__name__)

QUIET = 6.0
"""The seconds without a new span after which a trace counts as complete. SDKs send a batch every five."""
REMEMBERED = 3600.0
"""The seconds for which a trace that has left is kept, for late spans and batches that are sent again."""
_TRACES_AT_ONCE, _WEIGHT_AT_ONCE = 500, 16_000_000
_TELL_EVERY = 600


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
        clock: Callable[[], float] = time.time,
    ) -> None:
        """`destinations` are ids. `max_bytes` holds for each of the two stores."""
        self._home, self._policy, self._destinations, self._clock = home, policy, destinations, clock
        self._wait, self._max_bytes, self._max_age = wait, max_bytes, max_age
        self._intake = Intake(policy)
        self._next_telling = 0.0
        self._open()

    def close(self) -> None:
        self._held.close()
        self._store.close()

    def take(self, groups: Iterable[Group]) -> int:
        """Put the spans on disk, and return how many were left out as malformed."""
        self._replace_if_deleted()
        if self._room <= 0:
            self._measure_room()
        if self._room <= 0:
            raise Refusal(
                503,
                f"The store in {self._home} is full of spans that wait, so no more are taken for now. "
                "Mend the export, or raise ONETREE_STORE_MAX_MB.",
            )
        parcels, rejected = self._intake.parcels(groups)
        self._held.add(parcels, self._clock())
        self._room -= sum(len(parcel.origin) + len(parcel.lines) + len(parcel.bodies) for parcel in parcels)
        return rejected

    def release(self) -> bool:
        """Move some of the spans that are due, and say whether more may be."""
        self._replace_if_deleted()
        self._finish_broken_move()
        now = self._clock()
        self._held.forget(now - REMEMBERED, self._max_bytes / 2)
        if not self._has_unsent():  # What was acknowledged must not be pruned before it is sent.
            self._store.prune(self._max_bytes * 0.9, self._max_age)
        due = [] if self._is_backed_up() else self._held.due(now, _TRACES_AT_ONCE)
        if due:
            self._move(due, now)
        self._measure_room()
        return bool(due)

    def release_whole_traces(self) -> int:
        """For the exit. Returns how many traces still wait."""
        self._held.end_quiet_times(self._clock())
        while self.release():
            pass
        return self._held.count_open()

    def _move(self, due: Iterable[tuple[bytes, bool]], now: float) -> None:
        rows: list[tuple[str, bytes]] = []
        senders: list[str | None] = []
        news: list[tuple[bytes, Ledger]] = []
        outcomes, room = list[Outcome](), _WEIGHT_AT_ONCE
        for trace_id, is_quiet in due:
            if not (parcels := self._held.parcels(trace_id)):
                outcomes.append(Outcome(trace_id, None, ()))
                continue
            weight = sum(parcel.weight for parcel in parcels)
            is_too_large = weight > held.MAX_TRACE_WEIGHT
            # Spans that are nearly overdue go too, or a long trace would be read again for each batch.
            overdue_from = math.inf if is_too_large else now - self._wait + min(QUIET, self._wait / 10)
            trace = HeldTrace(parcels, self._held.ledger(trace_id), self._policy)
            release = trace.release(is_quiet=is_quiet, overdue_from=overdue_from)
            rows += [(trace_id.hex(), row.data) for row in release.rows]
            senders += [row.exported_to for row in release.rows]
            if release.has_orphans and not is_too_large:
                self._tell_of_orphans(trace_id, now)
            if release.news.decided:
                news.append((trace_id, release.news))
            outcomes.append(Outcome(trace_id, release.oldest, parcels if is_too_large else ()))
            if (room := room - weight) < 0:
                break
        self._held.begin_move(news, Witness(*rows[0], self._store.count_copies(*rows[0])) if rows else None)
        if rows:
            self._store.add(rows, self._destinations, already_at=senders)
        self._held.end_move(outcomes, now)

    def _finish_broken_move(self) -> None:
        if witness := self._held.witness():
            if self._store.count_copies(witness.trace_id, witness.data) > witness.times_stored:
                self._held.end_move((), self._clock())
            else:
                self._held.undo_move()

    def _tell_of_orphans(self, trace_id: bytes, now: float) -> None:
        if now > self._next_telling:
            self._next_telling = now + _TELL_EVERY
            log.warning(
                "Spans of trace %s left without their ancestors, and so without the root's session. "
                "Have every process of a trace send here, or raise --wait from %g s.",
                trace_id.hex(),
                self._wait,
            )

    def _has_unsent(self) -> bool:
        return any(map(self._store.has_unsent, self._destinations))

    def _is_backed_up(self) -> bool:
        return self._store.size() > self._max_bytes and self._has_unsent()

    def _measure_room(self) -> None:
        self._room = 0 if self._is_backed_up() else self._max_bytes - self._held.size()

    def _open(self) -> None:
        self._room = 0.0
        self._held = Held(self._home, quiet=min(QUIET, self._wait), wait=self._wait, now=self._clock())
        self._store = Store(self._home)

    def _replace_if_deleted(self) -> None:
        if self._held.is_deleted():
            log.warning("%s was deleted, with the spans that it held. It is made anew.", self._held.path)
        if self._held.is_deleted() or self._store.is_deleted():
            self.close()
            self._open()
