"""Forks and workers deliver their own spans, once, and never their parent's."""

import os
import signal
import sys
import threading
from collections import Counter

import pytest

from tests.harness.collector import Collector
from tests.harness.waiting import eventually

START = """
import multiprocessing, os, sys, threading, time, warnings, onetree
from concurrent.futures import ProcessPoolExecutor
from opentelemetry import trace
warnings.simplefilter("ignore", DeprecationWarning)
as_they_are = onetree.Rules(onetree.rename("as they are", to="{name}"))
onetree.setup("app", store=True, rules=as_they_are)
tracer = trace.get_tracer("app")
def note(name):
    tracer.start_span(name, attributes={"text": "password=" + os.urandom(200).hex(" ", 4)}).end()
    if name == "failing":
        raise ValueError
"""


def names_from(world, program, **env):
    (world.folder / "program.py").write_text(START + program)
    with Collector() as collector:
        done = world.execute(sys.executable, "program.py", **collector.env, **env)
    assert (done.returncode, done.stderr) == (0, "")
    spans = collector.spans()
    assert len({span.id for span in spans}) == len(spans)
    assert not any(span.attributes.get("onetree.cancelled") for span in spans)
    return Counter(span.name for span in spans)


@pytest.mark.parametrize("store", [True, False])
def test_every_kind_of_fork_delivers_its_own_spans_however_it_ends(world, store):
    program = """
fork = multiprocessing.get_context("fork")
note("before")
with tracer.start_as_current_span("open"):
    note("pending")
    for leave in (sys.exit, os._exit):
        if not os.fork():
            note(leave.__name__)
            leave(0)
        os.wait()
    (process := fork.Process(target=note, args=["process"])).start()
    process.join()
    with fork.Pool(2) as pool:  # This kills the workers at its end.
        pool.map(note, ["pool"] * 20)
        pool.apply_async(note, ["failing"]).wait()
    with ProcessPoolExecutor(2, fork) as pool:
        list(pool.map(note, ["executor"] * 20))
        assert pool.submit(os._exit, 0).exception(30)
"""
    once = dict.fromkeys(("before", "open", "pending", "exit", "_exit", "process", "failing"), 1)
    assert names_from(world, program, ONETREE_STORE=store) == once | {"pool": 20, "executor": 20}


def test_a_spawned_worker_that_is_killed_has_handed_its_spans_over(world):
    program = """
if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        pool.map(note, ["job"] * 5)
"""
    assert names_from(world, program, ONETREE_STORE=False) == {"job": 5}


def test_a_worker_whose_parent_is_not_traced_sends_before_it_is_killed(world):
    program = f"""
import multiprocessing, onetree.pipeline
def start():
    exec({START!r}, globals())
def job(name):
    note(name)
with multiprocessing.get_context("fork").Pool(1, start) as pool:
    pool.map(job, ["job"] * 5)
"""
    with Collector() as collector:
        done = world.python(program, **collector.env, ONETREE_STORE=False)
    assert (done.stderr, [span.name for span in collector.spans()]) == ("", ["job"] * 5)


def test_a_pools_worker_flushes_the_exporter_that_setup_was_given(world):
    program = """
with multiprocessing.get_context("fork").Pool(1) as pool:
    pool.map(note, ["job"] * 5)
"""
    assert world.python(START + program, OTEL_TRACES_EXPORTER="console").stderr.count('"name": "job"') == 5


def test_forks_do_not_hang_while_other_threads_are_ending_spans(world):
    program = """
import signal
def spin():
    while not stop.wait(0.001):
        note("busy")
stop = threading.Event()
threads = [threading.Thread(target=spin) for _ in range(3)]
for thread in threads:
    thread.start()
forks = []
for _ in range(12):
    if not (pid := os.fork()):
        signal.alarm(60)
        note("fork")
        os._exit(0)
    forks.append(pid)
stop.set()
assert [os.waitpid(pid, 0)[1] for pid in forks] == [0] * 12
assert onetree.flush(60)
"""
    assert names_from(world, program)["fork"] == 12


def test_a_fork_waits_for_a_thread_that_is_masking_or_storing(world):
    program = """
from onetree.export.store_file import StoreFile
from onetree.tracing.policy import Policy
for kind, name in ((Policy, "mask"), (StoreFile, "_connect")):
    stock, inside, entered, left = getattr(kind, name), threading.Event(), [], []
    def slow(*args):
        entered.append(True)
        inside.set()
        time.sleep(0.1)
        left.append(True)
        return stock(*args)
    setattr(kind, name, slow)
    if not os.fork():  # This leaves the store closed, so that its next user must open it.
        os._exit(0)
    os.wait()
    threading.Thread(target=note, args=[name]).start()
    assert inside.wait(30)
    if not os.fork():
        os._exit(len(left) == len(entered))  # The sender may have been inside too.
    assert os.waitstatus_to_exitcode(os.wait()[1]) == 1
    setattr(kind, name, stock)
"""
    assert names_from(world, program) == {"mask": 1, "_connect": 1}


def test_a_fork_can_send_although_its_parent_died_in_the_middle_of_a_request(world):
    program = """
note("parent")
onetree.flush(0)
while not os.path.exists("sending"):
    time.sleep(0.01)
if os.fork():
    os.kill(os.getpid(), 9)
note("fork")
print("delivered:", onetree.flush(20), flush=True)
"""
    over = threading.Event()

    def hang_once(request):
        del collector.answer
        (world.folder / "sending").touch()
        over.wait(60)

    with Collector(hang_once) as collector:
        parent = world.start(sys.executable, "-c", START + program, **collector.env)
        assert parent.wait(60) == -signal.SIGKILL
        eventually(lambda: "delivered" in parent.log)
        over.set()
    assert (parent.log, collector.spans()[-1].name) == (f"delivered: True{os.linesep}", "fork")
