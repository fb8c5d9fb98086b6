"""The calls between processes in a trace, whether hop spans or stock instrumentation recorded them."""

from typing import Literal, NamedTuple
from urllib.parse import urlsplit

from onetree.analysis.tree import Tree
from onetree.tracing import keys
from onetree.tracing.a2a_wire import routes
from onetree.tracing.a2a_wire.cards import CARD_METHOD, CARD_PATHS
from onetree.tracing.a2a_wire.methods import SENDING, grpc_call
from onetree.tracing.policy.rules import url_path
from onetree.tracing.span import Span

MCP_METHOD = "mcp.method.name"
_NEVER_ARRIVED = ("ConnectError", "ConnectTimeout", "failed to connect to all addresses")

Protocol = Literal["A2A", "MCP", "HTTP"]


class TracedCall(NamedTuple):
    protocol: Protocol
    method: str
    client: Span
    other_side: Span | None
    error: str | None = None

    @property
    def peer(self) -> str:
        """Who was called, as far as the caller's span says."""
        if self.protocol == "MCP":
            return f"{self.client.service}'s MCP server"
        named = keys.METHOD in self.client.attributes and self.client.attributes.get(keys.AGENT)
        return str(named if named and named != self.client.service else address(self.client) or "the agent")

    @property
    def has_span(self) -> bool:
        """Whether the request itself has a client span. Otherwise, `client` is only a sign of the call."""
        return _is_client(self.client) and self.method != CARD_METHOD

    @property
    def is_unanswered(self) -> bool:
        """Whether the callee should have left a span, and none is in the trace."""
        failure = f"{self.client.attributes.get(keys.ERROR_TYPE, '')} {self.error or ''}"
        if self.other_side or keys.ATTRIBUTES_LEFT_OUT in self.client.attributes:
            return False
        # Few MCP servers trace, so only a broken connection is evidence of a fault.
        if self.protocol == "MCP":
            return "connection closed" in failure.lower()
        never_arrived = any(words in failure for words in _NEVER_ARRIVED)
        # Any other call follows a task. Its other side is in the task's trace, and a poll may have none.
        return self.protocol == "A2A" and self.method in SENDING and not never_arrived


def calls(tree: Tree) -> list[TracedCall]:
    senders = [span for span in tree.spans if _sends(span)]
    # What a POST in or beside one of these does. The span of a stream ends before its request starts.
    methods: dict[Span | None, str] = {}
    for span in senders:
        methods[span] = _sends(span)
        if span.name.startswith("a2a.client."):
            for near in tree.children(span) or filter(None, [tree.parent(span)]):
                methods[near] = _sends(span)
    found: list[TracedCall] = []
    transports: set[Span] = set()
    for span in tree.downwards:
        if span in transports or not _is_client(span):
            continue
        below = [child for child in tree.children(span) if not _is_later_call(child, span)]
        # The conventions put the HTTP client's span between the two sides.
        inner = [child for child in below if _is_client(child) and child.service == span.service]
        if inner:
            transports.update(inner)
            below = [child for child in below if child not in transports]
            below += [far for child in inner for far in tree.children(child)]
        parent = tree.parent(span)
        error = span.error
        # The MCP SDK marks no error on its own span, so the tool's span is asked.
        if parent and error is None and MCP_METHOD in span.attributes:
            error = parent.error
        found.append(TracedCall(*_name(span, methods.get(parent)), span, next(iter(below), None), error))

    # With no HTTP instrumentation, the span of the sending is all that shows the call.
    instrumented = {call.client.trace_id for call in found if call.protocol == "A2A"}
    for span in senders:
        went_well = span.error is None and keys.CANCELLED not in span.attributes
        innermost = not any(map(_sends, tree.children(span)))
        if span.trace_id not in instrumented and went_well and innermost:
            served = (child for child in tree.children(span) if not child.name.startswith("a2a.client."))
            found.append(TracedCall("A2A", _sends(span), span, next(served, None)))
    return found


def is_whole(tree: Tree) -> bool:
    """Whether nothing shows that spans are still to come."""
    return bool(tree.roots) and not tree.orphans and not any(call.is_unanswered for call in calls(tree))


def is_server(span: Span) -> bool:
    """a2a-sdk calls its internal spans servers too, but they have nothing of the wire."""
    return span.kind == "server" and not keys.ON_THE_WIRE.isdisjoint(span.attributes)


def a2a_method(span: Span) -> str | None:
    """The A2A method of a hop span, or of a stock span whose path or gRPC method can only be A2A's."""
    given = span.attributes
    if keys.METHOD in given:
        return str(given[keys.METHOD])
    if "rpc.method" in given:  # The old conventions have the service in a key of its own.
        call = grpc_call(f"{given.get('rpc.service', '')}/{given['rpc.method']}")
        if not call:
            return None
        return call.method
    return routes.certain_method(str(_verb(span)), url_path(given) or "")


def address(span: Span) -> str:
    """The host and port that a request went to."""
    given = span.attributes
    if "server.address" in given:
        return f"{given['server.address']}:{given.get('server.port', '')}".rstrip(":")
    try:
        return urlsplit(str(given.get("url.full") or given.get("http.url") or "")).netloc.rpartition("@")[2]
    except ValueError:
        return ""


def _is_client(span: Span) -> bool:
    return span.kind == "client" and not keys.ON_THE_WIRE.isdisjoint(span.attributes)


def _is_later_call(child: Span, hop: Span) -> bool:
    """A poll that is made with no span open hangs from the hop of its task's message."""
    if child.kind != "client" or keys.METHOD not in child.attributes or keys.METHOD not in hop.attributes:
        return False
    return child.attributes[keys.METHOD] != hop.attributes[keys.METHOD] or child.start >= hop.end


def _name(span: Span, sent: str | None) -> tuple[Protocol, str]:
    given = span.attributes
    method = a2a_method(span)
    if method:
        return "A2A", method
    if MCP_METHOD in given:
        return "MCP", span.name.partition("MCP send ")[2] or str(given[MCP_METHOD])
    path = url_path(given) or ""
    verb = _verb(span)
    if path.endswith(CARD_PATHS):
        return "A2A", CARD_METHOD
    if verb == "POST" and sent:
        return "A2A", sent
    return "HTTP", f"{verb} {path}".strip() if verb else span.name


def _verb(span: Span) -> object:
    return span.attributes.get("http.request.method") or span.attributes.get("http.method")


def _sends(span: Span) -> str:
    """The A2A method of a span of a2a-sdk's client or of Strands' tool, if it sends a message."""
    if "send_message" not in span.name or not ("a2a.client." in span.name or "a2a_send" in span.name):
        return ""
    if "stream" in span.name:
        return "SendStreamingMessage"
    return "SendMessage"
