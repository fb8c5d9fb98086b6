"""Whatever changes around it, the library does not hurt the program that it traces."""

import pytest

from onetree.testing import render
from onetree.tracing.boundary import RAISE_FAULTS
from tests.harness.collector import Collector
from tests.harness.doubles import Double

IN_PRODUCTION = {RAISE_FAULTS: None}
START = "import onetree\nfrom opentelemetry import trace\ntracer = trace.get_tracer('app')\n"
ONE_SPAN = f"{START}onetree.setup('app')\ntracer.start_span('work').end()\nprint('ran')"
CALL_AN_AGENT = """
import asyncio, os, onetree
onetree.setup("app")
call = {"jsonrpc": "2.0", "id": 1, "method": "tasks/get", "params": {"id": "1"}}
for _ in range(2):
    print(asyncio.run(httpx.AsyncClient().post(os.environ["AGENT"], json=call)).status_code)
"""
CHANGED_HTTPX = """
import importlib.util, pathlib, sys, types
source = pathlib.Path(importlib.util.find_spec("httpx").origin).with_name("_client.py").read_text()
import httpx
exec(source{}, vars(sys.modules["httpx._client"]))
httpx.AsyncClient = sys.modules["httpx._client"].AsyncClient
"""


def test_a_renamed_httpx_method_costs_the_hops_and_one_warning(world):
    changed = CHANGED_HTTPX.format(".replace('_send_single_request', '_send_one')")
    with Double() as agent:
        done = world.python(changed + CALL_AN_AGENT, AGENT=agent.url)
    assert done.stdout == "200\n200\n"
    (warning,) = done.stderr.splitlines()
    assert warning.startswith("httpx 0.") and "this is off: hop spans" in warning


def test_a_new_argument_to_that_method_is_passed_on(world):
    changed = CHANGED_HTTPX.format(
        ".replace('_send_single_request(request)', '_send_single_request(request, attempt=1)')"
        ".replace('_send_single_request(self, request: Request', '_send_single_request(self, request, attempt')"
    )
    with Double() as agent, Collector() as collector:
        done = world.python(changed + CALL_AN_AGENT, AGENT=agent.url, **collector.env)
    assert (done.stdout, done.stderr) == ("200\n200\n", "")
    assert [span.name for span in collector.spans()] == ["[app] GetTask"] * 2


def test_a_strands_without_the_names_that_are_patched_can_be_imported(world):
    (package := world.folder / "strands" / "telemetry").mkdir(parents=True)
    (package.parent / "__init__.py").write_text("from strands.telemetry import tracer")
    (package / "tracer.py").write_text("def serialize(value): ...")
    done = world.python(f"{START}onetree.setup('app')\nimport strands\nprint('ran')")
    assert (done.stdout, done.stderr.count("\n")) == ("ran\n", 1)
    assert done.stderr.startswith("strands-agents ") and "_tracer_instance" in done.stderr


def test_a_fault_is_logged_once_in_production_and_raised_under_these_tests(world):
    program = f"""{START}
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
class Broken(SpanProcessor):
    def on_end(self, span):
        raise KeyError("broken")
trace.set_tracer_provider(provider := TracerProvider())
provider.add_span_processor(onetree.FilteringSpanProcessor(Broken()))
for _ in range(3):
    tracer.start_span("work").end()
print("ran")"""
    done = world.python(program, **IN_PRODUCTION)
    assert (done.stdout, done.stderr.count("onetree could not")) == ("ran\n", 1)
    assert world.python(program).returncode == 1


def test_an_enum_as_a_name_and_a_number_in_a_rule_just_work(world):
    program = f"""{START}
import enum
Name = enum.Enum("Name", dict(WORK="work"))
onetree.setup("app", rules=onetree.Rules(onetree.drop("redis", attributes={{"server.port": 6379}})))
with tracer.start_as_current_span(Name.WORK):
    for port in (6379, 5432):
        tracer.start_span(f"port {{port}}", attributes={{"server.port": port}}).end()"""
    with Collector() as collector:
        assert world.python(program, **collector.env).stderr == ""
    assert render(collector.spans()) == "work\n└─ port 5432\n"


@pytest.mark.parametrize(
    ("name", "value", "is_sent"),
    [
        ("OTEL_TRACES_EXPORTER", "zipkin,otlp", True),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc", False),
        ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "unix:///run/collector.sock", False),
        ("LANGFUSE_PUBLIC_KEY", "pk-lf-alone", True),
    ],
)
def test_a_setting_that_is_meant_for_others_gets_one_warning(world, name, value, is_sent):
    with Collector() as collector:
        done = world.python(ONE_SPAN, **collector.env, **{name: value})
    assert (done.stdout, done.stderr.count("\n"), name in done.stderr) == ("ran\n", 1, True)
    assert bool(collector.spans()) == is_sent


@pytest.mark.parametrize(
    "settings",
    [
        {"ONETREE_MODEL": "gpt-4o", "ONETREE_AGENT_TIMEOUT": "soon", "ONETREE_AGENT_URLS": "localhost:1"},
        {"OTEL_SDK_DISABLED": "true", "ONETREE_STORE_MAX_MB": "lots", "OTEL_TRACES_EXPORTER": "zipkin"},
    ],
    ids=["the application's", "disabled"],
)
def test_settings_that_do_not_concern_it_are_not_validated(world, settings):
    done = world.python(ONE_SPAN, **settings)
    assert (done.stdout, done.stderr) == ("ran\n", "")


def test_spans_that_are_never_ended_are_not_kept_alive(world):
    program = f"""{START}
import gc, weakref
onetree.setup("app", store=True)
with tracer.start_as_current_span("invoke_agent a"):
    spans = [weakref.ref(tracer.start_span("forgotten")) for _ in range(10_000)]
    gc.collect()
    print(sum(span() is not None for span in spans))"""
    assert world.python(program).stdout == "0\n"


def test_it_runs_where_there_is_no_fork_as_on_windows(world):
    program = f"""
import asyncio, concurrent.futures.thread, filelock, os, platformdirs
del os.fork, os.register_at_fork
{START}
onetree.setup("app", store=True)
tracer.start_span("work").end()"""
    with Collector() as collector:
        done = world.python(program, **collector.env)
    assert (done.stderr, render(collector.spans())) == ("", "[app] work\n")
