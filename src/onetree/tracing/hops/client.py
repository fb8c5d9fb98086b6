"""The client side of a hop: one span that lasts until the response ends, for any A2A client on httpx."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import ExitStack
from contextvars import ContextVar
from typing import Any

import httpx
from opentelemetry import context, propagate, trace
from opentelemetry.instrumentation.utils import is_instrumentation_enabled, suppress_http_instrumentation

from onetree.tracing import keys, sessions
from onetree.tracing.hops import wire
from onetree.tracing.hops.hop import Hop, is_a2a, parse_call, watching
from onetree.tracing.propagation import to_peer
from onetree.urls import is_loopback, is_under

deadline: ContextVar[asyncio.Timeout | None] = ContextVar("deadline", default=None)
"""Set it around a call, and the hop can tell a timeout, which is an error, from a cancellation."""

_MAX_CARDS = 256
_INJECTED = "onetree.injected"


class ClientHops:
    """Wraps each request of every `httpx.AsyncClient`.

    The stock httpx span ends with the response headers, when a streamed answer has only begun.
    """

    def __init__(self, tracer: trace.Tracer, peers: Sequence[str] | None) -> None:
        self._tracer, self._peers = tracer, peers
        self._cards: dict[str, dict[str, str]] = {}

    async def send(
        self, request: httpx.Request, send: Callable[[], Awaitable[httpx.Response]]
    ) -> httpx.Response:
        called = None
        with ExitStack() as sending:
            with watching:
                called = self._begin(request, sending)
            try:
                response = await send()
            except BaseException as error:
                if called:
                    called.end(error)
                raise
        if called:
            called.watch(response)
        return response

    def _begin(self, request: httpx.Request, sending: ExitStack) -> "_Called | None":
        """If the request is an A2A call, put the trace context into it and start its span."""
        if request.extensions.pop(_INJECTED, False):  # A redirect copies the headers, to any host.
            request.headers.pop("baggage", None)
        call = _call_in(request)
        is_card = request.method == "GET" and request.url.path.endswith(wire.CARD_PATHS)
        if not (call or is_card) or not is_instrumentation_enabled():
            return None
        inside = to_peer() if self._is_peer(request.url) else context.get_current()
        request.extensions[_INJECTED] = True
        if sessions.is_raw():
            sending.enter_context(sessions.attached(inside))
            propagate.inject(request.headers)
            return None

        method = wire.METHODS[call["method"]][0] if call else wire.CARD_METHOD
        span = self._tracer.start_span(
            method, kind=trace.SpanKind.CLIENT, attributes=_describe(request, method)
        )
        propagate.inject(request.headers, trace.set_span_in_context(span, inside))
        sending.enter_context(suppress_http_instrumentation())
        called = _Called(Hop(span, method), str(request.url.copy_with(query=None)), self._cards)
        if call:
            called.hop.request(call)
        return called if span.is_recording() else None

    def _is_peer(self, url: httpx.URL) -> bool:
        if self._peers is None:
            return is_loopback(url.host)
        return any(is_under(str(url), peer) for peer in self._peers)


class _Called:
    """One request, from its first byte until its response is read or closed."""

    def __init__(self, hop: Hop, url: str, cards: dict[str, dict[str, str]]) -> None:
        self.hop, self._cards = hop, cards
        self._base = url.partition("/.well-known/")[0]
        self._deadline = deadline.get()
        self._reading = False

    @watching
    def watch(self, response: httpx.Response) -> None:
        """Make the response show the hop each piece that the program reads from it."""
        self.hop.span.set_attribute("http.response.status_code", response.status_code)
        self.hop.response(response.status_code, response.headers.get("content-type", ""))
        if response.is_closed:  # A transport for tests hands the response over already read.
            self.hop.feed(response.content)
            self.end()
            return
        read, close = response.aiter_bytes, response.aclose

        async def aiter_bytes(*args: Any, **kwargs: Any) -> AsyncIterator[bytes]:
            vars(response).pop("aiter_bytes", None)
            chunks = read(*args, **kwargs)
            while (data := await self._next(chunks)) is not None:
                yield data

        async def aclose(*args: Any, **kwargs: Any) -> None:
            vars(response).pop("aclose", None)
            if not self._reading:
                self.end(left_early=True)
            await close(*args, **kwargs)

        vars(response).update(aiter_bytes=aiter_bytes, aclose=aclose)

    async def _next(self, chunks: AsyncIterator[bytes]) -> bytes | None:
        self._reading = True  # httpx closes the response while it reads the end, which is no early leave.
        try:
            data = await anext(chunks, None)
        except BaseException as error:
            self.end(error)
            raise
        finally:
            self._reading = False
        with watching:
            if data is None:
                self.hop.closed()
            else:
                self.hop.feed(data)
        if data is None or self.hop.over:
            self.end()
        return data

    @watching
    def end(self, error: BaseException | None = None, *, left_early: bool = False) -> None:
        span = self.hop.span
        if not span.is_recording():
            return
        if self._deadline and self._deadline.expired():
            self.hop.fail("timeout", "No answer in time.")
        elif isinstance(error, Exception):
            self.hop.fail(type(error).__name__, str(error) or type(error).__name__)
        nearest = max((base for base in self._cards if is_under(self._base, base)), key=len, default="")
        card = self._cards.get(nearest, {})
        self.hop.finish(left_early=left_early or error is not None, peer=card.get("name", self._base))
        if self.hop.card:
            card = self._cards[self._base] = self.hop.card
            if len(self._cards) > _MAX_CARDS:
                del self._cards[next(iter(self._cards))]
        if self.hop.method == wire.CARD_METHOD:
            span.update_name(f"{self.hop.method} {card.get('name', self._base)}")
        span.set_attributes({f"gen_ai.agent.{key}": value for key, value in card.items()})
        span.end()


def _call_in(request: httpx.Request) -> dict[str, Any] | None:
    if request.method != "POST" or not isinstance(request.stream, httpx.ByteStream):
        return None
    call = parse_call(request.read())
    return call if call and is_a2a(call) else None


def _describe(request: httpx.Request, method: str) -> dict[str, Any]:
    url = request.url
    return {
        keys.METHOD: method,
        "http.request.method": request.method,
        "url.full": str(url),
        "server.address": url.host,
        "server.port": url.port or (443 if url.scheme == "https" else 80),
    }
