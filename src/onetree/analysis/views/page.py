"""One self-contained HTML page. Text reaches it through Jinja's escaping, or as JSON that is set as text."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from onetree.analysis import causes, summary
from onetree.analysis.checks import check
from onetree.analysis.cost import cost_of
from onetree.analysis.difference import NO_RULE, Difference
from onetree.analysis.text import counted, duration, label, masked, token_total
from onetree.analysis.tree import Tree
from onetree.analysis.views.page_details import PageTexts, shortened
from onetree.analysis.views.page_rows import Side
from onetree.analysis.views.sequence import exchange
from onetree.tracing.policy.rules import Rules
from onetree.tracing.span import Span

NearbySpans = Callable[[], Iterable[Span]]
"""Gives the other traces in which `check` looks for a call's other side."""

_COLOURS = 8

_templates = Environment(loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined)
_templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
_templates.filters.update(counted=counted, duration=duration, label=label)


def trace_page(name: str, tree: Tree, rules: Rules, nearby_spans: NearbySpans = list) -> str:
    side = Side("Trace", name, tree, check(tree, rules, nearby_spans))
    figures: dict[str, list[str]] = {}
    if len(tree.traces) == 1:
        end = max(span.end for span in tree.spans)
        figures["time"] = [duration((end - tree.spans[0].start) / 1e9)]
    figures["spans"] = [f"{len(tree.spans):,}"]
    if len(tree.traces) > 1:
        figures["traces"] = [f"{len(tree.traces):,}"]
    if tree.orphans:
        figures["orphans"] = [f"{len(tree.orphans):,}"]
    if tree.tokens or tree.incomplete:
        figures["tokens"] = [token_total(tree, tree.spans)]
    cost = str(cost_of(tree))
    if cost:
        figures["cost"] = [cost]
    return _render([side], figures, {})


def difference_page(
    names: tuple[str, str], difference: Difference, nearby_spans: Sequence[NearbySpans] = (list, list)
) -> str:
    trees = (difference.before, difference.after)
    notes = _changes(difference)
    twins = {span: number for number, pair in enumerate(difference.pairs.items(), 1) for span in pair}
    sides = [
        Side(heading, name, tree, check(tree, difference.rules, others), notes, twins, difference.gone)
        for heading, name, tree, others in zip(("Before", "After"), names, trees, nearby_spans, strict=True)
    ]
    removed: dict[str, list[Span]] = {rule: [] for rule in difference.removed()}
    for span, rule in difference.gone.items():
        removed[rule].append(span)
    figures = {title: [f"{count:,}" for count in pair] for title, pair in difference.figures().items()}
    return _render(sides, figures, removed)


def _changes(difference: Difference) -> dict[Span, str]:
    """For each span of either side, what it became or what it was, in words."""
    said: defaultdict[Span, str] = defaultdict(lambda: "Added: nothing before stands for it.")
    for span, rule in difference.gone.items():
        if rule == NO_RULE:
            said[span] = "Removed, though no rule drops it."
        else:
            said[span] = f"Removed by the rule “{rule}”."
    moved = difference.moved()
    for old, new in difference.pairs.items():
        if old.name == new.name:
            said[old] = said[new] = "Kept, with the same name."
        else:
            said[old] = f"Became “{new.name}”."
            said[new] = f"Renamed from “{old.name}”."
        if old in moved:
            was = difference.before.parent(old)
            now = difference.after.parent(new)
            said[old] += f" It is now under “{now.name}”." if now else " It is now the root."
            said[new] += f" It was under “{was.name}”." if was else " It was a root."
    return said


def _render(
    sides: Sequence[Side], figures: Mapping[str, list[str]], removed: Mapping[str, list[Span]]
) -> str:
    last = sides[-1]
    texts = PageTexts()
    agents = dict.fromkeys(agent for side in sides[::-1] for agent in side.tree.agents.values())
    colours = {agent: number % _COLOURS for number, agent in enumerate(agents)}
    selections: list[tuple[int, list[int]]] = []

    def selection(side: Side, spans: Iterable[Span]) -> int:
        """What a button selects. The template puts this number on the button."""
        selections.append((sides.index(side), side.rows_of(spans)))
        return len(selections) - 1

    waterfalls = [side.as_json(colours, texts) for side in sides]
    return _templates.get_template("page.html").render(
        **_outcome(last),
        sides=sides,
        last=last,
        figures=figures,
        removed=removed,
        left_out=texts.left_out(),
        colours={label(agent, 40): colour for agent, colour in colours.items()},
        exchange=exchange(last.tree, longest_text=2000),
        selection=selection,
        # The template writes this last, when all its buttons have added their selections.
        data={
            "sides": waterfalls,
            "texts": texts.listed,
            "selections": selections,
        },
    )


def _outcome(side: Side) -> dict[str, Any]:
    """What people look for first."""
    tree = side.tree
    outcome: dict[str, Any] = {
        "title": counted(len(side.traces), "trace"),
        "answer": "",
        "state": "",
        "cancellation": None,
        "cause": None,
        "failures": causes.failures(tree),
        "slowest": causes.slowest(tree, 3),
    }
    main = _main_trace(side)
    if main:
        outcome["title"] = label(summary.title(main), 600)
        outcome["answer"] = masked(summary.answer(main))
        outcome["state"] = summary.state(main)
        outcome["cancellation"] = causes.cancellation(main)
    harmful = causes.harmful_failures(main or tree)
    if harmful:
        outcome["cause"] = harmful[0]
        outcome["reason"] = shortened(masked(causes.reason(tree, harmful[0])), 1000)
    return outcome


def _main_trace(side: Side) -> Tree | None:
    """Of several traces, one is the page's subject only if it alone has a question."""
    if len(side.traces) == 1:
        return side.tree
    asked = [tree for tree in side.traces.values() if summary.first_question(tree.downwards)]
    if len(asked) == 1:
        return asked[0]
    return None
