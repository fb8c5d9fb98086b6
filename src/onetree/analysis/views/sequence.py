"""The exchange between agents, as the messages of a sequence diagram."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from onetree.analysis import summary
from onetree.analysis.calls import calls, is_server
from onetree.analysis.text import duration, label, outcome
from onetree.analysis.tree import Tree
from onetree.tracing import keys
from onetree.tracing.a2a_wire.cards import CARD_METHOD
from onetree.tracing.a2a_wire.methods import SENDING
from onetree.tracing.policy.messages import question_of
from onetree.tracing.span import Span

_MAX_MESSAGES = 200
_CALLER = "caller"
_SDK_HANDLERS = {
    "on_message_send": "SendMessage",
    "on_message_send_stream": "SendStreamingMessage",
    "on_get_task": "GetTask",
    "on_cancel_task": "CancelTask",
    "on_resubscribe_to_task": "SubscribeToTask",
    "on_subscribe_to_task": "SubscribeToTask",
}


class Arrow(NamedTuple):
    time: int
    sender: str
    receiver: str
    text: str
    is_reply: bool
    failed: bool = False


class Diagram(NamedTuple):
    participants: list[str]
    messages: list[Arrow]
    left_out: int


class _Request(NamedTuple):
    span: Span
    caller: str
    callee: str
    text: str
    served: Span
    """The callee's span, or `span` if there is none."""
    tool: Span | None = None
    """The tool that sent an A2A message."""


def exchange(tree: Tree, longest_text: int = 60) -> Diagram:
    """Each question, A2A call and MCP tool call, and any other request that reached a traced service."""
    requests = list(_requests(tree))
    # Stock spans say nothing of the task. The agent that ran for it has to, or else the tool that sent it.
    is_request = {request.span for request in requests}.__contains__
    known: dict[Span, Span | None] = {}
    runs = {tree.nearest(run, is_request, known): run for run in reversed(tree.agent_runs)}
    messages: list[Arrow] = []
    for request in requests:
        messages += _arrows(request, runs.get(request.span) or request.tool)
    messages.sort(key=lambda message: message.time)
    shown = [
        message._replace(
            sender=label(message.sender, 40),
            receiver=label(message.receiver, 40),
            text=label(message.text, longest_text),
        )
        for message in messages[:_MAX_MESSAGES]
    ]
    names = dict.fromkeys(name for message in shown for name in (message.sender, message.receiver))
    return Diagram(list(names), shown, len(messages) - len(shown))


def _requests(tree: Tree) -> Iterator[_Request]:
    made = calls(tree)
    at_work = {span.trace_id for span in tree.roles}
    at_work |= {call.client.trace_id for call in made if call.protocol == "A2A"}
    for top in (*tree.roots, *filter(is_server, tree.orphans)):
        if top.trace_id in at_work or len(tree.traces) == 1:
            yield _Request(top, _CALLER, tree.agents[top], question_of(top) or top.name, top)

    handled = _handled_methods(tree, {call.client for call in made})
    known: dict[Span, Span | None] = {}
    for call in made:
        client = call.client
        if client.trace_id not in at_work or (call.protocol == "HTTP" and not call.other_side):
            continue
        callee = call.peer
        if call.other_side:
            callee = tree.agents[call.other_side]
        method = call.method
        if keys.METHOD not in client.attributes:
            method = handled.get(client, method)
        text = method
        words = client.attributes.get(keys.INPUT)
        if words and method != CARD_METHOD:
            text = f"{method}: {words}"
        tool = None
        if method in SENDING:
            sender = tree.nearest(client, tree.roles.__contains__, known)
            if sender and tree.roles[sender] == "tool":
                tool = sender
        yield _Request(client, tree.agents[client], callee, text, call.other_side or client, tool)


def _handled_methods(tree: Tree, clients: set[Span]) -> dict[Span | None, str]:
    """Every stock JSON-RPC call is a `POST /`. Only a2a-sdk's handler tells a cancel from a message."""
    known: dict[Span, Span | None] = {}
    methods = {}
    for span in reversed(tree.downwards):
        handler = span.name.rpartition(".")[2]
        if span.name.startswith("a2a.server.") and handler in _SDK_HANDLERS:
            methods[tree.nearest(span, clients.__contains__, known)] = _SDK_HANDLERS[handler]
    return methods


def _arrows(request: _Request, work: Span | None) -> Iterator[Arrow]:
    span = request.span
    result = _result(request, work)
    # A stock client span ends with the response's headers, when a streamed answer has only begun.
    end = max(span.start, span.end, request.served.end)
    reply = f"{result}, {duration((end - span.start) / 1e9)}"
    failed = result in ("failed", "rejected")
    yield Arrow(span.start, request.caller, request.callee, request.text, is_reply=False)
    yield Arrow(end, request.callee, request.caller, reply, is_reply=True, failed=failed)


def _result(request: _Request, work: Span | None) -> str:
    state = summary.task_state(request.span) or summary.task_state(request.served)
    outcomes = {outcome(request.span), outcome(request.served)}
    if work and not state:
        # A stock server reports an error when its caller hangs up in order to cancel.
        if outcome(work) == "cancelled" and not outcome(request.span):
            return "cancelled"
        outcomes.add(outcome(work))
    if state == "rejected":
        return state
    if state == "failed" or "error" in outcomes:
        return "failed"
    if state == "canceled" or ("cancelled" in outcomes and state != "completed"):
        return "cancelled"
    return state or "done"


def mermaid(tree: Tree) -> str:
    participants, messages, left_out = exchange(tree)
    ids = {name: f"p{number}" for number, name in enumerate(participants)}
    lines = [f"participant {ids[name]} as {_literal(name)}" for name in participants]
    for message in messages:
        if message.failed:
            arrow = "--x"
        elif message.is_reply:
            arrow = "-->>"
        else:
            arrow = "->>"
        lines.append(f"{ids[message.sender]}{arrow}{ids[message.receiver]}: {_literal(message.text)}")
    if left_out:
        lines.append(f"Note over p0: and {left_out:,} more messages")
    return "".join(["sequenceDiagram\n", *(f"    {line}\n" for line in lines)])


def _literal(text: str) -> str:
    """Every sign that Mermaid or HTML could read as syntax becomes an entity code."""
    plain = re.sub(r"(?<!wrap): ", "\0", text)  # "wrap:" and "nowrap:" are keywords
    return (
        "".join(
            c if c.isalnum() or c in " .,_-/?!'()" or c > "\u2000" else ": " if c == "\0" else f"#{ord(c)};"
            for c in plain
        )
        or "#32;"
    )
