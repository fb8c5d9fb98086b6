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
from onetree.tracing.policy.messages import question_of
from onetree.tracing.span import Span

_MAX_MESSAGES = 200
_CALLER = "caller"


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


def exchange(tree: Tree, longest_text: int = 60) -> Diagram:
    """Each question, A2A call and MCP tool call, and any other request that reached a traced service."""
    asked: list[tuple[Span, str, str, str]] = []
    made = calls(tree)
    at_work = {span.trace_id for span in (*tree.roles, *(c.client for c in made if c.protocol == "A2A"))}
    for top in (*tree.roots, *filter(is_server, tree.orphans)):
        if top.trace_id in at_work or len(tree.traces) == 1:
            asked.append((top, _CALLER, tree.agents[top], question_of(top) or top.name))
    for call in made:
        if call.client.trace_id in at_work and (call.other_side or call.protocol != "HTTP"):
            if call.other_side:
                callee = tree.agents[call.other_side]
            else:
                callee = call.peer
            if call.method != CARD_METHOD:
                words = call.client.attributes.get(keys.INPUT)
            else:
                words = ""
            asked.append(
                (
                    call.client,
                    tree.agents[call.client],
                    callee,
                    f"{call.method}: {words}" if words else call.method,
                )
            )

    served = {span: span for span, *_ in asked} | {
        call.client: call.other_side for call in made if call.other_side
    }
    # A stock server's span says nothing of the task, so the agent that ran for it has to.
    servers = set(served.values())
    known = dict[Span, Span | None]()
    runs = {tree.nearest(run, servers.__contains__, known): run for run in reversed(tree.agent_runs)}
    messages: list[Arrow] = []
    for span, *rest in asked:
        far = served[span]
        messages += _pair(span, far, far if keys.STATE in far.attributes else runs.get(far, far), *rest)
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


def _pair(span: Span, served: Span, run: Span, caller: str, callee: str, text: str) -> Iterator[Arrow]:
    # A stock client span ends with the response's headers, when a streamed answer has only begun.
    end = max(span.start, span.end, served.end)
    state = summary.task_state(span) or summary.task_state(served)
    outcomes = set(map(outcome, (span, served, run)))
    failed = "error" in outcomes or state in ("failed", "rejected")
    if failed:
        if state == "rejected":
            result = "rejected"
        else:
            result = "failed"
    elif state == "canceled" or ("cancelled" in outcomes and state != "completed"):
        result = "cancelled"
    else:
        result = state or "done"
    yield Arrow(span.start, caller, callee, text, is_reply=False)
    yield Arrow(end, callee, caller, f"{result}, {duration((end - span.start) / 1e9)}", True, failed)


def mermaid(tree: Tree) -> str:
    participants, messages, left_out = exchange(tree)
    ids = {name: f"p{number}" for number, name in enumerate(participants)}
    lines = [f"participant {ids[name]} as {_literal(name)}" for name in participants]
    for message in messages:
        if message.failed:
            arrow = "--x"
        else:
            if message.is_reply:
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
