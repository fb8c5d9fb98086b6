"""Delivers what a store holds for one destination, and marks it sent."""

import logging
import math
import time
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import requests
from filelock import Timeout

from onetree.export.batches import Batch, Batches
from onetree.export.destinations import Destination
from onetree.export.endpoint import Endpoint, Undelivered, partial_success, retry_after
from onetree.export.store import Store
from onetree.tracing.boundary import warn_once

__all__ = ["Sender", "SetAside", "Undelivered", "next_backoff"]

log = logging.getLogger(__name__)

_BAD_BATCH = (400, 413, 422)
_UNANSWERED_SECONDS = 3600


class SetAside(Undelivered):
    """Only spans that got a 500 on their own still wait. That is no reason to hold new spans back."""


class BadSpans(SetAside):
    """The backend took other spans at the time, so waiting will hardly help these."""


@dataclass
class _Notes:
    """What a sender remembers of one store."""

    batches: Batches
    unmarked: list[int] = field(default_factory=list)
    """Delivered, but the store could not be told yet."""
    backoff: float = 0
    retry_at: float = 0
    """When a span that was set aside is tried again."""


class Sender:
    def __init__(self, destination: Destination) -> None:
        self.destination = destination
        self.endpoint = Endpoint(destination)
        self.sent = self.rejected = 0
        self.stop_at = math.inf
        """No request starts that would likely end after this time."""
        self._notes = WeakKeyDictionary[Store, _Notes]()
        self._unanswered = f"{destination.id} unanswered"

    def drain(self, store: Store, *, wait: float = 0, hurry: bool = False) -> bool:
        """Send until nothing is left, and say whether that was reached. A failure raises `Undelivered`.

        One process sends at a time, and others wait `wait` seconds for their turn. `hurry` ignores a
        `Retry-After`, and every other reason to wait.
        """
        key = self.destination.id
        notes = self._notes.setdefault(store, _Notes(Batches(key)))
        notes.batches.begin_round()
        while store.has_unsent(key):
            try:
                with store.turn(key, wait):
                    self._mark(store)
                    if not (hurry or self._may_send(store)):
                        return False
                    if batch := notes.batches.fresh(store):
                        self._deliver(store, batch)
                    elif store.has_unsent(key):
                        self._retry_one(store, hurry)
            except Timeout:
                return False
        del self._notes[store]
        return True

    def probe(self) -> None:
        """Send a request with no spans, to learn whether spans would be taken."""
        self.endpoint.check(self.endpoint.post(b""))

    def stop_waiting(self) -> None:
        """Try the spans that were set aside at the next chance."""
        for notes in self._notes.values():
            notes.retry_at = 0

    def leave_unanswered(self, store: Store) -> None:
        """Warn the next process that this one exits without an answer to its last request."""
        store.pause(self._unanswered, _UNANSWERED_SECONDS, wait=0.2)

    def _may_send(self, store: Store) -> bool:
        if store.is_paused(self.destination.id) or not self._is_in_time():
            return False
        if store.is_paused(self._unanswered):
            # Otherwise each short run would give a slow backend the whole backlog again, and not wait.
            self.endpoint.post(b"")
            store.pause(self._unanswered, 0)
        return self._is_in_time()

    def _is_in_time(self) -> bool:
        return time.monotonic() + self.endpoint.seconds < self.stop_at

    def _deliver(self, store: Store, batch: Batch) -> bool:
        """Make one request, and say whether its spans are done with."""
        batches = self._notes[store].batches
        response = self.endpoint.post(b"".join(data for _, data in batch))
        status = response.status_code
        if status >= 400 and (seconds := retry_after(response.headers.get("retry-after", ""))):
            store.pause(self.destination.id, seconds)
            self.endpoint.check(response)
        if status == 500 and batches.failed(batch):
            return False
        if status in _BAD_BATCH and len(batch) > 1:
            batches.halve(batch)
            return False
        if status in _BAD_BATCH:
            if status != 413:  # An endpoint that refuses even an empty request is at fault itself.
                self.probe()
            log.warning("%s rejected one span (HTTP %d); it is not sent again.", self.destination, status)
            rejected = 1
        else:
            self.endpoint.check(response)
            rejected = self._count_rejected(response, len(batch))
        batches.taken(batch)
        self.sent += len(batch) - rejected
        self.rejected += rejected
        self._notes[store].unmarked += [span for span, _ in batch]
        self._mark(store)
        return True

    def _retry_one(self, store: Store, hurry: bool) -> None:
        notes = self._notes[store]
        if hurry or time.monotonic() >= notes.retry_at:
            if not (batch := notes.batches.one_set_aside(store)) or self._deliver(store, batch):
                return
            notes.backoff = next_backoff(notes.backoff)
            notes.retry_at = time.monotonic() + notes.backoff
        if notes.batches.has_suspects:
            raise SetAside(f"{self.destination} answered HTTP 500.")
        raise BadSpans(f"{self.destination} answered HTTP 500 to some spans, and took the others.")

    def _count_rejected(self, response: requests.Response, count: int) -> int:
        """OTLP forbids sending again what a partial success has rejected."""
        rejected, reason = partial_success(response)
        if rejected:
            message = "%s rejected %d of %d spans (%s); they are not sent again."
            log.warning(message, self.destination, rejected, count, reason or "it gave no reason")
        elif reason:
            warn_once(f"{self.destination} took the spans, with a warning: {reason}")
        return min(rejected, count)

    def _mark(self, store: Store) -> None:
        if ids := self._notes[store].unmarked:
            store.mark_sent(self.destination.id, ids)
            ids.clear()


def next_backoff(seconds: float) -> float:
    return min(max(seconds * 2, 1), 10)
