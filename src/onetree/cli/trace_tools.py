"""What the trace commands do: read a source, ask `analysis`, and print or write the result."""

import gc
import sys
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from onetree.analysis import checks, cleaning, sources
from onetree.analysis.difference import Difference
from onetree.analysis.formats.otlp_json import json_lines
from onetree.analysis.index import Wanted
from onetree.analysis.stats import statistics
from onetree.analysis.text import counted, json_text, token_total
from onetree.analysis.tree import Tree
from onetree.analysis.views import reports, sequence, terminal
from onetree.analysis.views.span import span_report
from onetree.cli import printing
from onetree.cli.logs import complain
from onetree.cli.rules_file import read_rules
from onetree.errors import Problem, UsageProblem
from onetree.tracing.policy.default_rules import default_rules
from onetree.tracing.span import Span


def show(
    source: str | None, form: str, everything: bool, html: Path | None, span_id: str | None, ids: bool
) -> None:
    if span_id is not None and form != "tree":
        raise UsageProblem("--span prints one span as text. Leave out either it or --format.")
    loaded = _load(source)
    name, _, tree = loaded
    chosen = None
    if span_id is not None:
        chosen = sources.span_in(tree, span_id)
    if html:
        from onetree.analysis.views.page import trace_page

        _write(html, [trace_page(name, tree, default_rules(), partial(sources.nearby_spans, loaded))], source)
    if form == "otlp":
        sys.stdout.writelines(json_lines(tree.spans))
    elif form == "mermaid":
        sys.stdout.write(sequence.mermaid(tree))
    elif chosen:
        printing.show(span_report(tree, chosen))
    else:
        printing.show(terminal.waterfall(tree, printing.width(), everything=everything, ids=ids))
    if html:
        complain(f"Wrote {html}.")


def check(source: str | None, rules_file: Path | None, as_json: bool) -> int:
    rules = read_rules(rules_file)
    loaded = _load(source)
    findings = checks.check(loaded.tree, rules, lambda: sources.nearby_spans(loaded))
    if as_json:
        report = {
            **reports.counts(loaded.tree),
            "incomplete_calls": len(loaded.tree.incomplete),
            "findings": [found.as_json() for found in findings],
        }
        print(json_text(report, 2))
    else:
        printing.show(reports.findings_report(loaded.tree, findings))
    return int(any(found.is_fault for found in findings))


def clean(source: str | None, output: str, rules_file: Path | None) -> None:
    from onetree.environment import load_tracing_settings
    from onetree.tracing.policy import Policy

    settings = load_tracing_settings()
    rules = read_rules(rules_file)
    before = _load(source).tree
    policy = Policy(rules, settings.redact_patterns, capture_content=settings.capture_content)
    after = Tree(cleaning.clean(before, policy))
    if output == "-":
        sys.stdout.writelines(json_lines(after.spans))
    else:
        _write(Path(output), list(json_lines(after.spans)), source, rules_file)
    said = (
        f"{counted(len(before.spans), 'span')} in {counted(len(before.traces), 'trace')} became "
        f"{len(after.spans):,} in {len(after.traces):,}, with {token_total(after, after.spans)} tokens."
    )
    print(said, file=sys.stderr if output == "-" else sys.stdout)


def diff(before: str, after: str, rules_file: Path | None, html: Path | None) -> None:
    if before == after == "-":
        raise UsageProblem("Standard input can be only one of the two.")
    rules = read_rules(rules_file)
    old = _load(before)
    new = _load(after)
    difference = Difference(old.tree, new.tree, rules)
    printing.show([terminal.difference_table(difference), *terminal.changes(difference)])
    if html:
        others = partial(sources.nearby_spans, old), partial(sources.nearby_spans, new)
        write_difference(
            html, (old.name, new.name), difference, before, after, rules_file, nearby_spans=others
        )


def write_difference(
    path: Path,
    names: tuple[str, str],
    difference: Difference,
    *inputs: str | Path | None,
    nearby_spans: tuple[Callable[[], Iterable[Span]], ...] = (list, list),
) -> None:
    from onetree.analysis.views.page import difference_page

    _write(path, [difference_page(names, difference, nearby_spans)], *inputs)
    complain(f"Wrote {path}.")


def stats(source: str | None, days: float | None, wanted: Wanted, by_release: bool, as_json: bool) -> None:
    if source is not None and days is not None:
        raise UsageProblem("--days chooses among the stored traces. Leave out either it or SOURCE.")
    if source is None:
        with sources.opened_store() as store:
            recent = store.latest(since=0 if days is None else time.time() - days * 86400)
            trees = (sources.stored(store, trace_id) for trace_id in recent)
            figures = statistics(filter(wanted.matches, trees), by_release=by_release)
    else:
        whole = _load(source).tree
        chosen = [whole] if wanted == Wanted() else filter(wanted.matches, map(Tree, whole.traces.values()))
        figures = statistics(chosen, by_release=by_release)
    if as_json:
        print(json_text(figures, 2))
    else:
        printing.show(reports.stats_report(figures, printing.width()))


def _load(source: str | None) -> sources.Source:
    gc.disable()  # Spans form no reference cycles, and looking for some takes a quarter of the time.
    return sources.load(source)


def _write(path: Path, texts: list[str], *inputs: str | Path | None) -> None:
    path = path.expanduser()
    read = (Path(each).expanduser() for each in inputs if each)
    try:
        if path.exists() and any(each.is_file() and path.samefile(each) for each in read):
            raise UsageProblem(f"{path} is what is being read. Write to another file.")
        with path.open("w", encoding="utf-8", newline="\n") as file:
            file.writelines(texts)
    except OSError as error:
        raise Problem(f"Cannot write {path}: {error.strerror}.") from error
