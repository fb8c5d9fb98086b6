"""What `onetree collect` and `onetree clean` cost, on the raw trace of the demo's question.

`python -m benchmarks.collect --rate-only` measures just the rate on stock SDKs' batches, in about a minute.
"""

import math
import os
import random
import sqlite3
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import psutil
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1 import trace_pb2

from benchmarks.one_command import measure
from benchmarks.sink import Sink
from onetree import default_rules
from onetree.analysis import cleaning
from onetree.analysis.formats.otlp_json import json_lines
from onetree.analysis.tree import Tree
from onetree.export.otlp import fill_message, fill_origin, from_otlp, to_otlp
from onetree.tracing import keys
from onetree.tracing.span import Span
from tests.harness.processes import ONETREE, World, free_port, http
from tests.harness.releases import LATEST, unpacked
from tests.harness.waiting import eventually

QUESTIONS, OPEN_TRACES, BATCH = 400, 10_000, 512
TARGET, LIMIT_MB = 1.5, 300

Encode = Callable[[list[Span]], bytes]


def record(world: World) -> list[Span]:
    """One raw question, in the order in which its spans ended."""
    children = world.children("strands", "langchain")
    trace_id = world.ask("How do I create a custom tool in Strands?", "--raw")["trace_id"]
    for child in children:
        child.terminate()
        child.wait(30)
    return sorted(world.stored(trace_id), key=lambda span: span.end)


def unmarked(span: Span) -> Span:
    """With the mark of a raw trace, a span would not be cleaned."""
    return replace(span, attributes={key: value for key, value in span.attributes.items() if key != keys.RAW})


def origin_of(span):
    origin = trace_pb2.ResourceSpans()
    fill_origin(origin, span)
    return origin


def batched(spans: list[Span]) -> bytes:
    """As stock SDKs send spans: the resource once, and each scope once."""
    request, scopes = ExportTraceServiceRequest(), {}
    group = request.resource_spans.add(resource=origin_of(spans[0]).resource)
    for span in spans:
        if span.scope not in scopes:
            scopes[span.scope] = group.scope_spans.add(scope=origin_of(span).scope_spans[0].scope)
        fill_message(scopes[span.scope].spans.add(), span)
    return request.SerializeToString()


def one_by_one(spans: list[Span]) -> bytes:
    """As the demo's own processes send spans: each with its resource."""
    return b"".join(to_otlp([span]) for span in spans)


def requests(spans: list[Span], questions: int, encode: Encode = batched) -> Iterator[bytes]:
    """The traffic of so many questions, each with its own trace id and session. Processes flush after ten."""
    trace_id, session, rng = spans[0].trace_id[:-2], spans[0].session[:-1], random.Random(0)
    ten = [
        replace(
            span, trace_id=f"{trace_id}0{n}", attributes=span.attributes | {keys.SESSION: f"{session}{n}"}
        )
        for n in range(10)
        for span in spans
    ]
    encoded = []
    for service in dict.fromkeys(span.service for span in spans):
        own = [span for span in ten if span.service == service]
        encoded += [encode(own[first : first + BATCH]) for first in range(0, len(own), BATCH)]
    for _ in range(questions // 10):
        new_id, new_session = rng.randbytes(15), rng.randbytes(32).hex()[: len(session)].encode()
        for request in encoded:
            yield request.replace(bytes.fromhex(trace_id), new_id).replace(session.encode(), new_session)


class Measured:
    """A collector in a process of its own, which sends to a sink."""

    def __init__(self, world: World, sink: Sink, name: str, **env: str) -> None:
        self.home, port = world.folder / name, free_port()
        settings = {"ONETREE_HOME": self.home, "ONETREE_STORE_MAX_MB": 5000, **sink.env, **env}
        self.server = world.start(*ONETREE, "collect", "--port", port, "--wait", 3600, port=port, **settings)
        self._sink = sink
        self._process = psutil.Process(self.server.ready().pid)
        self._at_start = sum(self._process.cpu_times()[:2])

    def post(self, data: bytes) -> None:
        headers = {"content-type": "application/x-protobuf"}
        http.post(f"{self.server.url}/v1/traces", content=data, headers=headers).raise_for_status()

    def finish(self, spans: int) -> tuple[float, float]:
        """Its CPU seconds and its peak memory in MB, once it has sent so many spans."""
        query = "SELECT (SELECT max(id) FROM spans), EXISTS (SELECT 1 FROM unsent)"
        # A `Store` would migrate the release's file.
        with closing(sqlite3.connect(self.home / "traces.db")) as db:
            eventually(lambda: time.sleep(0.2) or db.execute(query).fetchone() == (spans, 0), seconds=900)
        seconds = sum(self._process.cpu_times()[:2]) - self._at_start
        status = Path(f"/proc/{self.server.pid}/status").read_text()
        self.server.terminate()
        self._sink.requests.clear()
        return seconds, int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def against_release(world: World, sink: Sink, raw: list[Span], *, every_kind: bool) -> float:
    """Both collectors get each request in turn, so that they see the machine at the same speed."""
    stock = list(map(unmarked, raw))
    kinds = [
        ("cleaned, as stock SDKs batch it", stock, len(kept(stock)), batched, QUESTIONS),
        ("cleaned, with the resource on each span", stock, len(kept(stock)), one_by_one, QUESTIONS // 2),
        ("marked as raw, so all is stored and sent", raw, len(raw), one_by_one, QUESTIONS // 8),
    ]
    released = {"PYTHONPATH": str(unpacked(LATEST, world.folder / "release") / "src")}
    print(f"| `onetree collect` | spans | a second | at {LATEST} | ratio | peak memory, MB |")
    print("|---|--:|--:|--:|--:|--:|")
    ratios = []
    for label, spans, leaving, encode, questions in kinds if every_kind else kinds[:1]:
        new = Measured(world, sink, f"new-{len(ratios)}")
        old = Measured(world, sink, f"old-{len(ratios)}", **released)
        for request in requests(spans, questions, encode):
            new.post(request)
            old.post(request)
        with ThreadPoolExecutor() as pool:
            finished = pool.map(Measured.finish, (new, old), [leaving * questions] * 2)
            (seconds, memory), (old_seconds, _) = finished
        count = len(spans) * questions
        ratios.append(old_seconds / seconds)
        rates = f"{count / seconds:,.0f} | {count / old_seconds:,.0f} | {ratios[-1]:.2f}"
        print(f"| {label} | {count:,} | {rates} | {memory:.0f} |", flush=True)
    print(f"\nOn stock SDKs' batches the target is {TARGET} times the rate of {LATEST}, and the floor is 1.")
    return ratios[0]


def open_traces(collector: Measured, spans: list[Span]) -> float:
    """Every trace gets its spans but the root. When all are open, the roots follow."""
    (root,) = Tree(spans).roots
    for part in ([span for span in spans if span is not root], [root]):
        for request in requests(part, OPEN_TRACES):
            collector.post(request)
    return collector.finish(len(kept(spans)) * OPEN_TRACES)[1]


def kept(spans: list[Span]) -> list[Span]:
    return list(cleaning.Plan(Tree(spans), default_rules()).kept)


def clean_file(folder: Path, spans: list[Span]) -> str:
    path, questions = folder / "raw.jsonl", 10 * math.ceil(10_000 / len(spans))
    with path.open("w", encoding="utf-8") as file:
        for request in requests(spans, questions):
            file.writelines(json_lines(from_otlp(request)))
    run = measure(*ONETREE, "clean", path, "--output", os.devnull)
    assert run.status == 0
    size = path.stat().st_size / 1e6
    return f"| {len(spans) * questions:,} | {size:.0f} | {run.cpu_seconds:.1f} | {run.peak_mb:.0f} |"


def main(world: World, sink: Sink, *, rate_only: bool) -> None:
    raw = record(world)
    ratio = against_release(world, sink, raw, every_kind=not rate_only)
    if not rate_only:
        stock = list(map(unmarked, raw))
        tree = Tree(stock)
        few = [span for span in stock if tree.children(span) or span.role]
        memory = open_traces(Measured(world, sink, "open"), few)
        print(f"With {OPEN_TRACES:,} traces of {len(few)} spans open, its peak memory is {memory:.0f} MB.")
        print("\n| `onetree clean`: spans | file, MB | CPU seconds | peak memory, MB |\n|--:|--:|--:|--:|")
        print(clean_file(world.folder, stock))
        if memory > LIMIT_MB:
            raise SystemExit(f"The collector took {memory:.0f} MB, which is over {LIMIT_MB} MB.")
    if ratio < 1:
        raise SystemExit(f"The collector is slower than that of {LATEST}.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, Sink() as sink, World(Path(folder)) as world:
        main(world, sink, rate_only="--rate-only" in sys.argv)
