"""One waterfall of the page, as the data that `templates/tree.js` draws."""

from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from onetree.analysis import causes, summary
from onetree.analysis.checks import Finding
from onetree.analysis.text import adrift, counted, duration, label, outcome
from onetree.analysis.tree import Tree
from onetree.analysis.views import folding
from onetree.analysis.views.page_details import PageTexts, sections
from onetree.tracing.span import Span

_MAX_DETAILS = 25_000
"""How many spans of one side have their details on the page. Those that failed always have."""
_TICKS = 4


@dataclass(eq=False)
class Side:
    heading: str
    source: str
    tree: Tree
    findings: list[Finding]
    notes: Mapping[Span, str] | None = None
    """In a diff, what each span became or was."""
    twins: Mapping[Span, int] = field(default_factory=dict)
    """In a diff, a span has the same number as its twin on the other side."""
    gone: Container[Span] = ()

    @cached_property
    def traces(self) -> dict[str, Tree]:
        by_id = self.tree.traces
        return {key: self.tree if len(by_id) == 1 else Tree(spans) for key, spans in by_id.items()}

    def rows_of(self, spans: Iterable[Span]) -> list[int]:
        return [self._numbers[span] for span in spans if span in self._numbers]

    def as_json(self, colours: Mapping[str, int], texts: PageTexts) -> dict[str, Any]:
        tree = self.tree
        extents = folding.extents(self.tree)
        inside = folding.outcomes_inside(tree)
        detailed = self._detailed()
        rootless = adrift(tree)
        places = {trace_id: place for place, trace_id in enumerate(self.traces)}
        rows = []
        for row in self._rows:
            span = row.spans[0]
            is_run = len(row.spans) > 1
            start, length = extents[span.trace_id]
            found = {
                "depth": row.depth,
                "trace": places[span.trace_id],
                "name": texts.number_of(span.name, is_label=True),
                "colour": colours[tree.agents[span]],
                "left": round((row.start - start) / length * 100, 2),
                "width": round(max(row.end - row.start, 0) / length * 100, 2),
                "time": row.time,
                "tokens": sum(tree.counted.get(each, 0) for each in row.spans),
                "hides": folding.hidden_outcomes(row, inside),
            }
            if is_run:
                found["run"] = len(row.spans)
                marks = [rootless.get(span)]
            else:
                found["id"] = span.id if span.id.isalnum() else label(span.id)
                found["reason"] = texts.number_of(causes.own_reason(tree, span), is_label=True)
                found["twin"] = self.twins.get(span)
                marks = [outcome(span), rootless.get(span)]
                if self.notes is not None:
                    found["note"] = texts.number_of(self.notes[span])
                if span in detailed:
                    found["details"] = sections(tree, span, texts)
                else:
                    texts.spans_left_out += 1
            found["marks"] = [mark for mark in marks if mark]
            found["gone"] = all(each in self.gone for each in row.spans)
            rows.append({key: value for key, value in found.items() if value or key == "depth"})
        return {
            "rows": rows,
            "traces": [_heading(each, extents[key][1]) for key, each in self.traces.items()],
        }

    @cached_property
    def _rows(self) -> list[folding.Row]:
        return list(folding.rows(self.tree, members=True))

    @cached_property
    def _numbers(self) -> dict[Span, int]:
        return {row.spans[0]: number for number, row in enumerate(self._rows) if len(row.spans) == 1}

    def _detailed(self) -> set[Span]:
        named = [span for finding in self.findings for span in finding.spans[:100]]
        by_interest = dict.fromkeys([*named, *self.tree.roots, *self.tree.roles, *self.tree.spans])
        return {*list(by_interest)[:_MAX_DETAILS], *filter(outcome, self.tree.spans)}


def _heading(trace: Tree, length: int) -> dict[str, Any]:
    facts = (
        f"{summary.local_time(trace.spans[0].start):%Y-%m-%d %H:%M:%S}",
        counted(len(trace.spans), "span"),
        f"trace {label(trace.spans[0].trace_id)}",
    )
    return {
        "title": label(summary.title(trace), 160),
        "state": summary.state(trace),
        "facts": " · ".join(facts),
        "ticks": ["0", *(duration(length / 1e9 * tick / _TICKS) for tick in range(1, _TICKS + 1))],
    }
