"""A trace in a few words: its question, its answer and its state."""

from collections.abc import Iterable
from datetime import datetime

from onetree.analysis.calls import is_whole
from onetree.analysis.text import outcome
from onetree.analysis.tree import Tree
from onetree.tracing import keys
from onetree.tracing.a2a_wire import states
from onetree.tracing.policy.messages import answer_of, question_of
from onetree.tracing.span import Span


def first_question(spans: Iterable[Span]) -> str:
    return next(filter(None, map(question_of, spans)), "")


def first_answer(spans: Iterable[Span]) -> str:
    """Of spans that come parents first, so that it is the answer that the user got."""
    return next(filter(None, map(answer_of, spans)), "")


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
    outcomes = {outcome(span) for span in (*tree.roots, *hops, *tree.roles)}
    if "error" in outcomes:
        return "error"
    if "cancelled" in outcomes:
        return "cancelled"
    if hops and task_state(hops[-1]) in ("input-required", "auth-required"):
        return task_state(hops[-1])
    return "ok"


def local_time(nanoseconds: int) -> datetime:
    return datetime.fromtimestamp(nanoseconds // 10**9).astimezone()
