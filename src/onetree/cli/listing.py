"""`onetree list` and `show --follow`: print the stored traces that pass the filters."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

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
from onetree.cli.times import length, moment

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
