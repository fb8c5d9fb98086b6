"""Trees and tables for the terminal. Names go in as `Text`, so none of them is read as markup."""

from collections import Counter
from collections.abc import Iterator
from itertools import cycle, groupby, islice

from rich import box
from rich.cells import cell_len
from rich.table import Table
from rich.text import Text

from onetree.analysis.causes import own_reason
from onetree.analysis.cost import cost_of
from onetree.analysis.difference import NO_RULE, Difference
from onetree.analysis.text import (
    adrift,
    branches,
    counted,
    duration,
    label,
    one_line,
    outcome,
    token_total,
    tokens_in_and_out,
)
from onetree.analysis.tree import Tree
from onetree.analysis.views import folding
from onetree.tracing.span import Span

_COLOURS = ("cyan", "green", "magenta", "yellow", "blue")
_MAX_ROWS = 1000
_MAX_CHANGES = 25


def tree_table(tree: Tree) -> Table:
    """A short tree, coloured by agent, with durations and tokens."""
    colours = dict(zip(dict.fromkeys(span.service for span in tree.spans), cycle(_COLOURS)))
    table = Table.grid(padding=(0, 2))
    table.add_column()
    table.add_column(justify="right", style="dim", no_wrap=True)
    table.add_column(style="dim", no_wrap=True)
    rootless = adrift(tree)
    for branch, span in branches(tree.walk()):
        name = Text(no_wrap=True, overflow="ellipsis")
        name.append(branch, "dim").append(one_line(span.name), colours[span.service])
        name.append(outcome_mark(span))
        if span in rootless:
            name.append(f" {rootless[span]}", "bold red")
        table.add_row(name, duration(span.seconds), tokens_in_and_out(span))
    return table


def waterfall(tree: Tree, width: int, *, everything: bool = False, ids: bool = False) -> Iterator[Text]:
    """Each trace with timing bars, tokens and errors. Unless `everything` is asked for, runs are folded."""
    colours = dict(zip(dict.fromkeys(tree.agents[span] for span in tree.spans), cycle(_COLOURS)))
    rows = folding.rows(tree, fold=not everything)
    shown = list(islice(rows, None if everything else _MAX_ROWS))
    cells = min(max(width // 8, 8), 24)
    extents = folding.extents(tree)
    tokens = [_row_tokens(tree, row, " tokens" if width >= 100 else "") for row in shown]
    if ids:
        digits = _telling_digits(tree)
    else:
        digits = 0
    id_width = digits and digits + 1
    room = max(width - id_width - cells - 11 - max(map(len, tokens), default=0), 20)
    drawn = branches(((row.depth, row) for row in shown), max_indent=room // 2)
    # A deep tree gets one column for each level instead of three.
    if 3 * max((row.depth for row in shown), default=0) > room * 0.55:
        drawn = [(branch and f"{branch[-3::-3][::-1]} ", row) for branch, row in drawn]
    inside = folding.outcomes_inside(tree)
    rootless = adrift(tree)
    names = [
        _name(tree, branch, row, inside, rootless, colours[tree.agents[row.spans[0]]], room)
        for branch, row in drawn
    ]
    room = max((name.cell_len for name in names), default=0)
    for trace_id, lines in groupby(
        zip(shown, names, tokens, strict=True), lambda line: line[0].spans[0].trace_id
    ):
        spans = tree.traces[trace_id]
        start, length = extents[trace_id]
        facts = [counted(len(spans), "span"), duration(length / 1e9)]
        total = token_total(tree, spans)
        if total != "0":
            facts.append(f"{total} tokens")
        cost = str(cost_of(tree, spans))
        if cost:
            facts.append(cost)
        yield Text.assemble((f"trace {label(trace_id)}", "bold"), (f"  {', '.join(facts)}", "dim"))
        for row, name, used in lines:
            span = row.spans[0]
            first = min((row.start - start) * cells // length, cells - 1)
            last = min(max(-((start - row.end) * cells // length), first + 1), cells)
            bar = " " * first + ("█" if len(row.spans) == 1 else "░") * (last - first) + " " * (cells - last)
            if len(row.spans) == 1:
                own_id = label(span.id)[:digits]
            else:
                own_id = ""
            line = Text.assemble((own_id.ljust(id_width), "dim")) + name + " " * (room - name.cell_len + 1)
            line.append(bar, "red" if span.error is not None else colours[tree.agents[span]])
            line.append(f" {row.time:>7}  {used}".rstrip(), "dim")
            yield line
            covered = row.spans
            if len(row.spans) > 1:
                covered = folding.with_descendants(tree, row.spans)
            reason = next(filter(None, (own_reason(tree, each) for each in covered)), "")
            if reason:
                indent = " " * (id_width + min(row.depth * 3 + 3, room // 2))
                yield Text(indent + label(reason, max(width - len(indent), 20)), "red")
        yield Text()
    more = sum(1 for _ in rows)
    if more:
        yield Text(f"… and {counted(more, 'more row')}. Add --all to see every span.", "dim")


def _telling_digits(tree: Tree) -> int:
    """How much of their ids tells the spans apart."""
    every = {span.id for span in tree.spans}
    if len({span_id[:8] for span_id in every}) == len(every):
        return 8
    return max(map(len, every))


def _name(
    tree: Tree,
    branch: str,
    row: folding.Row,
    inside: dict[Span | None, Counter[str]],
    rootless: dict[Span, str],
    colour: str,
    room: int,
) -> Text:
    span = row.spans[0]
    marks = Text()
    if len(row.spans) > 1:
        marks.append(f" ×{len(row.spans):,}", "bold")
        below = len(folding.with_descendants(tree, row.spans)) - len(row.spans)
        if below:
            marks.append(f" +{below:,} inside", "dim")
        for hidden in folding.hidden_outcomes(row, inside):
            marks.append(f", {hidden}", "bold red" if "error" in hidden else "yellow")
    else:
        marks.append(outcome_mark(span))
    if span in rootless:
        marks.append(f" {rootless[span]}", "bold red")
    name = label(span.name)
    space = max(room - len(branch) - marks.cell_len, 6)
    keep = space - 1
    # The end of a long name says the most, so its start is cut.
    while cell_len(name) > space:
        name = f"{name[: keep // 3]}…{name[len(name) - (keep - keep // 3) :]}"
        keep -= 1
    return Text.assemble((branch, "dim"), (name, colour), marks)


def _row_tokens(tree: Tree, row: folding.Row, unit: str) -> str:
    read, written = (sum(half) for half in zip(*(span.tokens for span in row.spans), strict=True))
    if row.spans[0] in tree.counted:
        note = unit
    else:
        note = " again"
    if read or written:
        return f"{read:,} → {written:,}{note}  {cost_of(tree, row.spans)}".rstrip()
    return ""


def changes(difference: Difference) -> Iterator[Text]:
    """The spans that were renamed, moved or added, and those that went by no rule."""

    def under(tree: Tree, span: Span) -> str:
        parent = tree.parent(span)
        if parent:
            return label(parent.name, 80)
        return "nothing"

    before = difference.before
    after = difference.after
    sections = {
        "renamed": [
            f"{label(old.name, 80)} → {label(new.name, 80)}" for old, new in difference.renamed().items()
        ],
        "moved": [
            f"{label(new.name, 80)}: from under {under(before, old)} to under {under(after, new)}"
            for old, new in difference.moved().items()
        ],
        "added": [label(span.name) for span in difference.added()],
        f"removed {NO_RULE}": [label(span.name) for span, rule in difference.gone.items() if rule == NO_RULE],
    }
    for title, lines in sections.items():
        counts = Counter(lines)
        if counts:
            yield Text(f"\n{counted(len(lines), 'span')} {title}", "bold")
            for line, count in counts.most_common(_MAX_CHANGES):
                yield Text.assemble(f"  {line}", (f" ×{count:,}" if count > 1 else "", "dim"))
            if len(counts) > _MAX_CHANGES:
                yield Text(f"  … and {len(counts) - _MAX_CHANGES:,} more", "dim")


def difference_table(difference: Difference) -> Table:
    table = Table("", "before", "after", box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    table.columns[1].justify = table.columns[2].justify = "right"
    for name, (before, after) in difference.figures().items():
        table.add_row(name, f"{before:,}", Text(f"{after:,}", "bold green"))
    removed = difference.removed()
    if removed:
        table.add_section()
        table.add_row(Text("spans removed, by rule", "bold"))
        for rule, count in removed.items():
            table.add_row(Text(f"  {one_line(rule)}"), f"{count:,}")
    return table


def outcome_mark(span: Span) -> Text:
    """What follows the name of a span that failed or was cancelled."""
    mark = outcome(span)
    return Text(f" {mark}".rstrip(), "bold red" if mark == "error" else "yellow")
