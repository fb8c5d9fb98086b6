"""What `onetree list` prints."""

from collections.abc import Sequence
from typing import Any

from rich.table import Table
from rich.text import Text

from onetree.analysis.cost import Cost
from onetree.analysis.index import Summary
from onetree.analysis.summary import local_time
from onetree.analysis.text import duration, label
from onetree.analysis.views.tables import plain_table

_STATE_STYLES = {"ok": "green", "error": "bold red", "incomplete": "red"}


def table(traces: Sequence[Summary], width: int) -> Table:
    rows = [_cells(trace, width) for trace in traces]
    # A column of costs is only in the way if no model has a price.
    headers = [name for name in rows[0] if name != "cost" or any(row["cost"] for row in rows)]
    others = sum(max(len(h), *(row[h].cell_len for row in rows)) for h in headers if h != "question")
    drawn = plain_table(*headers, right=("duration", "tokens", "cost"))
    question = drawn.columns[headers.index("question")]
    question.no_wrap = False
    question.overflow = "fold"
    question.max_width = max(width - others - 2 * len(headers), 8)
    for row in rows:
        drawn.add_row(*map(row.get, headers))
    return drawn


def as_json(trace: Summary) -> dict[str, Any]:
    return {
        "trace_id": trace.trace_id,
        "session_id": trace.session or None,
        "user_id": trace.user or None,
        "state": trace.state,
        "started": local_time(trace.start).isoformat(),
        "duration_ms": round(trace.seconds * 1000, 1),
        "question": label(trace.question, 2000),
        "agents": trace.agents.splitlines(),
        "releases": trace.releases.splitlines(),
        "environments": trace.environments.splitlines(),
        "tokens": trace.tokens,
        "incomplete_calls": trace.incomplete_calls,
        **Cost(trace.dollars, trace.unpriced_calls).as_json(),
        "raw": bool(trace.raw),
    }


def _cells(trace: Summary, width: int) -> dict[str, Text]:
    asked = label(trace.question or trace.name, width // 2)
    return {
        "trace": Text(trace.trace_id if width >= 160 else trace.trace_id[:8]),
        "started": Text(f"{local_time(trace.start):%m-%d %H:%M}", "dim"),
        "question": Text.assemble(("raw " if trace.raw else "", "yellow"), asked),
        "session": Text(label(trace.session, 12 if width < 100 else 40)),
        "duration": Text(duration(trace.seconds)),
        "tokens": Text(f"{trace.tokens:,}{'+' if trace.incomplete_calls else ''}"),
        "cost": Text(str(Cost(trace.dollars, trace.unpriced_calls))),
        "state": Text(trace.state, _STATE_STYLES.get(trace.state, "yellow")),
    }
