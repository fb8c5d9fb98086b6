"""Replays a finished trace through the live pipeline's policy."""

from collections import Counter
from collections.abc import Collection
from functools import cached_property
from typing import Any

from onetree.analysis.tree import Tree
from onetree.tracing import keys
from onetree.tracing.conventions import LANGFUSE_TYPE, OPERATION_ROLES, ROLE_KEYS
from onetree.tracing.langfuse_sdk import ENVIRONMENT_SPELLINGS
from onetree.tracing.policy import Policy
from onetree.tracing.policy.node import Node
from onetree.tracing.policy.rules import Rule, Rules
from onetree.tracing.policy.twins import RecentCalls
from onetree.tracing.span import Span
from onetree.tracing.usage_sources import USAGE_KEYS

PROTECTING_KEYS = frozenset({*USAGE_KEYS, *ROLE_KEYS, keys.OPERATION, keys.METHOD, keys.ORIGINAL_NAME})
"""With one of these attributes, a span may stay although a rule drops its name."""
IDENTITY = {
    keys.SESSION: ("langfuse.session.id", keys.SESSION),
    keys.USER: ("langfuse.user.id", keys.USER),
    keys.TRACE_NAME: (keys.TRACE_NAME,),
    keys.TAGS: (keys.TAGS, "langfuse.tags"),
    "langfuse.environment": ENVIRONMENT_SPELLINGS,
    "langfuse.release": ("langfuse.release",),
}
"""What a span takes over from its root, and the keys under which it may have that already."""
_ALSO_ON_RESOURCE = ("langfuse.environment", "langfuse.release")
_NO_RULES = Rules()


class Plan:
    """What the rules do to each span. As in a live trace, parents start first and children end first."""

    def __init__(
        self, tree: Tree, rules: Rules, *, final: Collection[Span] = (), named: Collection[str | None] = ()
    ) -> None:
        """The last two are for a trace that is cleaned piece by piece. No rule drops their spans.

        Args:
            final: The spans that cannot change any more. The others' tokens are counted around theirs.
            named: The ids that spans which have left give as their parents'.
        """
        self._tree = tree
        self._without_content = without_content(tree)
        self.dropped: dict[Span, Rule] = {}
        # A span that is marked as the root has a missing parent too.
        orphans = {span for span in (*tree.orphans, *tree.roots) if span.parent_id}
        nodes: dict[Span, Node] = {}

        for span in tree.downwards:
            parent = tree.parent(span)
            above = None
            if parent:
                above = nodes[parent]
            must_stay = span in final or span.id in named
            if above and not must_stay and not tree.children(span) and is_noise(span, rules):
                # Most spans end here. Nothing depends on them, so they need no node.
                rule = above.request_dropped_by or rules.dropping(span)
                if rule:
                    self.dropped[span] = rule
                    continue
            original = span.copy()
            original.name = span.original_name
            if span in tree.cycles:
                original.parent_id = None
            # An orphan stays for now, or each of its children would become an orphan.
            keep = must_stay or span in orphans
            nodes[span] = Node(
                original, above, _NO_RULES if must_stay else rules, keep=keep, has_left=span in final
            )

        recent_calls = RecentCalls()
        children_first = list(reversed(nodes))
        for span in sorted(children_first, key=lambda span: span not in final):
            ended = span
            if span in self._without_content:
                # With the mark, its messages are not copied to a root that keeps its own content.
                ended = span.copy()
                ended.attributes[keys.CONTENT_OFF] = True
            nodes[span].close(ended, recent_calls)

        parents = {
            (span.trace_id, node.span.parent_id) for span, node in nodes.items() if not node.dropped_by
        }
        for span in orphans:
            node = nodes[span]
            is_needed = (
                span in final or span.id in named or node.reports or (span.trace_id, span.id) in parents
            )
            if not is_needed:
                node.dropped_by = rules.dropping(node.span)

        self.dropped |= {span: node.dropped_by for span, node in nodes.items() if node.dropped_by}
        self.kept = {span: node for span, node in nodes.items() if not node.dropped_by}

    def normalised(self, span: Span, policy: Policy) -> Span:
        """A copy of a kept span with its final parent, name, tokens and session. It is not masked yet."""
        node = self.kept[span]
        copy = node.span.copy()
        copy.attributes.pop(keys.RAW, None)
        copy.attributes.pop(keys.ORIGINAL_NAME, None)
        policy.normalise(copy, node)
        _keep_role(span, copy)
        copy.attributes |= self.inherited(span)
        if self._tree.parent(span):
            # Its process could not know that the caller is traced. Langfuse would show two roots.
            copy.attributes.pop(keys.ROOT, None)
        if span in self._without_content:
            copy.attributes[keys.CONTENT_OFF] = True
        return copy

    def inherited(self, span: Span) -> dict[str, Any]:
        """What the root says of the trace and the span does not. Langfuse passes nothing down."""
        identity = self._identities.get(span.trace_id, {})
        return {key: value for key, value in identity.items() if not _own_value(span, key)}

    @cached_property
    def _identities(self) -> dict[str, dict[str, Any]]:
        """Each trace's `IDENTITY`. If its first root does not tell, those that replace it are asked."""
        new_roots = [span for span, node in self.kept.items() if not node.span.parent_id]
        found: dict[str, dict[str, Any]] = {}
        for root in (*self._tree.roots, *new_roots):
            identity = found.setdefault(root.trace_id, {})
            if root.session:
                identity.setdefault(keys.SESSION, root.session)
            if root.user:
                identity.setdefault(keys.USER, root.user)
            for key in IDENTITY:
                value = _own_value(root, key)
                if value:
                    identity.setdefault(key, value)
        return found


def clean(tree: Tree, policy: Policy) -> list[Span]:
    plan = Plan(tree, policy.rules)
    masked_resources: dict[int, dict[str, Any]] = {}
    spans = []
    for span in plan.kept:
        copy = plan.normalised(span, policy)
        policy.mask(copy)
        if id(span.resource) not in masked_resources:
            masked_resources[id(span.resource)] = policy.mask_attributes(span.resource)
        copy.resource = masked_resources[id(span.resource)]
        spans.append(copy)
    return spans


def is_noise(span: Span, rules: Rules) -> bool:
    """Whether the span is dropped wherever it stands, and has no effect on any other."""
    return PROTECTING_KEYS.isdisjoint(span.attributes) and rules.drops_by_name(
        span.scope, span.name, span.kind
    )


def without_content(tree: Tree) -> set[Span]:
    """The spans that say that content is off, and those below them.

    If such a trace is in pieces, any span may be below one, so all of them count.
    """
    found = {span for span in tree.spans if span.attributes.get(keys.CONTENT_OFF)}
    if not found:
        return found
    tops = Counter(span.trace_id for span in (*tree.roots, *tree.orphans, *tree.cycles))
    in_pieces = {span.trace_id for span in found if tops[span.trace_id] > 1}
    for span in tree.downwards:
        if span.trace_id in in_pieces or tree.parent(span) in found:
            found.add(span)
    return found


def _own_value(span: Span, key: str) -> Any:
    """What the span says itself for a key of `IDENTITY`."""
    holders = [span.attributes]
    if key in _ALSO_ON_RESOURCE:
        holders.append(span.resource)
    for holder in holders:
        for spelling in IDENTITY[key]:
            if holder.get(spelling):
                return holder[spelling]
    return None


def _keep_role(span: Span, copy: Span) -> None:
    """A span may have been known as a model call only by its name, or by tokens that were a repeat."""
    if span.operation != copy.operation and span.operation in OPERATION_ROLES:
        copy.attributes[keys.OPERATION] = span.operation
    elif span.is_model_call and not copy.is_model_call:
        copy.attributes[LANGFUSE_TYPE] = "generation"
