"""`flush()`, `shutdown()` and a second `setup()`, as a function that is frozen between calls uses them."""

import json

from tests.harness.collector import Collector
from tests.harness.doubles import Double
from tests.harness.processes import free_port

START = """
import json, os, threading, time, onetree
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
tracer = trace.get_tracer("app")
def note(name):
    tracer.start_span(name).end()

class Printing(SpanExporter):
    def export(self, spans):
        print(*(span.name for span in spans), sep="\\n", flush=True)
    def shutdown(self):
        print("shut down", flush=True)

def provider_with(exporter):
    trace.set_tracer_provider(provider := TracerProvider())
    provider.add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=600_000))
    return provider
"""


def test_flush_says_whether_everything_was_delivered(world):
    program = """
print(onetree.flush())
onetree.setup("app")
for name, timeout in (("taken", 30), ("rejected", 30), ("taken", 30), ("delayed", 0.2), ("taken", 30)):
    note(name)
    print(onetree.flush(timeout=timeout), flush=True)
os.kill(os.getpid(), 9)
"""
    taken = []

    def answer(request):
        if b"delayed" in request.body and b"taken" not in request.body:
            return request.reply(503)
        taken.append(request.body)
        request.reply(200, {"partialSuccess": {"rejectedSpans": int(b"rejected" in request.body)}})

    with Collector(answer) as collector:
        done = world.python(START + program, **collector.env)
    assert done.stdout.split() == ["True", "True", "False", "True", "False", "True"]
    assert [b"".join(taken).count(name) for name in (b"taken", b"rejected", b"delayed")] == [3, 1, 1]


def test_flush_keeps_to_its_timeout_when_the_programs_exporter_hangs(world):
    program = """
class Hanging(Printing):
    def export(self, spans):
        released.wait()
released = threading.Event()
provider_with(Hanging())
onetree.setup("app")
note("span")
print(onetree.flush(0.1))
released.set()
print(onetree.flush(30))
"""
    assert world.python(START + program).stdout == "False\nTrue\nshut down\n"


def test_setup_works_again_after_shutdown_with_its_new_arguments(world):
    program = """
import httpx
provider_with(Printing())
peer = os.environ["PEER"]
for service, peers in (("first", [peer]), ("second", [])):
    os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"] = os.environ[service]
    rules = onetree.Rules(onetree.drop("noise", name=f"noise for {service}"), *onetree.default_rules())
    onetree.setup(service, peers=peers, rules=rules)
    onetree.setup("ignored")
    with onetree.session("chat"):
        note("noise for first"), note("noise for second")
        httpx.post(peer, json=dict(jsonrpc="2.0", id=1, method="tasks/get", params=dict(id="1")))
    onetree.shutdown()
    onetree.shutdown()
"""
    with Collector() as first, Collector() as second, Double() as peer:
        done = world.python(START + program, first=first.url, second=second.url, PEER=peer.url)
    names = [[span.name for span in collector.spans()] for collector in (first, second)]
    assert names == [
        ["[first] noise for second", "[first] GetTask"],
        ["[second] noise for first", "[second] GetTask"],
    ]
    assert (done.stdout.splitlines(), done.stderr) == ([*names[0], *names[1], "shut down"], "")
    assert ["session.id" in request.headers.get("baggage", "") for request in peer.requests] == [True, False]


def test_the_shutdown_of_a_provider_made_after_setup_flushes_its_exporters(world):
    program = """
onetree.setup("app")
late = provider_with(Printing())
note("before")
late.shutdown()
late.shutdown()
print("returned", flush=True)
note("after")
onetree.flush(30)
trace.get_tracer_provider().shutdown()
onetree.setup("again")
note("at last")
"""
    with Collector() as collector:
        done = world.python(START + program, **collector.env)
    assert (done.stdout, done.stderr) == ("[app] before\nshut down\nreturned\n", "")
    assert [span.name for span in collector.spans()] == ["[app] before", "[app] after", "[again] at last"]


def test_with_a_dead_backend_shutdown_is_quick_and_the_loss_is_reported(world):
    program = """
onetree.setup("app")
note("one"), note("two")
began = time.monotonic()
onetree.shutdown()
print(json.dumps([time.monotonic() - began < 2, onetree.flush()]))
"""
    done = world.python(START + program, OTEL_EXPORTER_OTLP_ENDPOINT=f"http://127.0.0.1:{free_port()}")
    assert json.loads(done.stdout) == [True, False]
    assert done.stderr.endswith("2 spans could not be sent or stored, and are lost.\n")
