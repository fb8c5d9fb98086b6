"""OTLP over HTTP: who may send, how much, and what the answers are."""

import asyncio
import gzip
import hmac
import io
import logging
import sqlite3
import time
import zlib
from collections.abc import Awaitable, Callable
from contextlib import suppress

from google.protobuf import json_format
from google.protobuf.message import Message
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.proto.trace.v1.trace_pb2 import Status
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from onetree.collect import wire
from onetree.collect.intake import REJECTED
from onetree.collect.wire import Group, Refusal
from onetree.urls import is_loopback, origin

log = logging.getLogger(__name__)

MAX_BODY = 20 << 20
"""Before and after it is unzipped."""
SENDER_HEADER = "x-onetree-collector"
"""On what a collector sends, so that it knows its own requests if a proxy brings them back."""
_MAX_BUFFERED = 48 << 20
_READ_SECONDS, _TELL_EVERY = 30, 60
_PROTOBUF, _JSON = "application/x-protobuf", "application/json"
_READERS = {_PROTOBUF: wire.from_protobuf, "application/protobuf": wire.from_protobuf, _JSON: wire.from_json}
_TRACES, _OTHER_SIGNALS = "/v1/traces", ("/v1/metrics", "/v1/logs")
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 405: {"Allow": "POST"}, 503: {"Retry-After": "2"}}

Take = Callable[[Callable[[], list[Group]]], Awaitable[int]]
"""Reads the spans with the given function, puts them on disk, and returns how many were left out."""


class Receiver:
    def __init__(self, take: Take, *, token: str | None, is_local: bool, own_id: str) -> None:
        self._take, self._token, self._is_local, self._own_id = take, token, is_local, own_id
        self._buffered = 0
        self._told: dict[int, float] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        form = request.headers.get("content-type", "").partition(";")[0].strip().lower()
        try:
            response = await self._answer(request, form)
        except ClientDisconnect:
            return
        except (sqlite3.Error, OSError) as error:
            response = self._refuse(Refusal(503, f"The spans cannot be stored ({error})."), form)
        except Refusal as refusal:
            response = self._refuse(refusal, form)
        await response(scope, receive, send)

    async def _answer(self, request: Request, form: str) -> Response:
        path = "/" + request.scope["path"].strip("/")
        if path == "/ping" and request.method in ("GET", "HEAD"):
            return JSONResponse({"status": "Healthy"})
        self._admit(request)
        if path != _TRACES and path not in _OTHER_SIGNALS:
            raise Refusal(
                404, f"Spans go to {_TRACES}. Set OTEL_EXPORTER_OTLP_ENDPOINT to an address with no path."
            )
        if request.method != "POST":
            raise Refusal(405, "OTLP is sent with POST.")
        answer = ExportTraceServiceResponse()
        if path in _OTHER_SIGNALS:  # They are not kept. An empty answer means success for every signal.
            async for _ in request.stream():
                pass
        elif rejected := await self._take_spans(request, form):
            answer.partial_success.rejected_spans, answer.partial_success.error_message = rejected, REJECTED
            self._tell(200, f"Some spans were left out. {REJECTED}")
        return _encoded(answer, form)

    def _admit(self, request: Request) -> None:
        """Any web page can post to loopback, and by DNS rebinding under a host name of its own."""
        headers, host = request.headers, None
        with suppress(ValueError):
            host = origin(f"//{headers.get('host', 'localhost')}")[1]
        if "origin" in headers or (self._is_local and not self._token and not is_loopback(host)):
            raise Refusal(403, "Web pages are refused, and without ONETREE_TOKEN so are other host names.")
        if headers.get(SENDER_HEADER) == self._own_id:
            raise Refusal(508, "This collector sends to itself. Change its OTEL_EXPORTER_OTLP_ENDPOINT.")
        scheme, _, token = headers.get("authorization", "").strip().partition(" ")
        if self._token and not (
            scheme.lower() == "bearer" and hmac.compare_digest(token.strip().encode(), self._token.encode())
        ):
            raise Refusal(
                401,
                "The token is missing or wrong. Set OTEL_EXPORTER_OTLP_HEADERS=Authorization=Bearer%20TOKEN.",
            )

    async def _take_spans(self, request: Request, form: str) -> int:
        encoding = request.headers.get("content-encoding", "").strip().lower() or "identity"
        if form not in _READERS or encoding not in ("identity", "gzip"):
            raise Refusal(415, f"Send {_PROTOBUF} or {_JSON}, plain or with gzip.")
        _check_size(int(request.headers.get("content-length", 0)))
        chunks, size = [], 0
        try:
            async with asyncio.timeout(_READ_SECONDS):
                async for chunk in request.stream():
                    chunks.append(chunk)
                    self._buffered += len(chunk)
                    size += len(chunk)
                    _check_size(size)
                    if self._buffered > _MAX_BUFFERED:
                        raise Refusal(503, "Spans arrive faster than they can be stored.")
            data = b"".join(chunks)
            chunks.clear()
            return await self._take(lambda: _READERS[form](_unzipped(data) if encoding == "gzip" else data))
        except TimeoutError:
            raise Refusal(503, f"The request's body did not arrive in {_READ_SECONDS} s.") from None
        finally:
            self._buffered -= size

    def _refuse(self, refusal: Refusal, form: str) -> Response:
        self._tell(refusal.status, f"A request got HTTP {refusal.status}. {refusal}")
        # OTLP asks for a `google.rpc.Status`. A span's status has its message in the same field.
        return _encoded(Status(message=str(refusal)), form, refusal.status)

    def _tell(self, status: int, message: str) -> None:
        """Most exporters keep a refusal to themselves, so it is logged here, once a minute for each kind."""
        if time.monotonic() > self._told.get(status, 0):
            self._told[status] = time.monotonic() + _TELL_EVERY
            log.warning("%s", message)


def _encoded(message: Message, form: str, status: int = 200) -> Response:
    if form != _JSON and form in _READERS:
        return Response(message.SerializeToString(), status, _HEADERS.get(status), _PROTOBUF)
    return JSONResponse(json_format.MessageToDict(message), status, _HEADERS.get(status))


def _unzipped(data: bytes) -> bytes:
    try:
        unzipped = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_BODY + 1)
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise Refusal(400, "The body is not gzip, or is truncated.") from None
    _check_size(len(unzipped))
    return unzipped


def _check_size(size: int) -> None:
    if size > MAX_BODY:
        raise Refusal(413, f"The request is over {MAX_BODY >> 20} MB. Send smaller batches.")
