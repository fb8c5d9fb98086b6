"""The client side of a hop, on any binding: one span that lasts until the response ends."""

import asyncio
from collections.abc import Mapping, MutableMapping, Sequence
from contextvars import ContextVar
from typing import Any
from urllib.parse import urlsplit

from opentelemetry import context, propagate, trace
from opentelemetry.context import Context
from opentelemetry.instrumentation.utils import is_instrumentation_enabled

from onetree.tracing import keys, sessions
from onetree.tracing.hops import bindings, wire
from onetree.tracing.hops.bindings import Call
from onetree.tracing.hops.hop import Hop, watching
from onetree.tracing.propagation import to_peer
from onetree.urls import is_loopback, is_under, origin

deadline: ContextVar[asyncio.Timeout | None] = ContextVar("deadline", default=None)
"""Set it around a call, and the hop can tell a timeout, which is an error, from a cancellation."""

CARD = Call(wire.CARD_METHOD, "", "HTTP+JSON")
_MAX_CARDS = 256
_ABOUT: tuple[str, ...] = ("name", "description", "version")


class ClientHops:
    """What a process knows of the agents that it calls, whichever client library it uses."""

    def __init__(self, tracer: trace.Tracer, peers: Sequence[str] | None) -> None:
        self._tracer, self.peers = tracer, peers
        self._cards: dict[str, dict[str, str]] = {}
        self._bases = bindings.Bases()

    def http_json_call(self, verb: str, path: str, url: object, version: str | None) -> Call | None:
        """The HTTP+JSON call that a request is, if any. `version` is its version header."""
        if not (call := bindings.http_json_call(verb, path)):
            return None
        base = _base_key(str(url), call.base)
        if call.is_certain:
            self._bases.add(base)
        return bindings.with_version(call, version) if version or base in self._bases else None

    def expect_http_json(self, url: str) -> None:
        self._bases.add(_base_key(url, urlsplit(url).path))

    def context_for(self, url: str, *, in_process: bool = False) -> Context:
        """The context to send to an agent, which has the session only if the agent is a peer."""
        if self.peers is None:
            is_peer = is_loopback(urlsplit(url).hostname)
        else:
            is_peer = any(is_under(url, peer) for peer in self.peers)
        return to_peer() if is_peer or in_process else context.get_current()

    def headers_for(
        self, verb: str, url: str, given: Mapping[str, str], body: bytes | bytearray
    ) -> dict[str, str]:
        """The trace headers for a request of a client library that gets no hop span, if it is an A2A call."""
        headers: dict[str, str] = {}
        with watching:
            if is_instrumentation_enabled() and (
                bindings.json_rpc_call(bindings.json_rpc_request(body))
                or self.http_json_call(verb, urlsplit(url).path, url, given.get(bindings.VERSION_HEADER))
            ):
                propagate.inject(headers, self.context_for(url))
        return headers

    def begin(
        self,
        call: Call,
        url: str,
        headers: MutableMapping[str, str],
        attributes: dict[str, Any],
        inside: Context,
    ) -> "Called | None":
        """Start the call's span, unless the question is raw, and put the trace context into `headers`."""
        if sessions.is_raw():
            propagate.inject(headers, inside)
            return None
        attributes = {keys.METHOD: call.method, **attributes}
        span = self._tracer.start_span(call.method, kind=trace.SpanKind.CLIENT, attributes=attributes)
        propagate.inject(headers, trace.set_span_in_context(span, inside))
        hop = Hop(span, call.method)
        if call is not CARD and span.is_recording():
            hop.request(call)
        return Called(hop, url.partition("?")[0].partition("/.well-known/")[0], self)

    def card_at(self, url: str) -> dict[str, str]:
        nearest = max((base for base in list(self._cards) if is_under(url, base)), key=len, default="")
        return self._cards.get(nearest, {})

    def learn(self, url: str, card: dict[str, Any]) -> None:
        """Remember an agent's name for the address of its card, and for each address that the card gives."""
        about = {key: str(card[key]) for key in _ABOUT if key in card}
        for binding, address in wire.interfaces(card):
            if binding == "HTTP+JSON":
                self.expect_http_json(address)
            self._remember(grpc_url(address) if binding == "GRPC" else address, about)
        self._remember(url, about)

    def _remember(self, url: str, about: dict[str, str]) -> None:
        self._cards[url] = about
        if len(self._cards) > _MAX_CARDS:
            self._cards.pop(next(iter(self._cards)), None)


class Called:
    """One call, from its first byte until its response is read or left."""

    def __init__(self, hop: Hop, url: str, hops: ClientHops) -> None:
        self.hop, self._url, self._hops = hop, url, hops
        self._deadline = deadline.get()
        self.is_watched = hop.span.is_recording() or hop.method == wire.CARD_METHOD
        """Whether the response is still of use. A card is, even if its span was dropped."""

    @watching
    def end(self, error: BaseException | None = None, *, left_early: bool = False) -> None:
        hop, span = self.hop, self.hop.span
        if not self.is_watched:
            return
        self.is_watched = False
        if self._deadline and self._deadline.expired():
            hop.fail("timeout", "No answer in time.")
        elif isinstance(error, Exception):
            hop.fail(type(error).__name__, str(error) or type(error).__name__)
        card = self._hops.card_at(self._url)
        hop.finish(left_early=left_early or error is not None, peer=card.get("name", self._url))
        if hop.card:
            self._hops.learn(self._url, hop.card)
            card = self._hops.card_at(self._url)
        if hop.method == wire.CARD_METHOD:
            span.update_name(f"{hop.method} {card.get('name', self._url)}")
        span.set_attributes({f"gen_ai.agent.{key}": value for key, value in card.items()})
        span.end()


def grpc_url(target: str) -> str:
    """A gRPC target such as `dns:///agent:50051` as a URL, so that it compares with the peers' addresses."""
    scheme, _, rest = target.partition(":")
    if scheme in ("unix", "unix-abstract"):
        return "http://localhost"
    if scheme in ("dns", "ipv4", "ipv6", "xds", "grpc", "grpcs", "http", "https") and not rest.isdigit():
        target = rest.rstrip("/").rpartition("/")[2].partition(",")[0]
    has_port = target.rpartition(":")[2].isdigit()
    return f"http://{target}" if has_port else f"http://{target}:443"


def _base_key(url: str, path: str) -> str:
    try:
        _, host, port = origin(url)
    except ValueError:
        return url
    return f"{host}:{port}{path}"
