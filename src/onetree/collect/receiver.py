"""What HTTP and gRPC have in common: who may send, how much, and the way to the collector's thread."""

import asyncio
import hmac
import logging
import sqlite3
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)

from onetree.collect.collector import Collector
from onetree.collect.intake import REJECTED
from onetree.collect.wire import Refusal

log = logging.getLogger(__name__)

MAX_BODY = 20 << 20
"""Before and after it is unzipped."""
READ_SECONDS = 30
"""How long a request's body may take to arrive."""
_MAX_BUFFERED = 48 << 20
_TELL_EVERY = 60


class Receiver:
    def __init__(self, collector: Collector, thread: Executor, token: str | None) -> None:
        self.token = token
        self._collector = collector
        self._thread = thread
        self._buffered = 0
        self._told: dict[int, float] = {}

    def check_token(self, authorization: str) -> None:
        if not self.token:
            return
        scheme, _, given = authorization.strip().partition(" ")
        if scheme.lower() != "bearer" or not hmac.compare_digest(given.strip().encode(), self.token.encode()):
            raise Refusal(
                401,
                "The token is missing or wrong. Set OTEL_EXPORTER_OTLP_HEADERS=Authorization=Bearer%20TOKEN.",
            )

    @contextmanager
    def buffer(self) -> Iterator[Callable[[int], None]]:
        """Yields a function that counts one request's bytes against the limits, until the block ends."""
        size = 0

        def count(more: int) -> None:
            nonlocal size
            size += more
            self._buffered += more
            check_size(size)
            if self._buffered > _MAX_BUFFERED:
                raise Refusal(503, "Spans arrive faster than they can be stored.")

        try:
            yield count
        finally:
            self._buffered -= size

    async def take(self, parse: Callable[[], ExportTraceServiceRequest]) -> ExportTraceServiceResponse:
        """Returns once the spans are on disk. Requests are parsed one at a time, which bounds the memory."""
        loop = asyncio.get_running_loop()
        try:
            rejected = await loop.run_in_executor(self._thread, lambda: self._collector.take(parse()))
        except (sqlite3.Error, OSError) as error:
            raise Refusal(503, f"The spans cannot be stored ({error}).") from error
        answer = ExportTraceServiceResponse()
        if rejected:
            answer.partial_success.rejected_spans = rejected
            answer.partial_success.error_message = REJECTED
            self.tell(200, f"Some spans were left out. {REJECTED}")
        return answer

    def tell(self, status: int, message: str) -> None:
        """Most exporters keep a refusal to themselves, so it is logged here, once a minute for each kind."""
        if time.monotonic() > self._told.get(status, 0):
            self._told[status] = time.monotonic() + _TELL_EVERY
            log.warning("%s", message)


def check_size(size: int) -> None:
    if size > MAX_BODY:
        raise Refusal(413, f"The request is over {MAX_BODY >> 20} MB. Send smaller batches.")


def too_slow() -> Refusal:
    return Refusal(503, f"The request's body did not arrive in {READ_SECONDS} s.")
