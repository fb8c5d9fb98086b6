"""Checks of the calls between agents: one that is one-sided, doubled or astray, or that shows no work."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import pairwise

from onetree.analysis.calls import TracedCall, a2a_method, address, is_server
from onetree.analysis.checks import remedies
from onetree.analysis.checks.finding import Finding, some
from onetree.analysis.checks.remedies import Programs
from onetree.analysis.text import counted
from onetree.analysis.tree import Tree
from onetree.tracing import keys
from onetree.tracing.a2a_wire import states
from onetree.tracing.a2a_wire.methods import SENDING
from onetree.tracing.span import Span

_PLUGIN = "a2a-python-sdk.otel"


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
        elif span.attributes.get(keys.MESSAGE):
            position = (span.trace_id, span.parent_id, span.kind, span.process)
            alike[position, address(span), str(span.attributes[keys.MESSAGE])].append(span)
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
    proxies = _proxies_among(served, tree)
    idle = [
        span
        for span in served
        if span not in proxies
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


def _proxies_among(served: Collection[Span], tree: Tree) -> set[Span]:
    """Those that have passed on the very message that they were sent."""
    proxies = set()
    known: dict[Span, Span | None] = {}
    for span in served:
        message_id = span.attributes.get(keys.MESSAGE)
        parent = tree.parent(span)
        above = parent and tree.nearest(parent, served.__contains__, known)
        sender = above and tree.parent(above)
        if above and sender and message_id and sender.attributes.get(keys.MESSAGE) == message_id:
            proxies.add(above)
    return proxies


def _did_answer(hop: Span) -> bool:
    """A call may be refused, or left, before the agent has ended any span."""
    state = states.read_state(hop.attributes.get(keys.STATE))
    is_unanswered = state in states.RUNNING | states.FAILURES or keys.CANCELLED in hop.attributes
    return hop.error is None and not is_unanswered
