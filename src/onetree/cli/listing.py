"""`onetree list` and `show --follow`: read filters as people type them, and print the traces that match."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import date, datetime, timedelta

from rich.console import Console
from rich.progress import Progress
from rich.text import Text

from onetree.analysis.arrivals import Arrivals
from onetree.analysis.index import Summary, TraceIndex, Wanted
from onetree.analysis.sources import opened_store
from onetree.analysis.summary import first_question, local_time
from onetree.analysis.text import json_text, label
from onetree.analysis.views import terminal, trace_list
from onetree.cli import printing
from onetree.cli.logs import complain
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
_POLL_SECONDS = 0.25


def read_filters(
    since: str | None = None, slower_than: str | None = None, text: str | None = None, **exact: str | None
) -> Wanted:
    return Wanted(
        since=None if since is None else moment(since),
        slower_than=None if slower_than is None else length(slower_than),
        text=text,
        **{name: str(value).strip() for name, value in exact.items() if value is not None},
    )


def follow(wanted: Wanted, *, everything: bool, ids: bool) -> None:
    """The store is opened for each look, because it may not exist yet, and may be deleted."""
    with opened_store() as store:
        arrivals = Arrivals(store)
    complain("Waiting for traces. Ctrl-C stops.")
    with suppress(KeyboardInterrupt):
        while True:
            time.sleep(_POLL_SECONDS)
            with opened_store() as store:
                trees = arrivals.completed(store, time.monotonic())
            for tree in filter(wanted.matches, trees):
                question = label(first_question(tree.downwards), 200)
                heading = f"{local_time(tree.spans[0].start):%H:%M:%S}  {tree.spans[0].trace_id}  {question}"
                drawn = terminal.waterfall(tree, printing.width(), everything=everything, ids=ids)
                printing.show([Text(heading, "bold"), *drawn, Text()])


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
    if seconds is not None:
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
    if seconds is None:
        raise UsageProblem(f"{option} does not understand {text!r}. Give such as 500ms, 2s or 1.5m.")
    return seconds


def _seconds(text: str, default_unit: str = "") -> float | None:
    found = _LENGTH.fullmatch(text)
    if not found:
        return None
    unit = _UNITS.get(found[2] or default_unit)
    return unit and float(found[1]) * unit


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
