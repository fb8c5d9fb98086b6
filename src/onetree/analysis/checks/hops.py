"""Checks of the calls between agents: one that is split, one-sided or doubled, or that shows no work."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise

from onetree.analysis.calls import TracedCall, a2a_method, address, is_server
from onetree.analysis.checks import remedies
from onetree.analysis.checks.finding import Finding, some
from onetree.analysis.checks.remedies import Programs
from onetree.analysis.text import counted
from onetree.analysis.tree import Tree, agent_name
from onetree.tracing import keys
from onetree.tracing.a2a_wire import states
from onetree.tracing.a2a_wire.cards import CARD_METHOD
from onetree.tracing.a2a_wire.methods import SENDING
from onetree.tracing.policy.rules import url_path
from onetree.tracing.span import Span

_MESSAGE_ID = "a2a.message.id"
_PLUGIN = "a2a-python-sdk.otel"
_NEARBY = 20
"""How many of the traces that start after a call are tried as its other side."""


def splits(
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


def spread_tasks(tree: Tree, nearby_spans: Callable[[], Iterable[Span]]) -> Finding:
    """Polls, cancels and pushes that are not in the trace of a message to their task.

    A reply to a question back is a message, and rightly has a trace of its own. So has a refused call.
    """
    own = _by_task(tree.spans)
    if all(_is_followed_to_its_end(spans) for spans in own.values()):
        everywhere = own
    else:
        everywhere = _by_task([*tree.spans, *nearby_spans()])
    spread = {}
    for task_id in own:
        spans = everywhere[task_id]
        traces = {span.trace_id for span in spans}
        with_message = {span.trace_id for span in spans if a2a_method(span) in SENDING}
        if len(traces) > 1 and traces != with_message:
            spread[task_id] = traces
    return Finding(
        "split-task",
        [span for task_id in spread for span in own[task_id]],
        f"{counted(len(spread), 'task')} spread over several traces: {some(spread)}, "
        f"in {some(sorted(set[str]().union(*spread.values())))}.",
        "The task was polled, resumed or cancelled outside the trace of the message that began it.",
        "Call onetree.setup() in the caller and onetree.instrument_app(app) in the agent. If another process "
        "follows the task, hand it the message's traceparent together with the task's id.",
    )


def _by_task(spans: Iterable[Span]) -> dict[str, list[Span]]:
    found = defaultdict(list)
    for span in spans:
        is_refused = span.error is not None and keys.STATE not in span.attributes
        if keys.TASK in span.attributes and not is_refused:
            found[str(span.attributes[keys.TASK])].append(span)
    return found


def _is_followed_to_its_end(spans: list[Span]) -> bool:
    """Then there is no need to read other traces. A stream that showed several states may name none."""
    has_message = any(a2a_method(span) in SENDING for span in spans)
    last = max(spans, key=lambda span: span.end)
    return has_message and last.attributes.get(keys.STATE) not in states.RUNNING


def missing_side(missing: list[TracedCall], made: list[TracedCall]) -> Finding:
    broken = [call for call in missing if call.error is not None]
    traced = {call.peer for call in made if call.other_side}
    if broken:
        cause = (
            f"The call broke off, so the process of {some(call.peer for call in broken)} was probably killed "
            "or crashed before its open spans could end. Or it is still at work."
        )
        remedy = "Look in its log for why it stopped. Stop agents with SIGTERM, not SIGKILL."
    else:
        cause = (
            "The callee is not traced, exports elsewhere, had its server span filtered out, or was killed."
        )
        remedy = remedies.for_unknown_callee(is_known_traced=all(call.peer in traced for call in missing))
    peers = some(call.peer for call in missing)
    message = f"The other side of {counted(len(missing), 'call')} is missing: to {peers}."
    return Finding("missing-side", [call.client for call in missing], message, cause, remedy)


def doubled(tree: Tree) -> Iterator[Finding]:
    """The conventions allow a transport's span below a client's hop, but not above a server's."""
    pairs: dict[Span, Span] = {}
    alike = defaultdict(list)
    for span in tree.spans:
        method = span.attributes.get(keys.METHOD)
        if not method or span.kind not in ("client", "server"):
            continue
        parent = tree.parent(span)
        if keys.POLLS in span.attributes:  # It may hang from the first poll of its task.
            continue
        if parent and (parent.kind, parent.process) == (span.kind, span.process):
            if parent.attributes.get(keys.METHOD) == method or (
                is_server(parent) and a2a_method(parent) == method
            ):
                pairs[span] = parent
        elif span.attributes.get(_MESSAGE_ID):
            position = (span.trace_id, span.parent_id, span.kind, span.process)
            alike[position, address(span), str(span.attributes[_MESSAGE_ID])].append(span)
    for spans in alike.values():
        pairs |= {b: a for a, b in pairwise(spans) if b.start < a.end and a.scope != b.scope}
    scopes = [span.scope or "an unnamed library" for pair in pairs.items() for span in reversed(pair)]
    yield Finding(
        "doubled-hop",
        [span for pair in pairs.items() for span in reversed(pair)],
        f"{counted(len(pairs), 'hop')} reported twice, by {some(span.service for span in pairs)}.",
        f"Two libraries each make a span for the same side of a call: {some(scopes)}.",
        "Set A2A_OTEL_PLUGIN_ENABLED=false."
        if _PLUGIN in scopes
        else "Switch one of the two off for A2A calls.",
    )


def untraced_agents(tree: Tree, made: list[TracedCall], programs: Programs) -> Iterator[Finding]:
    """An agent that answered a message, and has no agent or model span in that trace."""
    models = (span for span, role in tree.roles.items() if role == "model")
    at_work = {(span.trace_id, span.process) for span in (*tree.agent_runs, *models)}
    torn = {span.trace_id for span in tree.orphans}
    served = dict.fromkeys(span for span in tree.spans if is_server(span) and a2a_method(span) in SENDING)
    served |= {call.other_side: None for call in made if call.method in SENDING and call.other_side}
    idle = [
        span
        for span in served
        if (span.trace_id, span.process) not in at_work and span.trace_id not in torn and _did_answer(span)
    ]
    yield Finding(
        "untraced-agent",
        idle,
        f"The agent itself is not traced: {some(span.service for span in idle)} answered "
        f"{counted(len(idle), 'message')} with no agent or model span.",
        "Only its server is traced, so its model calls and tokens are missing. Or it uses no model.",
        remedies.joined(remedies.for_untraced_agent(programs.of(span)) for span in idle),
        is_fault=False,
    )


def _did_answer(hop: Span) -> bool:
    """A call may be refused, or left, before the agent has ended any span."""
    state = states.read_state(hop.attributes.get(keys.STATE))
    is_unanswered = state in states.RUNNING | states.FAILURES or keys.CANCELLED in hop.attributes
    return hop.error is None and not is_unanswered


class _Entries:
    """Roots that may be the served side of a call in another trace."""

    def __init__(self, roots: list[Span]) -> None:
        entries = (root for root in roots if root.kind == "server" or root.role == "agent")
        self._roots = sorted(entries, key=lambda root: root.start)
        self._by_message = {str(root.attributes.get(_MESSAGE_ID)): root for root in self._roots}
        self._taken: set[Span] = set()

    def take(self, call: TracedCall) -> Span | None:
        client = call.client
        same_message = self._by_message.get(str(client.attributes.get(_MESSAGE_ID, "")))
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
    if _MESSAGE_ID in asked and _MESSAGE_ID in served:
        return False
    if call.protocol == "MCP":
        return all(asked.get(key) == served.get(key) for key in ("mcp.method.name", "jsonrpc.request.id"))
    if a2a_method(root) and call.protocol == "A2A" and a2a_method(root) != call.method:
        return False
    if is_server(root) and address(call.client) and address(root):
        return _port(root) == _port(call.client) and (url_path(asked) or "/") == (url_path(served) or "/")
    return call.is_unanswered and root.process != call.client.process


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
