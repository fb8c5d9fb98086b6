"""Delivers what a store holds for one destination, and marks it sent."""

import logging
import math
import time
from weakref import WeakKeyDictionary

import requests
from filelock import Timeout

from onetree.export.batches import Batch, Batches
from onetree.export.destinations import Destination
from onetree.export.endpoint import Endpoint, Undelivered, partial_success
from onetree.export.langfuse_mapping import for_langfuse
from onetree.export.store import Store
from onetree.retry_after import retry_after
from onetree.tracing.guard import warn_once

log = logging.getLogger(__name__)

_BAD_BATCH = (400, 413, 422)
_UNANSWERED_SECONDS = 3600


class SetAside(Undelivered):
    """Only spans that got a 500 on their own still wait. That is no reason to hold new spans back."""


class BadSpans(SetAside):
    """The backend took other spans at the time, so waiting will hardly help these."""


class Sender:
    def __init__(self, destination: Destination) -> None:
        self.destination = destination
        self.endpoint = Endpoint(destination)
        self.sent = self.rejected = 0
        self.stop_at = math.inf
        """No request starts that would likely end after this time."""
        self._batches = WeakKeyDictionary[Store, Batches]()

    def drain(self, store: Store, *, wait: float = 0, hurry: bool = False, retry: bool = True) -> bool:
        """Send until nothing is left, and say whether that was reached. A failure raises `Undelivered`.

        One process sends at a time, and others wait `wait` seconds for the lock. `hurry` ignores a
        `Retry-After`, and every other reason to wait. Without `retry`, spans that were set aside stay so.
        """
        key = self.destination.id
        batches = self._batches.setdefault(store, Batches(key))
        batches.begin_round()
        while store.has_unsent(key):
            try:
                with store.sending_lock(key, wait):
                    batches.mark_sent(store)
                    if not (hurry or self._may_send(store)):
                        return False
                    batch = batches.fresh(store)
                    if batch:
                        self._deliver(store, batch)
                    elif store.has_unsent(key):
                        self._deliver_one_set_aside(store, retry)
            except Timeout:
                return False
        del self._batches[store]
        return True

    def probe(self) -> None:
        """Send a request with no spans, to learn whether spans would be taken."""
        self.endpoint.check(self.endpoint.post(b""))

    def leave_unanswered(self, store: Store) -> None:
        """Warn the next process that this one exits without an answer to its last request."""
        store.note("unanswered", self.destination.id, _UNANSWERED_SECONDS, wait=0.2)

    def _may_send(self, store: Store) -> bool:
        if store.has_note("pauses", self.destination.id) or not self._is_in_time():
            return False
        if store.has_note("unanswered", self.destination.id):
            # The backend may have received the last process's batch. So that copies do not pile up, first
            # check that it answers.
            self.endpoint.post(b"")
            store.note("unanswered", self.destination.id, 0)
        return self._is_in_time()

    def _is_in_time(self) -> bool:
        return time.monotonic() + self.endpoint.seconds < self.stop_at

    def _deliver(self, store: Store, batch: Batch) -> bool:
        """Make one request, and say whether its spans are done with."""
        batches = self._batches[store]
        response = self.endpoint.post(self._body(batch))
        status = response.status_code
        seconds = retry_after(response.headers.get("retry-after"))
        if status >= 400 and seconds:
            store.note("pauses", self.destination.id, seconds)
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
        batches.mark_sent(store)
        return True

    def _body(self, batch: Batch) -> bytes:
        if not self.destination.is_langfuse:
            return b"".join(span.data for span in batch)
        mapped = b"".join(span.data for span in batch if span.is_mapped)
        others = b"".join(span.data for span in batch if not span.is_mapped)
        return mapped + for_langfuse(others)

    def _deliver_one_set_aside(self, store: Store, retry: bool) -> None:
        batches = self._batches[store]
        if retry:
            batch = batches.one_set_aside(store)
            if not batch or self._deliver(store, batch):
                return
        if batches.may_be_outage:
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
