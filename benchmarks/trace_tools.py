"""What `onetree check` costs as a file grows, and what finding a trace costs as the store grows."""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1 import trace_pb2

from benchmarks.one_command import measure
from onetree.analysis.formats.otlp_json import json_lines
from onetree.export.otlp import fill_message
from onetree.export.store import Store, Waiting
from onetree.tracing.span import Span

SIZES = 25_000, 50_000, 100_000, 200_000
STORED = 100, 100_000
_RESOURCE = {"service.name": "agent"}


def question(rng: random.Random) -> Iterator[Span]:
    """1,000 spans in the mix of a stock trace: 2% model calls with 2 kB of messages, and the rest noise."""
    trace_id, start = rng.randbytes(16).hex(), 1_700_000_000 * 10**9 + rng.randrange(10**14)
    root = rng.randbytes(8).hex()
    yield Span(trace_id, root, None, "invoke_agent agent", start, start + 10**9, resource=_RESOURCE)
    for number in range(1, 1000):
        attributes = {"session.id": trace_id[:12], "user.id": "someone", "request.id": rng.randbytes(8).hex()}
        name, scope = "a2a.server.events.event_queue.EventQueue.dequeue_event", "a2a-python-sdk"
        if number % 50 == 0:
            name, scope = "chat", "strands.telemetry.tracer"
            attributes["gen_ai.input.messages"] = " ".join(rng.randbytes(3).hex() for _ in range(300))
            attributes["gen_ai.usage.input_tokens"] = 100
        moment = start + number * 10**6
        yield Span(
            trace_id,
            rng.randbytes(8).hex(),
            root,
            name,
            moment,
            moment + 10**5,
            "internal",
            scope,
            _RESOURCE,
            attributes,
        )


def write_files(folder: Path) -> None:
    rng = random.Random(0)
    questions = ["".join(json_lines(question(rng))) for _ in range(max(SIZES) // 1000)]
    for size in SIZES:
        (folder / f"{size}.jsonl").write_text("".join(questions[: size // 1000]))
    lines = "".join(questions[:100]).splitlines()
    groups = [group for line in lines for group in json.loads(line)["resourceSpans"]]
    (folder / "100000.json").write_text(json.dumps({"resourceSpans": groups}))


def check(path: Path, spans: int) -> str:
    """One row: the whole command, from the start of the interpreter."""
    run = measure(sys.executable, "-m", "onetree", "check", "--json", path)
    report = json.loads(run.output)
    assert (report["spans"], report["tokens"]) == (spans, spans // 1000 * 1900), report
    form = "lines" if path.suffix == ".jsonl" else "one document"
    return (
        f"| {spans:,}, OTLP/JSON {form} | {path.stat().st_size / 1e6:.0f} | {run.seconds:.1f} "
        f"| {run.cpu_seconds:.1f} | {run.peak_mb:.0f} |"
    )


def lookups(home: Path, traces: int) -> str:
    """One row: opening the store, finding a trace of five spans, and reading it."""
    rng = random.Random(0)
    data = fill_message(trace_pb2.Span(), next(question(rng))).SerializeToString()
    ids = [rng.randbytes(16).hex() for _ in range(traces)]
    with closing(Store(home)) as store:
        store.add([Waiting(trace_id, data) for trace_id in ids for _ in range(5)])

    def read(find: Callable[[Store], list[str]]) -> None:
        with closing(Store(home)) as store:
            (found,) = find(store)
            assert len(store.trace(found)) == 5 * len(data)

    ways = (
        lambda store: store.starting_with(rng.choice(ids), 4),
        lambda store: store.starting_with(rng.choice(ids)[:12], 4),
        lambda store: store.latest(1),
    )
    medians = (sorted(timeit.repeat(partial(read, way), number=1, repeat=201))[100] for way in ways)
    return f"| {traces:,} | {' | '.join(f'{seconds * 1000:.2f}' for seconds in medians)} |"


def searches(home: Path, traces: int) -> Iterator[str]:
    """Rows for `onetree list`, each for the whole command. The first run also makes the summaries."""
    rng = random.Random(0)
    words = [rng.randbytes(3).hex() for _ in range(5000)]

    def stored(number: int) -> Iterator[Waiting]:
        trace_id, start = rng.randbytes(16).hex(), 1_700_000_000 * 10**9 + number * 10**9
        said = {
            "input.value": " ".join(rng.choices(words, k=12)),
            "output.value": " ".join(rng.choices(words, k=150)) + " Needle" * (number == 0),
        }
        used = {"gen_ai.request.model": "gpt-4o-mini", "gen_ai.usage.input_tokens": 100}
        root = Span(trace_id, "0a" * 8, None, "invoke_agent agent", start, start + 10**9, attributes=said)
        for span in (root, Span(trace_id, "0b" * 8, root.id, "chat", start, start + 10**8, attributes=used)):
            request = ExportTraceServiceRequest(
                resource_spans=[{"scope_spans": [{"spans": [fill_message(trace_pb2.Span(), span)]}]}]
            )
            yield Waiting(trace_id, request.SerializeToString())

    with closing(Store(home)) as store:
        store.add([row for number in range(traces) for row in stored(number)])
    cases = ("", 20), ("", 20), ("--search needle", 1), ("--state error", 0), ("--agent other --since 7d", 0)
    for run, (options, expected) in enumerate(cases):
        started = time.perf_counter()
        command = [sys.executable, "-m", "onetree", "list", "--json", *options.split()]
        found = json.loads(subprocess.check_output(command, env=os.environ | {"ONETREE_HOME": str(home)}))
        assert len(found) == expected, found
        name = (options or "no filter") if run else "the first run"
        yield f"| {name} | {time.perf_counter() - started:.2f} |"


def main(folder: Path) -> None:
    write_files(folder)
    print("| `onetree check`: spans | file, MB | seconds | CPU seconds | peak memory, MB |")
    print("|---|--:|--:|--:|--:|")
    for size in SIZES:
        print(check(folder / f"{size}.jsonl", size))
    print(check(folder / "100000.json", 100_000))
    print("\n| traces stored | by id, ms | by prefix, ms | the latest, ms |\n|--:|--:|--:|--:|")
    for traces in STORED:
        print(lookups(folder / f"home-{traces}", traces))
    print(f"\n| `onetree list` among {max(STORED):,} traces | seconds |\n|---|--:|")
    print(*searches(folder / "searched", max(STORED)), sep="\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
