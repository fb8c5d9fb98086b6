"""Forks and workers deliver their own spans, once, and never their parent's."""

import os
import signal
import sys
import threading
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest

from onetree.export.otlp import from_otlp
from onetree.export.store import Store
from tests.harness.collector import Collector
from tests.harness.waiting import eventually

pytestmark = pytest.mark.library

PROGRAMS = Path(__file__).with_name("programs")


def names_from(world, program, **env):
    with Collector() as collector:
        done = world.python(program, **collector.env, **env)
    assert (done.returncode, done.stderr) == (0, "")
    spans = collector.spans()
    assert len({span.id for span in spans}) == len(spans)
    assert not any(span.attributes.get("onetree.cancelled") for span in spans)
    return Counter(span.name for span in spans)


@pytest.mark.parametrize("store", [True, False])
def test_every_kind_of_fork_delivers_its_own_spans_however_it_ends(world, store):
    program = PROGRAMS / "every_kind_of_fork.py"
    once = dict.fromkeys(("before", "open", "pending", "exit", "_exit", "process", "failing"), 1)
    assert names_from(world, program, ONETREE_STORE=store) == once | {"pool": 20, "executor": 20}


def test_a_spawned_worker_that_is_killed_has_handed_its_spans_over(world):
    program = PROGRAMS / "spawned_pool.py"
    assert names_from(world, program, ONETREE_STORE=False) == {"job": 5}


def test_a_workers_span_is_mapped_for_langfuse_but_not_in_its_parents_store(world, langfuse):
    done = world.python(PROGRAMS / "storeless_worker.py", **langfuse.env)
    assert (done.returncode, done.stderr) == (0, "")
    with closing(Store(world.home)) as store:
        (stored,) = from_otlp(store.trace(*store.latest()))
    (sent,) = langfuse.spans
    assert stored.attributes["input.value"] == sent.attributes["langfuse.observation.input"] == "where?"


def test_a_worker_whose_parent_is_not_traced_sends_before_it_is_killed(world):
    program = PROGRAMS / "untraced_parent.py"
    with Collector() as collector:
        done = world.python(program, **collector.env, ONETREE_STORE=False)
    assert (done.stderr, [span.name for span in collector.spans()]) == ("", ["job"] * 5)


def test_a_pools_worker_flushes_the_exporter_that_setup_was_given(world):
    program = PROGRAMS / "forked_pool.py"
    assert world.python(program, OTEL_TRACES_EXPORTER="console").stderr.count('"name": "job"') == 5


def test_forks_do_not_hang_while_other_threads_are_ending_spans(world):
    program = PROGRAMS / "fork_while_busy.py"
    assert names_from(world, program)["fork"] == 12


def test_a_fork_waits_for_a_thread_that_is_masking_or_storing(world):
    program = PROGRAMS / "fork_while_inside.py"
    assert names_from(world, program) == {"mask": 1, "_connect": 1}


def test_a_fork_can_send_although_its_parent_died_in_the_middle_of_a_request(world):
    program = PROGRAMS / "parent_dies_sending.py"
    over = threading.Event()

    def hang_once(request):
        del collector.answer
        (world.folder / "sending").touch()
        over.wait(60)

    with Collector(hang_once) as collector:
        parent = world.start(sys.executable, program, **collector.env)
        assert parent.wait(60) == -signal.SIGKILL
        eventually(lambda: "delivered" in parent.log)
        over.set()
    assert (parent.log, collector.spans()[-1].name) == (f"delivered: True{os.linesep}", "fork")
