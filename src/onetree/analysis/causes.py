"""Where a trace went wrong, who cancelled it, and where its time went."""

from heapq import nlargest
from itertools import pairwise
from typing import NamedTuple

from onetree.analysis.calls import is_server
from onetree.analysis.summary import steps, task_state
from onetree.analysis.text import outcome
from onetree.analysis.tree import Tree
from onetree.tracing import keys
from onetree.tracing.span import Span

_LEVELS_TO_A_MESSAGE = 5


class Cancellation(NamedTuple):
    who: str
    seconds: float
    """From the start of the trace."""
    running: list[Span]
    """The innermost steps that it stopped, the longest first."""


def reason(tree: Tree, span: Span) -> str:
    """Why a span failed. An MCP server gives only `tool_error`, and its caller has the message."""
    if span.error is None:
        return ""
    near = span
    for _ in range(_LEVELS_TO_A_MESSAGE):
        message = _message(near)
        if message:
            return message
        parent = tree.parent(near)
        if not parent or (parent in tree.roles and parent.error is None):
            break
        near = parent
    return str(span.attributes.get(keys.ERROR_TYPE, ""))


def _message(span: Span) -> str:
    """Some libraries leave the status empty, and record only an exception or an HTTP status."""
    if span.error is None:
        return ""
    said = span.error or _exception(span, "message") or _exception(span, "type")
    status = str(span.attributes.get("http.response.status_code") or span.attributes.get("http.status_code"))
    if not said and status.startswith(("4", "5")):
        return f"HTTP {status}"
    return said


def _exception(span: Span, part: str) -> str:
    for event in reversed(span.events):
        if event.name == "exception":
            return str(event.attributes.get(f"exception.{part}") or "")
    return ""


def own_reason(tree: Tree, span: Span) -> str:
    """The reason, unless a child or the span's caller says it already."""
    said = reason(tree, span)
    if not said or any(_message(child) == said for child in tree.children(span)):
        return ""
    if said in (_message(span), span.attributes.get(keys.ERROR_TYPE)):
        return said
    return ""


def failures(tree: Tree) -> list[Span]:
    """The spans that failed: those that made a step fail, with the first cause first, and then the others."""
    harmful = harmful_failures(tree)
    others = (span for span in tree.spans if span.error is not None)
    return list(dict.fromkeys([*harmful, *others]))


def harmful_failures(tree: Tree) -> list[Span]:
    """The failed steps and the failed spans inside them. A 404 inside a tool that went well is not one.

    The first is the first cause. A cause has no such failure below it, and one that spread to the step around
    it comes before one that was recovered from.
    """
    is_step = steps(tree).__contains__
    known: dict[Span, Span | None] = {}

    def is_in_failed_step(span: Span) -> bool:
        step = tree.nearest(span, is_step, known)
        return step is None or step.error is not None

    failed = [span for span in tree.spans if span.error is not None and is_in_failed_step(span)]
    # A stock server span fails with no message when its caller hangs up. That explains nothing.
    harmful = [span for span in failed if is_step(span) or _message(span)]
    above_a_failure = _ancestors(tree, harmful)

    def rank(span: Span) -> tuple[bool, bool, int]:
        parent = tree.parent(span)
        has_spread = parent is not None and is_in_failed_step(parent)
        return span in above_a_failure, not has_spread, span.end

    return sorted(harmful, key=rank)


def cancellation(tree: Tree) -> Cancellation | None:
    """A cancellation spreads downwards, so it began at the outermost span that it stopped."""
    # a2a-sdk cancels its own waits all the time, so only steps count. The call that asks a child to cancel
    # has the mark too, but was not stopped.
    all_steps = steps(tree)
    cancelled = {span for span in all_steps if outcome(span) == "cancelled"}
    stopped = [
        span
        for span in tree.downwards
        if span in cancelled and span.attributes.get(keys.METHOD) != "CancelTask"
    ]
    if not stopped:
        return None
    outermost = stopped[0]
    # In a raw trace, a child's own plumbing lies between its agent and the step that called it.
    around = tree.nearest(outermost, (all_steps - {outermost}).__contains__, {})
    was_told_by_callee = outermost.kind == "client" and task_state(outermost) == "canceled"
    if was_told_by_callee:
        callee = outermost.attributes.get(keys.AGENT, "the agent that was called")
        who = f"{callee}, or another of its callers"
    elif around and (around in tree.roles or keys.METHOD in around.attributes or not is_server(around)):
        who = tree.agents[around]
    elif is_server(around or outermost):
        who = f"the caller of {tree.agents[outermost]}"
    else:
        who = f"the user of {tree.agents[outermost]}"
    around_others = _ancestors(tree, stopped)
    running = [span for span in stopped if span not in around_others]
    running.sort(key=lambda span: span.seconds, reverse=True)
    start = tree.traces[outermost.trace_id][0].start
    return Cancellation(who, max(outermost.end - start, 0) / 1e9, running)


def _ancestors(tree: Tree, spans: list[Span]) -> set[Span]:
    found: set[Span] = set()
    for span in spans:
        parent = tree.parent(span)
        while parent and parent not in found:
            found.add(parent)
            parent = tree.parent(parent)
    return found


def slowest(tree: Tree, count: int) -> list[tuple[Span, float]]:
    """The spans that took the most seconds themselves, which is when nothing below them was running."""
    # Two libraries may each make a server span for one request. The later one runs inside the earlier one.
    inner_servers: dict[Span, Span] = {}
    for span in tree.spans:
        if span.kind == "client":
            inner_servers.update(pairwise(filter(is_server, tree.children(span))))
    # A stock client span ends with the response's headers, long before the work that it started.
    ends: dict[Span, int] = {}
    own: dict[Span, int] = {}
    for span in reversed(tree.downwards):
        inside = tree.children(span)
        if span in inner_servers:
            inside = sorted([*inside, inner_servers[span]], key=lambda child: child.start)
        idle = 0
        busy_until = span.start
        for child in inside:
            idle += max(min(child.start, span.end) - busy_until, 0)
            busy_until = max(busy_until, ends[child])
        own[span] = idle + max(span.end - busy_until, 0)
        ends[span] = max(span.end, busy_until)
    # What waits for a stream or a queue is as slow as the work beside it, and explains nothing.
    candidates = [
        span for span in tree.spans if span in tree.roles or not keys.ON_THE_WIRE.isdisjoint(span.attributes)
    ]
    return [
        (span, own[span] / 1e9)
        for span in nlargest(count, candidates or own, key=own.__getitem__)
        if own[span]
    ]
