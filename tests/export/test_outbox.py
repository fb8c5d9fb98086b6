"""The outbox keeps to its limits, and outlasts a slow backend and a deleted store."""

import shutil
import sqlite3
import stat
import threading
import time
from contextlib import closing
from dataclasses import replace

import pytest
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.sampling import TraceIdRatioBased

from onetree.export import endpoint, sender_thread
from onetree.export.destinations import Destination, destinations
from onetree.export.langfuse_mapping import for_langfuse
from onetree.export.outbox import Outbox
from onetree.export.spool import Spool
from onetree.export.store import Store, Waiting
from onetree.testing import from_otlp, to_otlp
from onetree.tracing import keys
from onetree.tracing.keys import LANGFUSE_PROJECT
from onetree.tracing.sdk_spans import finished_record
from onetree.tracing.settings import read_tracing_settings
from tests.harness.collector import Collector
from tests.harness.doubles import Double
from tests.harness.traces import node, trace
from tests.harness.waiting import eventually

LANGFUSE_PATH = "/api/public/otel/v1/traces"


class Backend(Collector):
    """Answers `status`, after `delay` seconds. Like a real one, it keeps spans even if the sender has left."""

    status, delay = 200, 0

    def __init__(self):
        self.names = []
        super().__init__()

    def answer(self, request):
        if (status := self.status) == 200:
            self.names += [span.name for span in from_otlp(request.body)]
        time.sleep(self.delay)
        request.reply(status)


class Unfiltered(SpanProcessor):
    """Gives an outbox each span whole, since the policy would cut the large ones."""

    def __init__(self, outbox):
        self.outbox = outbox

    def on_end(self, span):
        self.outbox.on_record(replace(finished_record(span), resource=dict(span.resource.attributes)))


@pytest.fixture
def backend():
    with Backend() as backend:
        yield backend


@pytest.fixture
def start():
    """Starts an outbox, and returns it with a tracer that feeds it."""
    started = []

    def start(home, *backends, max_age=1e6):
        targets = [Destination(f"{backend.url}/v1/traces") for backend in backends]
        started.append(outbox := Outbox(home, targets, max_bytes=1e9, max_age=max_age, interval=0.1))
        provider = TracerProvider(shutdown_on_exit=False)
        provider.add_span_processor(Unfiltered(outbox))
        return outbox, provider.get_tracer("app")

    yield start
    for outbox in started:
        outbox.shutdown()


def stored(home):
    with closing(Store(home)) as store:
        return [span.name for trace in store.latest()[::-1] for span in from_otlp(store.trace(trace))]


def test_langfuse_sample_rate_thins_by_trace_id_and_only_what_goes_to_langfuse(
    tmp_path, monkeypatch, langfuse
):
    with Collector() as collector:
        for name, value in (langfuse.env | collector.env | {"LANGFUSE_SAMPLE_RATE": "0.25"}).items():
            monkeypatch.setenv(name, value)
        targets = destinations(read_tracing_settings())
        outbox = Outbox(tmp_path, targets, max_bytes=1e9, max_age=1e6)
        provider = TracerProvider(
            resource=Resource({LANGFUSE_PROJECT: targets[0].id}), shutdown_on_exit=False
        )
        provider.add_span_processor(Unfiltered(outbox))
        tracer = provider.get_tracer("app")
        for _ in range(80):
            with tracer.start_as_current_span("root"):
                tracer.start_span("inside").end()
        assert outbox.deliver(30)
        outbox.shutdown()
        everything = collector.spans(160)
    sampler = TraceIdRatioBased(0.25)
    chosen = {
        s.id for s in everything if sampler.should_sample(None, int(s.trace_id, 16), "").decision.is_sampled()
    }
    assert {span.id for span in langfuse.spans} == chosen
    assert {span.id for span in everything if LANGFUSE_PROJECT in span.resource} == chosen
    assert 0 < len(chosen) < len(stored(tmp_path)) == 160


@pytest.mark.parametrize("has_store", [False, True])
@pytest.mark.parametrize("is_raw", [False, True])
@pytest.mark.parametrize("paths", [[LANGFUSE_PATH], [LANGFUSE_PATH, "/v1/traces"]])
def test_only_langfuse_gets_mapped_spans_however_they_have_waited(tmp_path, has_store, is_raw, paths):
    spans = trace(node("execute_tool look", attributes={keys.TOOL: "look", keys.INPUT: "where?"}))
    spans += trace(node("invoke_agent shop", attributes={keys.TOOL_DEFINITIONS: "[]"}))
    if is_raw:
        for span in spans:
            span.attributes[keys.RAW] = True
    plain = to_otlp(spans)
    expected = {LANGFUSE_PATH: for_langfuse(plain), "/v1/traces": plain}
    with Double() as backend:
        targets = [Destination(backend.url + path) for path in paths]
        outbox = Outbox(tmp_path if has_store else None, targets, max_bytes=1e9, max_age=1e6)
        for span in spans:
            outbox.on_record(span)
        assert outbox.deliver(30)
        outbox.shutdown()
    for path in paths:
        sent = b"".join(request.body for request in backend.requests if request.path == path)
        assert to_otlp(from_otlp(sent)) == expected[path]
    assert to_otlp(spans) == plain != expected[LANGFUSE_PATH]


def test_with_no_disk_the_program_stores_spans_only_if_the_writer_is_behind(start, backend, monkeypatch):
    monkeypatch.setattr("onetree.export.outbox._WRITE_EVERY", 60)
    outbox, tracer = start(None, backend)
    outbox.pause_sending()
    for _ in range(200):
        tracer.start_span("root").end()
    assert outbox._spool.count_only_in_memory() == 0
    tracer.start_span("root").end()
    assert outbox._spool.count_only_in_memory() == 201


def test_a_locked_store_costs_the_program_50_ms_and_then_nothing(start, tmp_path):
    waits = []
    for attempt in range(3):  # The quickest attempt counts, because a busy machine only adds time.
        _, tracer = start(home := tmp_path / str(attempt))
        with closing(sqlite3.connect(home / "traces.db")) as other:
            other.execute("BEGIN IMMEDIATE")
            times = [time.monotonic()]
            for name in ("first", "second"):
                tracer.start_span(name).end()
                times.append(time.monotonic())
        waits.append((times[1] - times[0], times[2] - times[1]))
    first, second = map(min, zip(*waits, strict=True))
    assert 0.04 < first < 0.065
    assert second < 0.01
    eventually(lambda: stored(home) == ["first", "second"])


def test_a_span_of_an_unfinished_task_is_stored_within_250_ms(start, tmp_path):
    _, tracer = start(tmp_path)
    waits = []
    with tracer.start_as_current_span("unfinished"):
        while len(waits) < 2 or min(waits[1:]) > 0.3:
            assert len(waits) < 10, waits
            began = time.monotonic()  # From the second time on, the writer has just written.
            tracer.start_span("step").end()
            eventually(lambda: len(stored(tmp_path)) > len(waits))
            waits.append(time.monotonic() - began)


def test_up_to_64_mb_wait_in_memory_and_the_oldest_beyond_that_are_reported(start, backend, caplog):
    backend.status = 503
    outbox, tracer = start(None, backend)
    for number in range(70):
        tracer.start_span(str(number), attributes={"text": "x" * 2**20}).end()
    losses = []
    eventually(lambda: losses.append(outbox.take_losses()) or sum(losses) >= 7)
    refused = len(backend.requests)
    eventually(lambda: len(backend.requests) > refused + 1)  # No batch from before the drop is under way now.
    backend.status = 200
    assert outbox.deliver(60)
    outbox.shutdown()
    assert backend.names == [str(number) for number in range(7, 70)]  # Each is a little over 1 MB.

    def told():
        return sum(each.args[1] for each in caplog.records if "in memory up to 64 MB" in each.getMessage())

    eventually(lambda: told() >= 7)  # The writer thread may be in the middle of telling it.
    assert told() == 7


def test_the_pause_between_tries_doubles_from_1_s_to_10_s():
    pause = 0
    assert [pause := sender_thread.next_backoff(pause, 1) for _ in range(6)] == [1, 2, 4, 8, 10, 10]


def test_a_trace_past_its_retention_goes_whole_and_its_unsent_spans_are_reported(
    start, backend, tmp_path, caplog
):
    backend.status = 503
    outbox, tracer = start(tmp_path, backend)
    with tracer.start_as_current_span("old"):
        tracer.start_span("old step").end()
    outbox.shutdown()
    start(tmp_path, backend, max_age=0.001)
    eventually(lambda: "dropped 2 unsent spans" in caplog.text)
    assert stored(tmp_path) == []


def test_short_runs_wait_for_a_backend_that_takes_1_5_s(start, backend, tmp_path):
    backend.delay = 1.5
    outbox, tracer = start(tmp_path, backend)
    tracer.start_span("run").end()
    outbox.shutdown()
    with closing(Store(tmp_path)) as store:
        assert (backend.names, store.count_unsent()) == (["run"], 0)


def test_short_runs_do_not_repeat_the_backlog_to_a_backend_too_slow_to_wait_for(
    start, backend, tmp_path, monkeypatch, caplog
):
    for module, name in [(endpoint, "_CONNECT_TIMEOUT_AT_EXIT"), (sender_thread, "_EXIT_TIMEOUT")]:
        monkeypatch.setattr(module, name, 0.1)
    monkeypatch.setattr(endpoint, "_ANSWER_TIMEOUT_AT_EXIT", 0.1)
    exited = threading.Semaphore(0)

    def never_answer(request):
        backend.names += [span.name for span in from_otlp(request.body)]
        exited.acquire(timeout=30)

    backend.answer = never_answer
    for run in range(3):
        others = set(threading.enumerate())
        outbox, tracer = start(tmp_path, backend)
        (sending,) = (each for each in set(threading.enumerate()) - others if each.name == "onetree-sender")
        tracer.start_span(f"run {run}").end()
        outbox.deliver(0.2)
        eventually(lambda run=run: len(backend.requests) > run)
        outbox.shutdown()
        exited.release()
        sending.join()
    assert (backend.names, caplog.text.count("run `onetree flush`")) == (["run 0"], 3)
    del backend.answer
    assert start(tmp_path, backend)[0].deliver(30)
    assert backend.names == ["run 0", "run 0", "run 1", "run 2"]


@pytest.mark.parametrize("deleted", ["traces.db", "traces.db*", "the folder"])
def test_a_deleted_store_is_made_anew_with_its_unsent_spans(start, backend, tmp_path, caplog, deleted):
    backend.status, home = 503, tmp_path / "home"
    (one, tracer), (two, other_tracer) = start(home, backend), start(home, backend)
    tracer.start_span("before").end()
    if deleted == "the folder":
        shutil.rmtree(home)
    for path in home.glob(deleted):
        path.unlink()
    other_tracer.start_span("unnoticed").end()
    eventually(lambda: caplog.text.count("was deleted") == 2)
    tracer.start_span("after").end()
    backend.status = 200
    assert one.deliver(30)
    assert two.deliver(30)
    assert sorted(backend.names) == sorted(stored(home)) == ["after", "before", "unnoticed"]
    assert (one.take_losses(), two.take_losses(), stat.S_IMODE(home.stat().st_mode)) == (0, 0, 0o700)


def test_a_deleted_folder_is_private_even_if_the_sender_is_the_first_to_need_it(tmp_path):
    home = tmp_path / "home"
    spool = Spool(home, max_bytes=1e9, max_age=1e6, is_exported=True)
    shutil.rmtree(home)
    with closing(spool.disk), spool.disk.sending_lock("backend", 1):
        assert stat.S_IMODE(home.stat().st_mode) == 0o700


def test_unsent_spans_that_cannot_be_saved_from_a_deleted_store_are_reported(tmp_path, caplog):
    spool = Spool(tmp_path, max_bytes=1e9, max_age=1e6, is_exported=True)
    spool.add([Waiting("trace", b"span", ["backend"])])
    spool.disk.close()  # A fork does this.
    (tmp_path / "traces.db").unlink()
    spool.replace_if_deleted()
    assert "Any unsent spans in the deleted trace store are lost" in caplog.text
    assert (spool.losses, spool.disk.count_unsent()) == (1, 0)


def test_the_log_does_not_claim_an_export_that_is_not_set_up(start, tmp_path, caplog):
    (tmp_path / "file").touch()
    outbox, tracer = start(tmp_path / "file" / "home")
    tracer.start_span("span").end()
    assert caplog.messages[0].endswith("Spans that it cannot take are lost, as no export is set up.")
    assert outbox.take_losses() == 1
