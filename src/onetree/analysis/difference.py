"""What filtering took out of a trace, and what it renamed or moved."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable
from functools import cached_property
from itertools import product

from opentelemetry.proto.trace.v1 import trace_pb2

from onetree.analysis.calls import address
from onetree.analysis.cleaning import Plan
from onetree.analysis.tree import Tree
from onetree.export.otlp import fill_message
from onetree.tracing import keys
from onetree.tracing.policy.rules import Rules, url_path
from onetree.tracing.span import Span

NO_RULE = "by no rule"


class Difference:
    """Of a trace and its cleaned copy, or of two runs of one question."""

    def __init__(self, before: Tree, after: Tree, rules: Rules) -> None:
        self.before = before
        self.after = after
        self.rules = rules
        self._plan = Plan(before, rules)

    def figures(self) -> dict[str, tuple[int, int]]:
        before = _figures(self.before)
        after = _figures(self.after)
        dull = {"traces": (1, 1), "tokens, added up": (0, 0)}
        pairs = {name: (before[name], after[name]) for name in before}
        return {name: pair for name, pair in pairs.items() if pair != dull.get(name)}

    @cached_property
    def pairs(self) -> dict[Span, Span]:
        """What each span became. Two runs share no ids, so their spans are paired by name, in order."""
        by_id = {(span.trace_id, span.id): span for span in self.after.spans}
        same = {
            old: by_id[old.trace_id, old.id] for old in self.before.spans if (old.trace_id, old.id) in by_id
        }
        if same:
            return same

        plans = self._plan, Plan(self.after, self.rules)
        names = {span: span.original_name for plan in plans for span in plan.kept}
        renamed = {span: self.rules.renamed(node.span) for plan in plans for span, node in plan.kept.items()}
        likenesses: tuple[Callable[[Span], Hashable], ...] = (
            lambda span: (span.service, span.kind, renamed.get(span, span.name), _target(span)),
            # This pairs a hop with the HTTP span whose place it took.
            lambda span: _target(span) and (span.service, span.kind, _target(span)),
            lambda span: (span in names, names.get(span, span.name)),
            lambda span: _target(span) and (span.kind, _target(span), span in names),
        )
        pairs: dict[Span, Span] = {}
        # Calls that are alike but for where they went are paired by address first, and then by host.
        places: tuple[Callable[[Span], str], ...] = (
            address,
            lambda span: address(span).rsplit(":", 1)[0],
            lambda _: "",
        )
        for likeness, place in product(likenesses, places):
            taken = set(pairs.values())
            waiting = defaultdict[Hashable, deque[Span]](deque)
            for span in self.after.spans:
                key = span not in taken and likeness(span)
                if key:
                    waiting[key, place(span)].append(span)
            for span in sorted(self.before.spans, key=self._plan.dropped.__contains__):
                like = span not in pairs and waiting.get((likeness(span), place(span)))
                if like:
                    pairs[span] = like.popleft()
        return pairs

    @cached_property
    def gone(self) -> dict[Span, str]:
        """The spans that only "before" has, each with the rule that drops it."""
        dropped = self._plan.dropped
        return {
            span: dropped[span].label if span in dropped else NO_RULE
            for span in self.before.spans
            if span not in self.pairs
        }

    def removed(self) -> dict[str, int]:
        """How many spans went by each rule, most first."""
        return dict(Counter(self.gone.values()).most_common())

    def added(self) -> list[Span]:
        paired = set(self.pairs.values())
        return [span for span in self.after.spans if span not in paired]

    def renamed(self) -> dict[Span, Span]:
        return {old: new for old, new in self.pairs.items() if old.name != new.name}

    def moved(self) -> dict[Span, Span]:
        """The spans whose parent is not what their old parent became."""
        moved = {}
        for old, new in self.pairs.items():
            old_parent = self.before.parent(old)
            expected = old_parent and self.pairs.get(old_parent, old_parent)
            if self.after.parent(new) is not expected:
                moved[old] = new
        return moved


def _target(span: Span) -> str:
    """The path of an HTTP span. Ports differ from run to run."""
    if keys.ON_THE_WIRE.isdisjoint(span.attributes):
        return ""
    path = url_path(span.attributes)
    if path is None:
        return ""
    return path or "/"


def _figures(tree: Tree) -> dict[str, int]:
    return {
        "spans": len(tree.spans),
        "traces": len(tree.traces),
        "bytes": sum(span.size or fill_message(trace_pb2.Span(), span).ByteSize() for span in tree.spans),
        "depth": tree.depth,
        "orphans": len(tree.orphans),
        "tokens, added up": sum(sum(span.tokens) for span in tree.spans),
    }
