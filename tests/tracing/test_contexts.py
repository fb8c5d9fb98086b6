"""A span is in the tree and the session of the work that it belongs to, and in no other."""

import json
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.harness.collector import Collector

pytestmark = pytest.mark.library

PROGRAMS = Path(__file__).with_name("programs")


def spans_of(world, program, **env):
    with Collector() as collector:
        done = world.python(program, **collector.env, **env)
    assert (done.returncode, done.stderr) == (0, "")
    return collector.spans()


def users(spans):
    return {span.name: span.attributes.get("user.id") for span in spans}


def test_a_session_inside_an_endpoint_is_the_whole_requests(world):
    program = PROGRAMS / "session_in_endpoint.py"
    has_fastapi = bool(find_spec("fastapi"))
    spans = spans_of(world, program, FASTAPI="yes" * has_fastapi)
    each_app = ["outer", "GET /plain", "chunk", "chunk", "chunk", "GET /stream"]
    assert [span.name for span in spans] == [*each_app * (1 + has_fastapi), "GET /wsgi"]
    labels = ("session.id", "user.id", "langfuse.trace.tags")
    assert {json.dumps([span.attributes.get(key) for key in labels]) for span in spans} == {
        '["chat", "ada", ["web"]]'
    }


def test_a_generator_that_is_left_early_passes_its_user_to_nobody(world):
    program = PROGRAMS / "abandoned_generators.py"
    assert users(spans_of(world, program)) == {
        "after a break": "outer",
        "outside": None,
        "in a task that outlives its block": "task",
        "while a forgotten generator is closed": "bob",
        "after that": None,
        "after two took turns": None,
    }


def test_pools_run_each_job_in_the_tree_of_whoever_submitted_it(world):
    program = PROGRAMS / "pools.py"
    spans = spans_of(world, program, PYTHONWARNINGS="ignore::DeprecationWarning")
    roots = {span.name: span.id for span in spans if not span.parent_id and span.name != "nobody"}
    jobs = [span for span in spans if span.id not in roots.values()]
    assert sorted((span.name, span.attributes.get("user.id"), span.parent_id) for span in jobs) == [
        *[("ada", "ada", roots["ada"])] * 6,
        *[("bob", "bob", roots["bob"])] * 6,
        *[("first", "first", roots["first"])] * 4,
        *[("nobody", None, None)] * 4,
    ]


def test_a_span_that_a_timeout_interrupts_is_cancelled(world):
    program = PROGRAMS / "timeout.py"
    spans = spans_of(world, program)
    assert len(spans) == 4
    assert [span.name for span in spans if span.attributes.get("onetree.cancelled")] == ["execute_tool slow"]


def test_no_way_of_setting_a_propagator_lets_the_session_out(world):
    program = PROGRAMS / "other_propagators.py"
    done = world.python(program)
    assert (done.stdout, done.stderr) == ("True True\n" * 4, "")
