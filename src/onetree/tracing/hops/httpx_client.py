"""Hops through httpx and httpx2, synchronous or not. Neither is imported here, as both are optional.

The stock httpx span ends with the response headers, when a streamed answer has only begun.
"""

import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import ExitStack, aclosing, closing
from functools import partial
from typing import TYPE_CHECKING, Any

from opentelemetry import trace
from opentelemetry.instrumentation.utils import is_instrumentation_enabled, suppress_http_instrumentation

from onetree.tracing import sessions
from onetree.tracing.hops import bindings, wire
from onetree.tracing.hops.bindings import VERSION_HEADER, Call
from onetree.tracing.hops.client import CARD, Called, ClientHops
from onetree.tracing.hops.hop import watching

if TYPE_CHECKING:
    from httpx import AsyncClient, Client, Request, Response

_INJECTED = "onetree.injected"
_TRACE_HEADERS = ("traceparent", "tracestate")


class HttpxHops:
    """Wraps each request of every client. `is_in_process` says whether a client hands a URL to an app."""

    def __init__(self, hops: ClientHops, is_in_process: Callable[[Any, Any], bool]) -> None:
        self._hops, self._is_in_process = hops, is_in_process

    async def send_async(
        self, client: "AsyncClient", request: "Request", send: Callable[[], Awaitable["Response"]]
    ) -> "Response":
        with ExitStack() as sending:
            called = self._begin(client, request, sending)
            response = await send()
        if called:
            _Body(called, response).watch("aiter_bytes", "aiter_raw", "aclose")
        return response

    def send(self, client: "Client", request: "Request", send: Callable[[], "Response"]) -> "Response":
        with ExitStack() as sending:
            called = self._begin(client, request, sending)
            response = send()
        if called:
            _Body(called, response).watch("iter_bytes", "iter_raw", "close")
        return response

    @watching
    def _begin(self, client: "AsyncClient | Client", request: "Request", sending: ExitStack) -> Called | None:
        """If the request is an A2A call, put the trace context into it and start its span."""
        if request.extensions.pop(_INJECTED, False):  # A redirect copies the headers, to any host.
            request.headers.pop("baggage", None)
        if not is_instrumentation_enabled() or not (call := self._call_in(client, request)):
            return None
        request.extensions[_INJECTED] = True
        url, in_process = str(request.url), self._is_in_process(client, request.url)
        inside = self._hops.context_for(url, in_process=in_process)
        if not (called := self._hops.begin(call, url, request.headers, _describe(request), inside)):
            sending.enter_context(sessions.attached(inside))  # The stock instrumentor injects once more.
            return None
        sending.push(lambda _, error, __: error and called.end(error))
        if in_process:  # The app runs in this context, and its own instrumentation must stay on.
            sending.enter_context(sessions.attached(trace.set_span_in_context(called.hop.span)))
        else:
            sending.enter_context(suppress_http_instrumentation())
        return called if called.is_watched else None

    def _call_in(self, client: "AsyncClient | Client", request: "Request") -> Call | None:
        verb, path = request.method, request.url.path
        if verb == "GET" and path.endswith(wire.CARD_PATHS):
            return CARD
        # Any other kind of stream can be read only once.
        body = request.read() if verb == "POST" and type(request.stream).__name__ == "ByteStream" else b""
        if rpc := bindings.json_rpc_request(body):
            _repeat_mcp_context(rpc, request)
            return bindings.json_rpc_call(rpc)
        version = request.headers.get(VERSION_HEADER)
        call = self._hops.http_json_call(verb, path, request.url, version)
        # a2a-sdk 1.x adds the header to a client that it is given, which may call other APIs as well.
        is_shared = call and VERSION_HEADER in client.headers and "a2a.client" in sys.modules
        if not call or (is_shared and not self._hops.http_json_call(verb, path, request.url, None)):
            return None
        return call._replace(params=bindings.json_object(body))


def _repeat_mcp_context(rpc: dict[str, Any], request: "Request") -> None:
    """MCP carries the trace context in `_meta`, but many servers and gateways read only the headers."""
    meta = params.get("_meta") if isinstance(params := rpc.get("params"), dict) else None
    for name in _TRACE_HEADERS if isinstance(meta, dict) else ():
        if isinstance(value := meta and meta.get(name), str) and value.isascii() and value.isprintable():
            request.headers[name] = value.strip()


def _describe(request: "Request") -> dict[str, Any]:
    url = request.url
    return {
        "http.request.method": request.method,
        "url.full": str(url),
        "server.address": url.host,
        "server.port": url.port or (443 if url.scheme == "https" else 80),
    }


class _Body:
    """Shows the hop each piece that the program reads from a response."""

    def __init__(self, called: Called, response: "Response") -> None:
        self._called, self._hop, self._response = called, called.hop, response
        self._reading = False  # httpx closes the response while it reads the end, which is no early leave.
        self._readers: tuple[str, ...] = ()

    @watching
    def watch(self, decoded: str, raw: str, close: str) -> None:
        """Stand in for the response's methods of these names."""
        response = self._response
        self._hop.span.set_attribute("http.response.status_code", response.status_code)
        self._hop.response(response.status_code, response.headers.get("content-type", ""))
        if response.is_closed:  # A transport for tests hands the response over already read.
            self._take(response.content)
            self._take(None)
            return
        self._readers = decoded, raw
        read = self._read_async if close == "aclose" else self._read
        stand_ins = {name: partial(read, getattr(response, name)) for name in self._readers}
        vars(response).update(stand_ins, **{close: partial(self._close, close)})

    async def _read_async(self, read: Callable[..., Any], *args: Any, **kwargs: Any) -> AsyncIterator[bytes]:
        self._step_aside()
        try:
            async with aclosing(read(*args, **kwargs)) as chunks:
                async for data in chunks:
                    self._take(data)
                    self._reading = False
                    yield data
                    self._reading = True
        except BaseException as error:
            self._called.end(error)
            raise
        self._take(None)

    def _read(self, read: Callable[..., Any], *args: Any, **kwargs: Any) -> Iterator[bytes]:
        self._step_aside()
        try:
            with closing(read(*args, **kwargs)) as chunks:
                for data in chunks:
                    self._take(data)
                    self._reading = False
                    yield data
                    self._reading = True
        except BaseException as error:
            self._called.end(error)
            raise
        self._take(None)

    def _step_aside(self) -> None:
        """One reader calls the other, and the hop must see each piece once."""
        self._reading = True
        for name in self._readers:
            vars(self._response).pop(name, None)

    def _take(self, data: bytes | None) -> None:
        """`data` is None at the end."""
        with watching:
            if data is None:
                self._hop.closed()
            else:
                self._hop.feed(data)
        if data is None or self._hop.over:
            self._called.end()

    def _close(self, name: str) -> Any:
        vars(self._response).pop(name, None)
        if not self._reading:
            self._step_aside()
            self._called.end(left_early=True)
        return getattr(self._response, name)()
