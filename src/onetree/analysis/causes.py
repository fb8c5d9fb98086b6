"""Where a trace went wrong, and where its time went."""

from heapq import nlargest

from onetree.analysis.tree import Tree
from onetree.tracing import keys
from onetree.tracing.span import Span


def reason(span: Span) -> str:
    """Why a span failed, as far as it says. Some libraries leave the status empty and record an exception."""
    if span.error is None:
        return ""
    exceptions = [event.attributes for event in span.events if event.name == "exception"]
    if exceptions:
        raised = exceptions[-1]
    else:
        raised = {}
    said = (span.error, raised.get("exception.message"), raised.get("exception.type"))
    return str(next(filter(None, (*said, span.attributes.get(keys.ERROR_TYPE))), ""))


def own_reason(tree: Tree, span: Span) -> str:
    """The reason, unless the span only passes on that of a child."""
    said = reason(span)
    if said and all(reason(child) != said for child in tree.children(span)):
        return said
    return ""


def failures(tree: Tree) -> list[Span]:
    """The spans that failed, with the first cause first.

    A cause has no failure below it. One that spread to its parent comes before one that was recovered from.
    """
    above_a_failure = set[Span | None]()
    for span in reversed(tree.downwards):
        if span.error is not None or span in above_a_failure:
            above_a_failure.add(tree.parent(span))

    def rank(span: Span) -> tuple[bool, bool, int]:
        parent = tree.parent(span)
        has_spread = (parent) and parent.error is not None
        return span in above_a_failure, not has_spread, span.end

    return sorted((span for span in tree.spans if span.error is not None), key=rank)


def slowest(tree: Tree, count: int) -> list[tuple[Span, float]]:
    """The spans that took the most seconds themselves, which is when nothing below them was running."""
    # A stock client span ends with the response's headers, long before the work that it started.
    ends: dict[Span, int] = {}
    own: dict[Span, int] = {}
    for span in reversed(tree.downwards):
        idle = 0
        busy_until = span.start
        for child in tree.children(span):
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
