"""Delivers what a store holds for one destination, and marks it sent."""

import gzip
import logging
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from email.utils import parsedate_to_datetime
from functools import cached_property

import requests
from filelock import FileLock, Timeout

from onetree.errors import Problem
from onetree.export.destinations import Destination
from onetree.export.http import Client, root_cause
from onetree.export.langfuse_api import OVER_LIMIT, is_over_limit
from onetree.export.langfuse_mapping import for_langfuse
from onetree.export.store import Store
from onetree.urls import is_loopback, origin

log = logging.getLogger(__name__)

MAX_BATCH = 3_000_000
"""Bytes. Langfuse Cloud takes 5 MB a request, and the mapping adds a little."""
_MAX_PAUSE = 3600
_BAD_BATCH = (400, 413, 422)


class Undelivered(Problem):
    """The destination did not take a batch. Its spans stay in the store."""


class Sender:
    def __init__(self, destination: Destination) -> None:
        self.destination = destination
        self.sent = 0
        self._http = Client(destination.url)
        self._unmarked: dict[Store, list[int]] = {}
        """Delivered, but the store could not be told yet."""

    def drain(self, store: Store, *, wait: float = 0, hurry: bool = False) -> bool:
        """Send until nothing is left, and say whether that was reached.

        One process sends at a time, and others wait `wait` seconds for their turn. The system
        releases the lock of a process that dies. `hurry` ignores a `Retry-After`.
        """
        key = self.destination.id
        while store.has_unsent(key):
            try:
                with self._turn(store, wait):
                    self._mark(store)
                    if not hurry and store.is_paused(key):
                        return False
                    if batch := store.unsent(key, MAX_BATCH):
                        self._deliver(store, batch)
            except Timeout:
                return False
        return True

    def probe(self) -> None:
        """Send a request with no spans, to learn whether spans would be taken."""
        self._check(Store(None), self._post(b""))

    def _turn(self, store: Store, wait: float) -> AbstractContextManager[object]:
        if not store.path:
            return nullcontext()
        return FileLock(f"{store.path}.{self.destination.id}.lock", timeout=wait, mode=0o600)

    def _deliver(self, store: Store, batch: Sequence[tuple[int, bytes]]) -> None:
        response = self._post(b"".join(data for _, data in batch))
        if response.status_code in _BAD_BATCH:
            # An endpoint that refuses even an empty request is at fault itself, so the spans must wait.
            if len(batch) == 1 and response.status_code != 413:
                self.probe()
            if len(batch) > 1:
                self._deliver(store, batch[: len(batch) // 2])
                self._deliver(store, batch[len(batch) // 2 :])
                return
            log.warning(
                "%s rejected one span (HTTP %d); it is not sent again.",
                self.destination,
                response.status_code,
            )
        else:
            self._check(store, response)
            self.sent += len(batch)
        self._unmarked[store] = [row_id for row_id, _ in batch]
        self._mark(store)

    def _mark(self, store: Store) -> None:
        if ids := self._unmarked.get(store):
            store.mark_sent(self.destination.id, ids)
            del self._unmarked[store]

    def _post(self, body: bytes) -> requests.Response:
        if self.destination.is_langfuse:
            body = for_langfuse(body)
        headers = {"content-type": "application/x-protobuf", **self.destination.headers}
        if not self._is_local:
            body, headers["content-encoding"] = gzip.compress(body, compresslevel=1), "gzip"
        try:
            return self._http.post(
                self.destination.url,
                data=body,
                headers=headers,
                timeout=self.destination.timeout,
                verify=self.destination.certificate or True,
            )
        except OSError as error:
            raise Undelivered(f"{self.destination} cannot be reached ({root_cause(error)}).") from error

    def _check(self, store: Store, response: requests.Response) -> None:
        status, where = response.status_code, self.destination
        if where.is_langfuse and is_over_limit(response):
            raise Undelivered(f"{where} refused the spans (HTTP 403): {OVER_LIMIT}")
        if status in (401, 403):
            keys = "LANGFUSE_PUBLIC_KEY, LANGFUSE_SECRET_KEY and LANGFUSE_BASE_URL"
            remedy = keys if where.is_langfuse else "OTEL_EXPORTER_OTLP_HEADERS"
            raise Undelivered(f"{where} refused the keys (HTTP {status}): check {remedy}.")
        if not 200 <= status < 300:
            if seconds := retry_after(response.headers.get("retry-after", "")):
                store.pause(where.id, seconds)
            raise Undelivered(f"{where} answered HTTP {status}.")
        if "html" in response.headers.get("content-type", "") or response.content.lstrip().startswith(b"<"):
            raise Undelivered(
                f"{where} answered with a web page, so it takes no traces there: check the address."
            )

    @cached_property
    def _is_local(self) -> bool:
        return is_loopback(origin(self.destination.url)[1])


def retry_after(header: str) -> float:
    """The seconds that a `Retry-After` header asks for, as a number or as a date."""
    with suppress(ValueError):
        digits = header.strip().replace(".", "", 1).isdigit()
        seconds = float(header) if digits else parsedate_to_datetime(header).timestamp() - time.time()
        return min(max(seconds, 0), _MAX_PAUSE)
    return 0
