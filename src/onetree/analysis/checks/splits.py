"""Finds the calls whose other side is the root of another trace."""

from bisect import bisect_left
from collections.abc import Callable, Iterable

from onetree.analysis.calls import TracedCall, a2a_method, address, is_server
from onetree.analysis.checks import remedies
from onetree.analysis.checks.finding import Finding, some
from onetree.analysis.checks.remedies import Programs
from onetree.analysis.text import counted
from onetree.analysis.tree import Tree, agent_name
from onetree.tracing import keys
from onetree.tracing.a2a_wire.cards import CARD_METHOD
from onetree.tracing.a2a_wire.methods import SENDING
from onetree.tracing.policy.content_off import HIDDEN_PATH
from onetree.tracing.policy.rules import http_verb, url_path
from onetree.tracing.span import Span

_NEARBY = 20
"""How many of the traces that start after a call are tried as its other side."""


def split_calls(
    tree: Tree, made: list[TracedCall], nearby_spans: Callable[[], Iterable[Span]]
) -> dict[TracedCall, Span]:
    """Each call whose other side is the root of another trace, with that root.

    A call that left no span at all is known by the card that its caller fetched and then did not use.
    """
    one_sided = [call for call in made if not call.other_side and call.method != CARD_METHOD]
    one_sided = [call for call in one_sided if keys.POLLS not in call.client.attributes]
    asking = [call for call in made if call.protocol == "A2A" and call.method != CARD_METHOD]
    busy = {call.client.trace_id for call in asking}
    used = {(call.client.trace_id, each) for call in asking for each in (call.peer, address(call.client))}
    cards = [
        call
        for call in made
        if call.method == CARD_METHOD
        and used.isdisjoint((call.client.trace_id, each) for each in (call.peer, address(call.client)))
    ]
    is_suspect = any(call.is_unanswered for call in one_sided) or (cards and not asking)
    entries = _Entries([*tree.roots, *(Tree(nearby_spans()).roots if is_suspect else ())])
    taken = {call: entries.take(call) for call in one_sided}
    found = {call: root for call, root in taken.items() if root}
    homes = {call.peer: call.other_side.process for call in asking if call.other_side}
    ends = {root.trace_id: root.end for root in tree.roots}
    for card in cards:
        trace_id = card.client.trace_id
        root = entries.take_after(
            card, ends.get(trace_id, 0), homes.get(card.peer), has_hops=trace_id in busy
        )
        if root:
            found[card] = root
    return found


def split_trace(split: dict[TracedCall, Span], programs: Programs) -> Finding:
    unseen = [call for call in split if not call.has_span]
    return Finding(
        "split-trace",
        [span for call, root in split.items() for span in (call.client, root)],
        f"The other side of {counted(len(split), 'call')} is in another trace: "
        f"{some(root.trace_id for root in split.values())}.",
        f"The call to {some(call.peer for call in unseen)} has no client span, and so no traceparent."
        if unseen
        else "The caller sent no traceparent header, a proxy removed it, or the server did not read it.",
        remedies.joined(
            step
            for call, root in split.items()
            for step in remedies.for_split(
                programs.of(call.client), programs.of(root), is_call_traced=call.has_span
            )
        ),
    )


class _Entries:
    """Roots that may be the served side of a call in another trace."""

    def __init__(self, roots: list[Span]) -> None:
        entries = (root for root in roots if root.kind == "server" or root.role == "agent")
        self._roots = sorted(entries, key=lambda root: root.start)
        self._by_message = {str(root.attributes.get(keys.MESSAGE)): root for root in self._roots}
        self._taken: set[Span] = set()

    def take(self, call: TracedCall) -> Span | None:
        client = call.client
        same_message = self._by_message.get(str(client.attributes.get(keys.MESSAGE, "")))
        if same_message:
            return self._first([same_message], client)
        during = self._between(client.start, client.end)
        return self._first((root for root in during if _could_serve(root, call)), client)

    def take_after(self, card: TracedCall, end: int, home: object, *, has_hops: bool) -> Span | None:
        """A caller that traces other calls and asks only some of its agents is common, and is no fault."""
        later = self._between(card.client.end, end)
        likely = (root for root in later if not (has_hops and keys.METHOD in root.attributes))
        return self._first((root for root in likely if _is_agent_of(root, card, home)), card.client)

    def _between(self, start: int, end: int) -> list[Span]:
        first = bisect_left(self._roots, start, key=lambda root: root.start)
        return [root for root in self._roots[first : first + _NEARBY] if root.start <= end]

    def _first(self, roots: Iterable[Span], client: Span) -> Span | None:
        for root in roots:
            if root.trace_id != client.trace_id and root not in self._taken:
                self._taken.add(root)
                return root
        return None


def _could_serve(root: Span, call: TracedCall) -> bool:
    asked = call.client.attributes
    served = root.attributes
    if keys.MESSAGE in asked and keys.MESSAGE in served:
        return False
    if call.protocol == "MCP":
        return all(asked.get(key) == served.get(key) for key in ("mcp.method.name", "jsonrpc.request.id"))
    if a2a_method(root) and call.protocol == "A2A" and a2a_method(root) != call.method:
        return False
    if is_server(root) and address(call.client) and address(root):
        return _port(root) == _port(call.client) and _could_have_one_path(call.client, root)
    return call.is_unanswered and root.process != call.client.process


def _could_have_one_path(client: Span, server: Span) -> bool:
    """If content-off has hidden a path, only the verb is left to compare."""
    asked = url_path(client.attributes) or "/"
    served = url_path(server.attributes) or "/"
    if HIDDEN_PATH in (asked, served):
        return http_verb(client.attributes) == http_verb(server.attributes)
    return asked == served


def _is_agent_of(root: Span, card: TracedCall, home: object) -> bool:
    """Whether a root is a message served by the agent whose card was fetched, on any of its ports.

    `home` is the agent's process, if another call shows it.
    """
    if root.process == card.client.process:
        return False
    names = root.service, agent_name(root), root.name.removeprefix("invoke_agent ")
    is_named = card.peer in names or root.process == home
    if root.role == "agent":
        return is_named
    return a2a_method(root) in SENDING and (is_named or _port(root) == _port(card.client) != "")


def _port(span: Span) -> str:
    if ":" in address(span):
        return address(span).rpartition(":")[2]
    return ""
