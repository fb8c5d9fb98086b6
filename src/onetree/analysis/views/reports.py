"""What `check` and `stats` print."""

from collections.abc import Iterator, Sequence
from typing import Any

from rich.console import RenderableType
from rich.table import Column, Table
from rich.text import Text

from onetree.analysis.checks import Finding
from onetree.analysis.cost import Cost
from onetree.analysis.text import counted, label, token_total
from onetree.analysis.tree import Tree
from onetree.analysis.views.tables import plain_table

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


def findings_report(tree: Tree, findings: Sequence[Finding]) -> Iterator[RenderableType]:
    figures = [counted(count, name[:-1]) for name, count in counts(tree).items() if name != "tokens"]
    yield Text(", ".join([*figures, f"{token_total(tree, tree.spans)} tokens"]), "bold")
    for finding in findings:
        table = Table.grid(Column(width=9, no_wrap=True), Column(overflow="fold"))
        table.add_row(
            Text(finding.severity, "bold red" if finding.is_fault else "bold yellow"),
            Text.assemble((finding.message, "bold"), (f" [{finding.code}]", "dim")),
        )
        examples = list({span.name: span for span in reversed(finding.spans)}.values())[::-1][:_NAMED_SPANS]
        named = [f"{label(span.id)} {label(span.name, 100)}" for span in examples]
        more = len(finding.spans) - len(examples)
        if more:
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
    if _cost(stats):
        total = f", {_cost(stats)}"
    else:
        total = ""
    yield Text(
        f"{counted(stats['traces'], 'trace')} in {counted(stats['sessions'], 'session')}{total}\n", "bold"
    )
    hours = stats["sessions_per_hour"]
    if hours:
        table = plain_table("hour, local time", "sessions", "", right=["sessions"])
        most = max(h["sessions"] for h in hours)
        for hour in hours[-_HOURS:]:
            bar = Text("█" * max(hour["sessions"] * 30 // max(most, 30), 1), "cyan")
            table.add_row(hour["hour"][:16].replace("T", " "), f"{hour['sessions']:,}", bar)
        yield table
        yield Text(
            f"--json has the {len(hours) - _HOURS:,} earlier hours too.\n" if hours[:-_HOURS] else "", "dim"
        )
    if stats["agents"]:
        yield _agents_table(stats["agents"], width, has_cost=bool(total))
    else:
        yield Text("There are no agent spans.", "dim")
    incomplete = sum(agent["incomplete_calls"] for agent in stats["agents"])
    if incomplete:
        yield Text(
            f"\n+ leaves out tokens of {counted(incomplete, 'model call')}. `onetree check` says why.", "dim"
        )
    if total and stats["unpriced_calls"]:
        yield Text(
            f"\n+ leaves out {counted(stats['unpriced_calls'], 'call')} of models with no known price.", "dim"
        )


def _agents_table(agents: list[dict[str, Any]], width: int, *, has_cost: bool) -> Table:
    rows = [_release_cells(agent) if "release" in agent else _agent_cells(agent) for agent in agents]
    headers = [header for header in rows[0] if has_cost or "cost" not in header]
    table = plain_table(*headers, right=[header for header in headers if header not in ("agent", "release")])
    if width < 100:
        table.padding = 0
    table.columns[0].no_wrap = False
    table.columns[0].overflow = "fold"
    for row in rows:
        table.add_row(*(Text(row[header]) for header in headers))
    return table


def _agent_cells(agent: dict[str, Any]) -> dict[str, str]:
    more = "+" if agent["incomplete_calls"] else ""
    return {
        "agent": agent["name"],
        "calls": f"{agent['calls']:,}",
        "failed": f"{agent['failures']:,}",
        "tokens\nin": f"{agent['input_tokens']:,}{more}",
        "cached": f"{agent['cached_tokens']:,}",
        "out": f"{agent['output_tokens']:,}{more}",
        "cost": _cost(agent) or "-",
        "latency, ms\nmedian / p95": _spread(agent["latency_ms"]),
        "first token, ms\nmedian / p95": _spread(agent["time_to_first_token_ms"]),
    }


def _release_cells(agent: dict[str, Any]) -> dict[str, str]:
    """Releases get unequal traffic, so their figures are for one question."""
    questions = max(agent["calls"], 1)
    more = "+" if agent["incomplete_calls"] else ""
    dollars = agent["cost_usd"] and agent["cost_usd"] / questions
    return {
        "agent": agent["name"],
        "release": agent["release"] or "(none)",
        "questions": f"{agent['calls']:,}",
        "failed": f"{agent['failures']:,} ({agent['failures'] / questions:.0%})",
        "latency, ms\nmedian / p95": _spread(agent["latency_ms"]),
        "tokens a\nquestion": f"{agent['tokens'] / questions:,.0f}{more}",
        "cost a\nquestion": str(Cost(dollars, agent["unpriced_calls"])) or "-",
    }


def _spread(milliseconds: dict[str, float] | None) -> str:
    if not milliseconds:
        return "-"
    return f"{milliseconds['median']:,.0f} / {milliseconds['p95']:,.0f}"


def _cost(figures: dict[str, Any]) -> str:
    return str(Cost(figures["cost_usd"], figures["unpriced_calls"]))
