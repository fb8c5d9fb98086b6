"""One self-contained HTML page. Text reaches it through Jinja's escaping, or as JSON that is set as text."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from onetree.analysis import summary
from onetree.analysis.checks import Finding, check
from onetree.analysis.difference import Difference
from onetree.analysis.spans import Span
from onetree.analysis.text import counted, duration, label, outcome, printable, redactor
from onetree.analysis.tree import Tree
from onetree.analysis.views import folding
from onetree.analysis.views.reports import counts
from onetree.analysis.views.sequence import exchange
from onetree.tracing.redaction import MASK, is_credential
from onetree.tracing.rules import Rules

_COLOURS = 8
_MAX_VALUE = 8000
_MAX_DETAILS = 10_000
"""Spans of one side whose attributes are on the page. Agent, model and tool spans come first."""

_templates = Environment(loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined)
_templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}


def trace_page(name: str, tree: Tree, rules: Rules) -> str:
    figures = {title: (count,) for title, count in counts(tree).items()}
    return _render({"Trace": (name, tree)}, rules, figures, {}, {}, {})


def difference_page(names: tuple[str, str], difference: Difference) -> str:
    notes = defaultdict[Span, list[str]](list)
    for span, rule in difference.gone.items():
        notes[span].append(f"removed: {rule}")
    for old, new in difference.renamed().items():
        notes[new].append(f"renamed from {old.name}")
    for old, new in difference.moved().items():
        notes[new].append(
            f"moved from under {parent.name if (parent := difference.before.parent(old)) else 'nothing'}"
        )
    for span in difference.added():
        notes[span].append("added")
    sides = {"Before": (names[0], difference.before), "After": (names[1], difference.after)}
    return _render(
        sides, difference.rules, difference.figures(), difference.removed(), notes, difference.pairs
    )


def _render(
    sides: dict[str, tuple[str, Tree]],
    rules: Rules,
    figures: Mapping[str, Sequence[int]],
    removed: dict[str, int],
    notes: Mapping[Span, list[str]],
    pairs: Mapping[Span, Span],
) -> str:
    trees = [tree for _, tree in sides.values()]
    agents = dict.fromkeys(label(tree.agents[span], 40) for tree in trees[::-1] for span in tree.spans)
    colours = {name: number % _COLOURS for number, name in enumerate(agents)}
    twins = {span: number for number, pair in enumerate(pairs.items()) for span in pair}
    findings: dict[str, list[Finding]] = {title: check(tree, rules) for title, (_, tree) in sides.items()}
    return _templates.get_template("page.html").render(
        title=label(summary.first_question(trees[-1].downwards) or trees[-1].downwards[0].name, 160),
        sides=[
            (title, label(name), len(tree.spans), findings[title]) for title, (name, tree) in sides.items()
        ],
        figures=figures,
        removed={label(rule): count for rule, count in removed.items()},
        colours=colours,
        exchange=exchange(trees[-1]),
        data=[_rows(tree, colours, notes, twins) for tree in trees],
        counted=counted,
    )


def _rows(
    tree: Tree, colours: dict[str, int], notes: Mapping[Span, list[str]], twins: dict[Span, int]
) -> list[dict[str, Any]]:
    extents, rows = folding.extents(tree), []
    detailed = set([*tree.roles, *(span for span in tree.spans if span not in tree.roles)][:_MAX_DETAILS])
    for row in folding.rows(tree, members=True):
        span, is_run = row.spans[0], len(row.spans) > 1
        start, length = extents[span.trace_id]
        adrift = "cycle" if span in tree.cycles else "orphan" if span.parent_id and not row.depth else ""
        found = {
            "depth": row.depth,
            "name": label(span.name),
            "colour": colours[label(tree.agents[span], 40)],
            "left": round((row.start - start) / length * 100, 2),
            "width": round(max(row.end - row.start, 0) / length * 100, 2),
            "time": duration(max(row.end - row.start, 0) / 1e9),
            "run": is_run and len(row.spans),
            "marks": [mark for mark in (outcome(span), adrift) if mark],
            "tokens": sum(tree.counted.get(each, 0) for each in row.spans),
            "notes": [label(note) for note in notes.get(span, ())],
            "twin": not is_run and span in twins and twins[span] + 1,
            "details": not is_run and span in detailed and _details(tree, span),
        }
        rows.append(
            {key: value for key, value in found.items() if value or key in ("depth", "name", "colour")}
        )
    return rows


def _details(tree: Tree, span: Span) -> list[tuple[str, list[tuple[str, str]]]]:
    own = {
        "agent": tree.agents[span],
        "error": span.error,
        "library": span.scope,
        "kind": span.kind,
        "span": span.id,
        "parent": span.parent_id,
        "trace": span.trace_id,
    }
    sections = [("", {key: value for key, value in own.items() if value}), ("Attributes", span.attributes)]
    sections += [
        (f"Event at {duration(max(event.time - span.start, 0) / 1e9)}: {label(event.name)}", event.attributes)
        for event in span.events[:50]
    ]
    return [(title, [(label(key), _value(key, v)) for key, v in given.items()]) for title, given in sections]


def _value(key: str, value: Any) -> str:
    if is_credential(key, value):
        return MASK
    text = printable(redactor().mask(str(value)[: _MAX_VALUE * 2]))
    return text if len(text) <= _MAX_VALUE else f"{text[:_MAX_VALUE]}…"
