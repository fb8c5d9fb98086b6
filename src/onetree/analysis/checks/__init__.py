"""What is wrong with a trace, why, and how to mend it."""

from collections.abc import Callable, Iterable

from onetree.analysis.checks import content, shape
from onetree.analysis.checks.finding import Finding
from onetree.analysis.cleaning import Plan
from onetree.analysis.spans import Span
from onetree.analysis.tree import Tree
from onetree.tracing.rules import Rules

__all__ = ["Finding", "check"]


def check(tree: Tree, rules: Rules, neighbours: Callable[[], Iterable[Span]] = list) -> list[Finding]:
    """Faults, then warnings. `neighbours` gives other traces in which to look for a call's other side."""
    findings = [
        *shape.left_out(tree),
        *shape.gaps(tree, neighbours),
        *shape.roots(tree),
        *content.sessions(tree),
        *content.tokens(tree),
        *shape.noise(tree, Plan(tree, rules).dropped),
        *content.namesakes(tree),
        *content.hidden_failures(tree),
        *content.credentials(tree),
    ]
    return sorted((found for found in findings if found.spans), key=lambda found: not found.is_fault)
