"""OTLP over HTTP, as an ASGI app."""

import asyncio
import gzip
import io
import zlib
from contextlib import suppress

from google.protobuf import json_format
from google.protobuf.message import Message
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.proto.trace.v1.trace_pb2 import Status
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from onetree.collect import wire
from onetree.collect.receiver import MAX_BODY, READ_SECONDS, Receiver, check_size, too_slow
from onetree.collect.wire import Refusal
from onetree.urls import is_loopback, origin

SENDER_HEADER = "x-onetree-collector"
"""On what a collector sends, so that it knows its own requests if a proxy brings them back."""
_PROTOBUF = "application/x-protobuf"
_JSON = "application/json"
_READERS = {_PROTOBUF: wire.from_protobuf, "application/protobuf": wire.from_protobuf, _JSON: wire.from_json}
_TRACES = "/v1/traces"
_OTHER_SIGNALS = ("/v1/metrics", "/v1/logs")
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 405: {"Allow": "POST"}, 503: {"Retry-After": "2"}}


class HttpReceiver:
    def __init__(self, receiver: Receiver, *, is_local: bool, own_id: str) -> None:
        self._receiver = receiver
        self._is_local = is_local
        self._own_id = own_id

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        form = request.headers.get("content-type", "").partition(";")[0].strip().lower()
        try:
            response = await self._answer(request, form)
        except ClientDisconnect:
            return
        except Refusal as refusal:
            self._receiver.tell(refusal.status, f"A request got HTTP {refusal.status}. {refusal}")
            # OTLP asks for a `google.rpc.Status`. A span's status has its message in the same field.
            response = _encoded(Status(message=str(refusal)), form, refusal.status)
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
        if path == _TRACES:
            return _encoded(await self._take_spans(request, form), form)
        # Metrics and logs are not kept. An empty answer means success for every signal.
        async for _ in request.stream():
            pass
        return _encoded(ExportTraceServiceResponse(), form)

    def _admit(self, request: Request) -> None:
        """Any web page can post to loopback, and by DNS rebinding under a host name of its own."""
        headers = request.headers
        host = None
        with suppress(ValueError):
            host = origin(f"//{headers.get('host', 'localhost')}")[1]
        needs_loopback = self._is_local and not self._receiver.token
        if "origin" in headers or (needs_loopback and not is_loopback(host)):
            raise Refusal(403, "Web pages are refused, and without ONETREE_TOKEN so are other host names.")
        if headers.get(SENDER_HEADER) == self._own_id:
            raise Refusal(508, "This collector sends to itself. Change its OTEL_EXPORTER_OTLP_ENDPOINT.")
        self._receiver.check_token(headers.get("authorization", ""))

    async def _take_spans(self, request: Request, form: str) -> ExportTraceServiceResponse:
        encoding = request.headers.get("content-encoding", "").strip().lower() or "identity"
        if form not in _READERS or encoding not in ("identity", "gzip"):
            raise Refusal(415, f"Send {_PROTOBUF} or {_JSON}, plain or with gzip.")
        check_size(int(request.headers.get("content-length", 0)))
        with self._receiver.buffer() as count:
            chunks = []
            try:
                async with asyncio.timeout(READ_SECONDS):
                    async for chunk in request.stream():
                        count(len(chunk))
                        chunks.append(chunk)
            except TimeoutError:
                raise too_slow() from None
            data = b"".join(chunks)
            chunks.clear()
            return await self._receiver.take(lambda: _READERS[form](_decoded(data, encoding)))


def _encoded(message: Message, form: str, status: int = 200) -> Response:
    if form != _JSON and form in _READERS:
        return Response(message.SerializeToString(), status, _HEADERS.get(status), _PROTOBUF)
    return JSONResponse(json_format.MessageToDict(message), status, _HEADERS.get(status))


def _decoded(data: bytes, encoding: str) -> bytes:
    if encoding == "identity":
        return data
    try:
        unzipped = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_BODY + 1)
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise Refusal(400, "The body is not gzip, or is truncated.") from None
    check_size(len(unzipped))
    return unzipped
