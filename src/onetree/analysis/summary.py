"""A trace in a few words: its question, its answer and its state."""

from collections.abc import Iterable
from datetime import datetime

from onetree.analysis.calls import is_server, is_whole
from onetree.analysis.text import outcome
from onetree.analysis.tree import Tree
from onetree.tracing import keys
from onetree.tracing.a2a_wire import states
from onetree.tracing.policy.messages import answer_of, question_of
from onetree.tracing.span import Span


def first_question(spans: Iterable[Span]) -> str:
    return next(filter(None, map(question_of, spans)), "")


def title(tree: Tree) -> str:
    return first_question(tree.downwards) or tree.downwards[0].name


def first_session(spans: Iterable[Span]) -> str:
    return next(filter(None, (span.session for span in spans)), "")


def answer(tree: Tree) -> str:
    """What the user got. A span that records no answer is taken to pass on that of its last step.

    A span that failed or was cancelled gave none, and what a tool returned is no answer.
    """
    tops = tree.roots
    # Without its root, a trace has an answer only if it is the whole of a server's side.
    if not tops and len(tree.orphans) == 1 and is_server(tree.orphans[0]):
        tops = tree.orphans
    at_work: set[Span | None] = set()
    for span in reversed(tree.downwards):
        says_something = keys.OUTPUT in span.attributes or keys.METHOD in span.attributes
        if span in at_work or span in tree.roles or says_something:
            at_work.update((span, tree.parent(span)))

    candidates = tops
    while candidates:
        last = max(candidates, key=lambda span: (span in at_work, tree.roles.get(span) == "agent", span.end))
        if outcome(last) or (tree.roles.get(last) == "tool" and last not in tops):
            return ""
        said = answer_of(last)
        if said:
            return said
        candidates = tree.children(last)
    return ""


def steps(tree: Tree) -> set[Span]:
    """The roots, agents, model calls, tools and hops. Their outcomes decide a trace's state."""
    hops = (span for span in tree.spans if keys.METHOD in span.attributes)
    return {*tree.roots, *tree.roles, *hops}


def task_state(span: Span) -> str:
    """Such as "completed" or "input-required", on a hop span."""
    if keys.STATE not in span.attributes:
        return ""
    return states.in_0_3(states.read_state(span.attributes[keys.STATE]))


def state(tree: Tree) -> str:
    """A failed task or tool makes the trace an error, even if the parent then answered politely."""
    hops = [span for span in tree.spans if keys.METHOD in span.attributes]
    if not is_whole(tree):
        return "incomplete"
    outcomes = {outcome(span) for span in steps(tree)}
    if "error" in outcomes:
        return "error"
    if "cancelled" in outcomes:
        return "cancelled"
    if hops and task_state(hops[-1]) in ("input-required", "auth-required"):
        return task_state(hops[-1])
    return "ok"


def local_time(nanoseconds: int) -> datetime:
    return datetime.fromtimestamp(nanoseconds // 10**9).astimezone()
