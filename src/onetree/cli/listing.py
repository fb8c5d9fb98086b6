"""`onetree list`: reads its filters as people type them, and prints the stored traces that match."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, datetime, timedelta

from rich.console import Console
from rich.progress import Progress

from onetree.analysis.index import Summary, TraceIndex, Wanted
from onetree.analysis.sources import opened_store
from onetree.analysis.text import json_text
from onetree.analysis.views import trace_list
from onetree.cli import printing
from onetree.errors import UsageProblem

_LENGTH = re.compile(r"(\d{1,12}(?:\.\d*)?|\.\d+) ?([a-z]*)")
_UNITS = {
    name: seconds
    for seconds, names in {
        0.001: "ms",
        1: "s sec second seconds",
        60: "m min minute minutes",
        3600: "h hour hours",
        86400: "d day days",
        604800: "w week weeks",
    }.items()
    for name in names.split()
}
_WORTH_A_BAR = 1000


def list_traces(wanted: Wanted, limit: int, as_json: bool) -> None:
    with opened_store() as store:
        if store.path is None:
            return _print([], Wanted(), as_json)
        index = TraceIndex(store)
        found: list[Summary] = []
        with _progress(index) as bar:
            for step in index.find(wanted, limit):
                if isinstance(step, Summary):
                    found.append(step)
                else:
                    bar.advance(bar.task_ids[0], step)
        _print(sorted(found, key=lambda trace: -trace.start), wanted, as_json)
        # The rest is done now, so that the next search is quick whatever it is for.
        with _progress(index) as bar:
            while done := index.summarise():
                bar.advance(bar.task_ids[0], done)


def moment(text: str) -> int:
    """Nanoseconds since 1970, from such as "2h", "yesterday" or "2026-01-31 09:00", in local time."""
    said = " ".join(text.lower().split()).removesuffix(" ago")
    seconds = _seconds(said)
    if (seconds) is not None:
        return max(time.time_ns() - int(seconds * 1e9), 0)
    if said in ("today", "yesterday"):
        said = str(date.today() - timedelta(days=said == "yesterday"))
    try:
        return min(max(int(datetime.fromisoformat(said.upper()).timestamp() * 1e9), 0), 2**63 - 1)
    except (ValueError, OverflowError, OSError):
        raise UsageProblem(
            f"--since does not understand {text!r}. Give such as 30m, 2h, 7d, today or 2026-01-31T09:00."
        ) from None


def length(text: str, option: str = "--slower-than") -> float:
    """Seconds, from such as "500ms", "2s", "2" or "1.5m"."""
    seconds = _seconds(text.strip().lower(), default_unit="s")
    if (seconds) is None:
        raise UsageProblem(f"{option} does not understand {text!r}. Give such as 500ms, 2s or 1.5m.")
    return seconds


def _seconds(text: str, default_unit: str = "") -> float | None:
    found = _LENGTH.fullmatch(text)
    if (found) and (unit := _UNITS.get(found[2] or default_unit)):
        return float(found[1]) * unit
    return None


def _print(traces: list[Summary], wanted: Wanted, as_json: bool) -> None:
    if as_json:
        print(json_text([trace_list.as_json(trace) for trace in traces], 2), flush=True)
    elif traces:
        printing.show([trace_list.table(traces, printing.width())])
    elif wanted == Wanted():
        print("No traces are stored yet. Run `onetree demo`.")
    else:
        print("No stored trace matches.")


@contextmanager
def _progress(index: TraceIndex) -> Iterator[Progress]:
    console = Console(stderr=True)
    total = index.pending()
    is_shown = console.is_terminal and total >= _WORTH_A_BAR
    with Progress(console=console, transient=True, disable=not is_shown) as bar:
        bar.add_task(f"Indexing {total:,} new traces, once", total=total)
        yield bar
