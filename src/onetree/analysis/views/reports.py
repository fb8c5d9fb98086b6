"""What `list`, `check` and `stats` print."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from rich import box
from rich.console import RenderableType
from rich.table import Column, Table
from rich.text import Text

from onetree.analysis import summary
from onetree.analysis.checks import Finding
from onetree.analysis.text import counted, duration, label
from onetree.analysis.tree import Tree
from onetree.tracing import keys

_STATE_STYLES = {"ok": "green", "error": "bold red", "incomplete": "red"}
_NAMED_SPANS = 3
_HOURS = 48


def counts(tree: Tree) -> dict[str, int]:
    return {
        "spans": len(tree.spans),
        "traces": len(tree.traces),
        "roots": len(tree.roots),
        "orphans": len(tree.orphans),
        "tokens": tree.tokens,
    }


def trace_list(trees: Iterable[Tree], width: int) -> Table:
    rows = []
    for tree in sorted(trees, key=lambda tree: -tree.spans[0].start):
        first, state = tree.downwards[0], summary.state(tree)
        asked = label(summary.first_question(tree.downwards) or first.name, width // 2)
        rows.append(
            [
                Text(first.trace_id if width >= 160 else first.trace_id[:8]),
                Text(f"{summary.local_time(tree.spans[0].start):%m-%d %H:%M}", "dim"),
                Text.assemble(("raw " if keys.RAW in first.attributes else "", "yellow"), asked),
                Text(label(first.session, 12 if width < 100 else 40)),
                Text(duration((max(span.end for span in tree.spans) - tree.spans[0].start) / 1e9)),
                Text(f"{tree.tokens:,}"),
                Text(state, _STATE_STYLES.get(state, "yellow")),
            ]
        )
    headers = "trace", "started", "question", "session", "duration", "tokens", "state"
    widths = [max([len(header), *(row[n].cell_len for row in rows)]) for n, header in enumerate(headers)]
    table = _table(*headers, right=headers[4:6])
    table.columns[2].no_wrap, table.columns[2].overflow = False, "fold"
    table.columns[2].max_width = max(width - (sum(widths) - widths[2]) - 2 * len(headers), 8)
    for row in rows:
        table.add_row(*row)
    return table


def findings_report(tree: Tree, findings: Sequence[Finding]) -> Iterator[RenderableType]:
    yield Text(", ".join(counted(count, name[:-1]) for name, count in counts(tree).items()), "bold")
    for finding in findings:
        table = Table.grid(Column(width=9, no_wrap=True), Column(overflow="fold"))
        table.add_row(
            Text(finding.severity, "bold red" if finding.is_fault else "bold yellow"),
            Text.assemble((finding.message, "bold"), (f" [{finding.code}]", "dim")),
        )
        examples = list({span.name: span for span in reversed(finding.spans)}.values())[::-1][:_NAMED_SPANS]
        named = [f"{label(span.id)} {label(span.name, 100)}" for span in examples]
        if more := len(finding.spans) - len(examples):
            named.append(f"and {more:,} more")
        for title, text in (
            ("spans", "\n".join(named)),
            ("cause", finding.cause),
            ("remedy", finding.remedy),
        ):
            table.add_row(Text(f"  {title}", "dim"), Text(text))
        yield from (Text(), table)
    faults = sum(finding.is_fault for finding in findings)
    verdict = f"\n{counted(faults, 'fault')}, {counted(len(findings) - faults, 'warning')}."
    yield Text(verdict, "bold") if findings else Text("No findings.", "green")


def stats_report(stats: dict[str, Any], width: int) -> Iterator[RenderableType]:
    yield Text(f"{counted(stats['traces'], 'trace')} in {counted(stats['sessions'], 'session')}\n", "bold")
    if hours := stats["sessions_per_hour"]:
        table, most = (
            _table("hour, local time", "sessions", "", right=["sessions"]),
            max(h["sessions"] for h in hours),
        )
        for hour in hours[-_HOURS:]:
            bar = Text("█" * max(hour["sessions"] * 30 // max(most, 30), 1), "cyan")
            table.add_row(hour["hour"][:16].replace("T", " "), f"{hour['sessions']:,}", bar)
        yield table
        yield Text(
            f"--json has the {len(hours) - _HOURS:,} earlier hours too.\n" if hours[:-_HOURS] else "", "dim"
        )
    numbers = {
        "calls": "calls",
        "failed": "failures",
        "tokens\nin": "input_tokens",
        "cached": "cached_tokens",
        "out": "output_tokens",
    }
    times = {
        "latency, ms\nmedian / p95": "latency_ms",
        "first token, ms\nmedian / p95": "time_to_first_token_ms",
    }
    table = _table("agent", *numbers, *times, right=[*numbers, *times])
    if width < 100:
        table.padding = 0
    table.columns[0].no_wrap, table.columns[0].overflow = False, "fold"
    for agent in stats["agents"]:
        spreads = (" / ".join(f"{ms:,.0f}" for ms in (agent[key] or {}).values()) for key in times.values())
        table.add_row(
            Text(agent["name"]),
            *(f"{agent[key]:,}" for key in numbers.values()),
            *(text or "-" for text in spreads),
        )
    yield table if stats["agents"] else Text("There are no agent spans.", "dim")


def _table(*headers: str, right: Sequence[str]) -> Table:
    columns = (Column(name, justify="right" if name in right else "left", no_wrap=True) for name in headers)
    return Table(*columns, box=box.SIMPLE_HEAD, padding=(0, 1, 0, 0), pad_edge=False, show_edge=False)
