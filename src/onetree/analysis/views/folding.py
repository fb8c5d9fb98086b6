"""The rows in which a tree is drawn. Long runs of like siblings become one row."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from onetree.analysis.text import counted, duration, outcome
from onetree.analysis.tree import Tree
from onetree.tracing import keys
from onetree.tracing.span import Span

_RUN = 4
_RUN_OF_WORK = 20
"""Model and tool calls are worth a row each, unless there are this many."""


class Row(NamedTuple):
    depth: int
    spans: Sequence[Span]
    """One span, or a run."""

    @property
    def start(self) -> int:
        return self.spans[0].start

    @property
    def end(self) -> int:
        return max(span.end for span in self.spans)

    @property
    def time(self) -> str:
        """For a run, the sum of its spans' times. From first start to last end may be much longer."""
        return "Σ" * (len(self.spans) > 1) + duration(sum(span.seconds for span in self.spans))


def rows(tree: Tree, *, fold: bool = True, members: bool = False) -> Iterator[Row]:
    """In the order of a walk. With `members`, a run's spans follow it, one level deeper."""
    holds_work = set()
    for span in reversed(tree.downwards):
        if span in holds_work or span in tree.roles or keys.METHOD in span.attributes:
            holds_work.add(tree.parent(span))

    def grouped(depth: int, siblings: Sequence[Span]) -> list[Row]:
        if not fold or len(siblings) < _RUN:
            return [Row(depth, (span,)) for span in siblings]
        # Noise interleaves (enqueue, dequeue, enqueue), so a run need not be unbroken. Only work ends it.
        like: dict[object, list[Span]] = defaultdict(list)
        stretch = 0
        for span in siblings:
            stretch += span in holds_work
            key = stretch, span.trace_id, span.name, span.service, span.error is None, span.parent_id is None
            like[span if span in holds_work else key].append(span)
        found = []
        for run in like.values():
            is_long = len(run) >= (_RUN_OF_WORK if run[0] in tree.roles else _RUN)
            found += [Row(depth, run)] if is_long else [Row(depth, (span,)) for span in run]
        return sorted(found, key=lambda row: row.start)

    tops = defaultdict(list)
    for top in (*tree.roots, *tree.orphans, *tree.cycles):
        tops[top.trace_id].append(top)
    stack = [row for trace_id in tree.traces for row in grouped(0, tops[trace_id])][::-1]
    while stack:
        row = stack.pop()
        yield row
        if len(row.spans) == 1:
            stack += reversed(grouped(row.depth + 1, tree.children(row.spans[0])))
        elif members:
            stack += [Row(row.depth + 1, (span,)) for span in reversed(row.spans)]


def outcomes_inside(tree: Tree) -> dict[Span | None, Counter[str]]:
    """How many errors and cancellations are below each span that has any."""
    inside: defaultdict[Span | None, Counter[str]] = defaultdict(Counter)
    for span in reversed(tree.downwards):
        own = outcome(span)
        if own:
            inside[tree.parent(span)][own] += 1
        if span in inside:
            inside[tree.parent(span)].update(inside[span])
    return dict(inside)


def hidden_outcomes(row: Row, inside: dict[Span | None, Counter[str]]) -> list[str]:
    """What the row hides while it is folded, such as "2 errors" and "1 cancelled"."""
    hidden = Counter(map(outcome, row.spans if len(row.spans) > 1 else ()))
    for span in row.spans:
        hidden.update(inside.get(span, ()))
    errors = hidden["error"]
    cancelled = hidden["cancelled"]
    return [counted(errors, "error")] * bool(errors) + [f"{cancelled:,} cancelled"] * bool(cancelled)


def with_descendants(tree: Tree, spans: Sequence[Span]) -> list[Span]:
    found = list(spans)
    for span in found:
        found += tree.children(span)
    return found


def extents(tree: Tree) -> dict[str, tuple[int, int]]:
    """When each trace starts, and how many nanoseconds it lasts: at least one."""
    return {
        trace_id: (spans[0].start, max(max(span.end for span in spans) - spans[0].start, 1))
        for trace_id, spans in tree.traces.items()
    }
