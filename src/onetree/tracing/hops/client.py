"""The client side of a hop, on any binding: one span that lasts until the response ends."""

import asyncio
from collections.abc import Mapping, MutableMapping
from typing import Any
from urllib.parse import urlsplit

from opentelemetry import context, propagate, trace
from opentelemetry.context import Context
from opentelemetry.instrumentation.utils import is_instrumentation_enabled

from onetree.tracing import peers, sessions
from onetree.tracing.a2a_wire import methods, routes
from onetree.tracing.a2a_wire.cards import CARD_METHOD, interfaces_of
from onetree.tracing.a2a_wire.methods import Call
from onetree.tracing.a2a_wire.responses import json_rpc_request
from onetree.tracing.a2a_wire.sse import TooLarge
from onetree.tracing.hops import tasks
from onetree.tracing.hops.hop import Hop, watching
from onetree.tracing.propagation import to_peer
from onetree.urls import is_under, origin

_MAX_CARDS = 256
_ABOUT: tuple[str, ...] = ("name", "description", "version")


class ClientHops:
    """What a process knows of the agents that it calls, whichever client library it uses."""

    def __init__(self, tracer: trace.Tracer) -> None:
        self._tracer = tracer
        self.peers = peers.Peers(())
        self._cards: dict[str, dict[str, str]] = {}
        self._bases = routes.KnownBases()

    def http_json_call(self, verb: str, path: str, url: object, version: str | None) -> Call | None:
        """The HTTP+JSON call that a request is, if any. `version` is its version header."""
        found = routes.match(verb, path)
        if not found:
            return None
        base = _base_key(str(url), found.base)
        if found.route.is_only_a2a:
            self._bases.add(base)
        if version or base in self._bases:
            return found.call(version)
        return None

    def expect_http_json(self, url: str) -> None:
        self._bases.add(_base_key(url, urlsplit(url).path))

    def context_for(self, url: str, *, in_process: bool = False) -> Context:
        """The context to send to an agent. It decides how much of the session goes along."""
        if in_process:
            return to_peer()
        return peers.to(self.peers.agent_at(url))

    def headers_for(
        self, verb: str, url: str, given: Mapping[str, str], body: bytes | bytearray
    ) -> dict[str, str]:
        """The trace headers for a request of a client library that gets no hop span, if it is an A2A call."""
        headers: dict[str, str] = {}
        with watching:
            if not is_instrumentation_enabled():
                return {}
            call = methods.json_rpc_call(json_rpc_request(body))
            if call or self.http_json_call(verb, urlsplit(url).path, url, given.get(methods.VERSION_HEADER)):
                propagate.inject(headers, self.context_for(url))
        return headers

    def begin(
        self,
        call: Call,
        url: str,
        headers: MutableMapping[str, str],
        attributes: dict[str, Any],
        inside: Context,
    ) -> "ClientHop | None":
        """Start the call's span, unless the question is raw, and put the trace context into `headers`."""
        if sessions.is_raw():
            propagate.inject(headers, inside)
            return None
        hop = ClientHop(self._tracer, url, self)
        hop.attributes |= attributes
        hop.on_request(call)
        hop.start()
        propagate.inject(headers, trace.set_span_in_context(hop.span, inside))
        return hop

    def card_at(self, url: str) -> dict[str, str]:
        nearest = max((base for base in list(self._cards) if is_under(url, base)), key=len, default="")
        return self._cards.get(nearest, {})

    def learn(self, url: str, card: dict[str, Any]) -> None:
        """Remember an agent's name for the address of its card, and for each address that the card gives."""
        about = {key: str(card[key]) for key in _ABOUT if key in card}
        for interface in interfaces_of(card):
            if interface.binding == methods.HTTP_JSON:
                self.expect_http_json(interface.url)
            is_grpc = interface.binding == methods.GRPC
            self._remember(grpc_url(interface.url) if is_grpc else interface.url, about)
        self._remember(url, about)

    def _remember(self, url: str, about: dict[str, str]) -> None:
        self._cards[url] = about
        if len(self._cards) > _MAX_CARDS:
            self._cards.pop(next(iter(self._cards)), None)


class ClientHop(Hop):
    """One call, from its first byte until its response is read or left."""

    kind = trace.SpanKind.CLIENT
    tasks = tasks.SENT

    def __init__(self, tracer: trace.Tracer, url: str, hops: ClientHops) -> None:
        super().__init__(tracer, context.get_current(), agent=_base_key(url, ""))
        self._agent_url = url.partition("?")[0].partition("/.well-known/")[0]
        self._hops = hops
        self.deadline: asyncio.Timeout | None = None
        """The caller's time limit. See `keys.DEADLINE_EXTENSION`."""

    @property
    def is_watched(self) -> bool:
        """A card is of use even if its span was dropped, and so is the id of a message's task."""
        if self.method == CARD_METHOD or self.method in methods.SENDING:
            return not self.is_finished
        return super().is_watched

    def start(self) -> None:
        """A deferred hop sends no id of its own, because its span may never be written."""
        if self.task and (self.method == methods.POLL or self.follows_from_outside):
            self.is_deferred = True
            self.span = self.task.unsampled_span()
        else:
            self.span = self.start_span()

    def on_task(self, task_id: str) -> None:
        """A task that is not sampled is remembered too. Otherwise each poll might start a trace."""
        super().on_task(task_id)
        if not self.is_deferred and not self.span.is_recording():
            self.is_finished = True

    def on_too_large(self, error: TooLarge) -> None:
        if self.deadline:  # The caller is onetree's parent, which has the same limit.
            self.fail("response_too_large", f"The response was refused. {error}")

    @watching
    def on_headers(self, status: int, content_type: str) -> None:
        super().on_headers(status, content_type)

    @watching
    def on_piece(self, piece: bytes, *, is_compressed: bool = False) -> None:
        if self.is_finished:
            return
        super().on_piece(piece, is_compressed=is_compressed)
        # A stock client may leave a stream after its last event and never close it.
        if self.is_over and not self.deadline:
            self.end()

    @watching
    def on_body_end(self) -> None:
        if not self.is_finished:
            super().on_body_end()
            self.end()

    @watching
    def end(self, error: BaseException | None = None, *, left_early: bool = False) -> None:
        if not self.is_watched:
            return
        if self.deadline and self.deadline.expired():
            self.fail("timeout", "No answer in time.")
        elif isinstance(error, Exception):
            self.fail(type(error).__name__, str(error) or type(error).__name__)

        if self.method == CARD_METHOD:
            card = self.document
            if card:
                self._hops.learn(self._agent_url, card)
        about = self._hops.card_at(self._agent_url)
        name = about.get("name", self._agent_url)
        self.attributes |= {f"gen_ai.agent.{key}": value for key, value in about.items()}
        self.finish(left_early=left_early or error is not None, peer=name)
        if self.method == CARD_METHOD:
            self.span.update_name(f"{CARD_METHOD} {name}")
        self.span.end()


def grpc_url(target: str) -> str:
    """A gRPC target such as `dns:///agent:50051` as a URL, so that it compares with the peers' addresses."""
    scheme, _, rest = target.partition(":")
    if scheme in ("unix", "unix-abstract"):
        return "http://localhost"
    if scheme in ("dns", "ipv4", "ipv6", "xds", "grpc", "grpcs", "http", "https") and not rest.isdigit():
        target = rest.rstrip("/").rpartition("/")[2].partition(",")[0]
    has_port = target.rpartition(":")[2].isdigit()
    if has_port:
        return f"http://{target}"
    return f"http://{target}:443"


def _base_key(url: str, path: str) -> str:
    try:
        _, host, port = origin(url)
    except ValueError:
        return url
    return f"{host}:{port}{path}"
