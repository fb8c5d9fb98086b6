"""What is wrong with a trace, why, and how to mend it."""

from collections.abc import Callable, Iterable

from onetree.analysis.checks import content, sessions, shape
from onetree.analysis.checks.finding import Finding
from onetree.analysis.cleaning import Plan
from onetree.analysis.tree import Tree
from onetree.tracing.policy.rules import Rules
from onetree.tracing.span import Span

__all__ = ["Finding", "check"]


def check(tree: Tree, rules: Rules, nearby_spans: Callable[[], Iterable[Span]] = list) -> list[Finding]:
    """Faults, then warnings. `nearby_spans` gives other traces in which to look for a call's other side."""
    gaps = list(shape.gaps(tree, nearby_spans))
    # A split lists each call and then the root of its far side.
    cut_off = {root.trace_id for found in gaps if found.code == "split-trace" for root in found.spans[1::2]}
    findings = [
        *shape.left_out(tree),
        *gaps,
        *shape.roots(tree),
        *sessions.sessions(tree, cut_off),
        *content.tokens(tree),
        *content.incomplete_tokens(tree),
        *shape.noise(tree, Plan(tree, rules).dropped),
        *content.namesakes(tree),
        *content.hidden_failures(tree),
        *content.credentials(tree),
    ]
    return sorted((found for found in findings if found.spans), key=lambda found: not found.is_fault)
