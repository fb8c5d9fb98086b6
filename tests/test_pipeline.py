"""`flush()`, `shutdown()` and a second `setup()`, as a function that is frozen between calls uses them."""

import json
from collections import Counter
from pathlib import Path

import pytest

from onetree.testing import from_otlp
from tests.harness.collector import Collector
from tests.harness.doubles import Double
from tests.harness.processes import free_port

pytestmark = pytest.mark.library

PROGRAMS = Path(__file__).with_name("programs")


def test_flush_says_whether_everything_was_delivered(world):
    program = PROGRAMS / "flush_each_span.py"
    taken = []

    def answer(request):
        if b"delayed" in request.body and b"taken" not in request.body:
            return request.reply(503)
        taken.append(request.body)
        request.reply(200, {"partialSuccess": {"rejectedSpans": int(b"rejected" in request.body)}})

    with Collector(answer) as collector:
        done = world.python(program, **collector.env)
    assert done.stdout.split() == ["True", "True", "False", "True", "False", "True"]
    names = Counter(span.name for span in from_otlp(b"".join(taken)))
    assert names == {"[app] taken": 3, "[app] rejected": 1, "[app] delayed": 1}


def test_flush_keeps_to_its_timeout_when_the_programs_exporter_hangs(world):
    program = PROGRAMS / "flush_hanging_exporter.py"
    assert world.python(program).stdout == "False\nTrue\nshut down\n"


def test_setup_works_again_after_shutdown_with_its_new_arguments(world):
    program = PROGRAMS / "setup_twice.py"
    with Collector() as first, Collector() as second, Double() as peer:
        done = world.python(program, first=first.url, second=second.url, PEER=peer.url)
    names = [[span.name for span in collector.spans()] for collector in (first, second)]
    assert names == [
        ["[first] noise for second", "[first] GetTask"],
        ["[second] noise for first", "[second] GetTask"],
    ]
    assert (done.stdout.splitlines(), done.stderr) == ([*names[0], *names[1], "shut down"], "")
    assert ["session.id" in request.headers.get("baggage", "") for request in peer.requests] == [True, False]


def test_the_shutdown_of_a_provider_made_after_setup_flushes_its_exporters(world):
    program = PROGRAMS / "late_provider.py"
    with Collector() as collector:
        done = world.python(program, **collector.env)
    assert (done.stdout, done.stderr) == ("[app] before\nshut down\nreturned\n", "")
    assert [span.name for span in collector.spans()] == ["[app] before", "[app] after", "[again] at last"]


def test_with_a_dead_backend_shutdown_is_quick_and_the_loss_is_reported(world):
    program = PROGRAMS / "shutdown_time.py"
    done = world.python(program, OTEL_EXPORTER_OTLP_ENDPOINT=f"http://127.0.0.1:{free_port()}")
    assert json.loads(done.stdout) == [True, False]
    assert done.stderr.endswith("2 spans could not be sent or stored, and are lost.\n")
