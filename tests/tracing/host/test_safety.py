"""Whatever changes around it, the library does not hurt the program that it traces."""

from pathlib import Path

import pytest

from onetree.testing import render
from onetree.tracing.guard import RAISE_FAULTS
from tests.harness.collector import Collector
from tests.harness.doubles import Double

pytestmark = pytest.mark.library

PROGRAMS = Path(__file__).with_name("programs")

ONE_SPAN = PROGRAMS / "one_span.py"
IN_PRODUCTION = {RAISE_FAULTS: None}


def test_a_renamed_httpx_method_costs_the_hops_and_one_warning(world):
    changes = ["_send_single_request", "_send_one"]
    with Double() as agent:
        done = world.python(PROGRAMS / "changed_httpx.py", *changes, AGENT=agent.url)
    assert done.stdout == "200\n200\n"
    (warning,) = done.stderr.splitlines()
    assert warning.startswith("httpx 0.") and "this is off: hop spans" in warning


def test_a_new_argument_to_that_method_is_passed_on(world):
    changes = [
        *("_send_single_request(request)", "_send_single_request(request, attempt=1)"),
        *("_send_single_request(self, request: Request", "_send_single_request(self, request, attempt"),
    ]
    with Double() as agent, Collector() as collector:
        done = world.python(PROGRAMS / "changed_httpx.py", *changes, AGENT=agent.url, **collector.env)
    assert (done.stdout, done.stderr) == ("200\n200\n", "")
    assert [span.name for span in collector.spans()] == ["[app] GetTask"] * 2


def test_a_strands_without_the_names_that_are_patched_can_be_imported(world):
    (package := world.folder / "strands" / "telemetry").mkdir(parents=True)
    (package.parent / "__init__.py").write_text("from strands.telemetry import tracer")
    (package / "tracer.py").write_text("def serialize(value): ...")
    done = world.python(ONE_SPAN, "strands", PYTHONPATH=f"{world.environment()['PYTHONPATH']}:{world.folder}")
    assert (done.stdout, done.stderr.count("\n")) == ("ran\n", 1)
    assert done.stderr.startswith("strands-agents ") and "_tracer_instance" in done.stderr


def test_a_fault_is_logged_once_in_production_and_raised_under_these_tests(world):
    program = PROGRAMS / "broken_processor.py"
    done = world.python(program, **IN_PRODUCTION)
    assert (done.stdout, done.stderr.count("onetree could not")) == ("ran\n", 1)
    assert world.python(program).returncode == 1


def test_an_enum_as_a_name_and_a_number_in_a_rule_just_work(world):
    program = PROGRAMS / "enum_name.py"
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
    program = PROGRAMS / "forgotten_spans.py"
    assert world.python(program).stdout == "0\n"


def test_it_runs_where_there_is_no_fork_as_on_windows(world):
    program = PROGRAMS / "no_fork.py"
    with Collector() as collector:
        done = world.python(program, **collector.env)
    assert (done.stderr, render(collector.spans())) == ("", "work\n")
