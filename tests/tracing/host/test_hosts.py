"""Hosts that differ from a plain script: signals, long-lived threads, gevent and another vendor's provider."""

import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.harness.collector import Collector
from tests.harness.processes import free_port

PROGRAMS = Path(__file__).with_name("programs")


@pytest.mark.parametrize(
    ("arguments", "code", "said"), [((), -signal.SIGTERM, ""), (("own",), 0, "alive\n")], ids=["none", "own"]
)
def test_sigterm_sends_the_last_spans_and_then_does_what_it_did_before(world, arguments, code, said):
    with Collector() as collector:
        done = world.python(PROGRAMS / "terminated.py", *arguments, **collector.env)
    assert (done.returncode, done.stdout) == (code, f"the fork's status: 0\n{said}")
    assert [span.name for span in collector.spans()] == ["[a] last"]


@pytest.mark.slow
def test_sigterm_sends_the_last_spans_under_gevent_too(world):
    with Collector() as collector:
        done = world.python(PROGRAMS / "gevent_terminated.py", **collector.env, ONETREE_EXPORT_INTERVAL=30)
    assert (done.returncode, done.stderr) == (-signal.SIGTERM, "")
    assert [span.name for span in collector.spans()] == ["[a] last"]


def test_sigterm_kills_although_the_backend_is_dead(world):
    dead = f"http://127.0.0.1:{free_port()}"
    done = world.python(PROGRAMS / "terminated.py", OTEL_EXPORTER_OTLP_ENDPOINT=dead)
    assert done.returncode == -signal.SIGTERM


@pytest.mark.parametrize("entry", ["block", "request"])
def test_a_thread_has_its_questions_user_only_while_the_question_lasts(world, entry):
    done = world.python(PROGRAMS / "lasting_thread.py", entry, "content")
    seen = json.loads(done.stdout)
    assert (seen["[a] during"], seen["[a] later"]) == (["alice", True, True], [None, False, True])


@pytest.mark.parametrize("entry", ["block", "request"])
def test_a_thread_that_outlives_a_question_keeps_its_content_off(world, entry):
    done = world.python(PROGRAMS / "lasting_thread.py", entry, "no content")
    assert json.loads(done.stdout)["[a] later"] == [None, False, False]


def test_under_a_foreign_provider_it_says_why_nothing_arrives(world):
    done = world.python(PROGRAMS / "foreign_provider.py")
    assert done.stdout == "False\n"
    assert "provider is __main__.VendorProvider" in done.stderr
    assert "Call onetree.setup() before" in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("store", [True, False])
def test_a_fork_under_gevent_does_not_send_its_parents_spans(world, store):
    class Slow(Collector):
        def answer(self, request):
            if b"before" in request.body:
                program.stdin.write("Fork now.\n")
                program.stdin.flush()
                time.sleep(1)
            super().answer(request)

    with Slow() as collector:
        command = [sys.executable, PROGRAMS / "gevent_fork.py"]
        env = world.environment(**collector.env, ONETREE_STORE=store)
        with subprocess.Popen(
            command, env=env, stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        ) as program:
            assert (program.stderr.read(), program.wait()) == ("", 0)
    assert sorted(span.name for span in collector.spans()) == ["[web] before", *["[web] in a fork"] * 2]
