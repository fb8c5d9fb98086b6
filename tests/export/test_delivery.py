"""Nothing is lost on the way to Langfuse, whatever it or the disk does."""

import json
import signal
import sqlite3
import stat
import sys
import threading
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest

from onetree.errors import Problem
from onetree.export.store import Store
from tests.harness.client import Caller
from tests.harness.collector import Collector
from tests.harness.langfuse import INGESTION, Langfuse
from tests.harness.processes import free_port
from tests.harness.waiting import eventually

EMIT = Path(__file__).with_name("programs") / "emit.py"


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setenv("ONETREE_EXPORT_INTERVAL", "0.1")


def run(world, *scenario, **env):
    done = world.python(EMIT, *scenario, **env)
    assert done.returncode == 0, done.stderr
    return done


def linger(world, *scenario, **env):
    process = world.start(sys.executable, EMIT, *scenario, "--linger", **env)
    eventually(lambda: "emitted" in process.log or process.poll())
    return process


def each_once(langfuse, count):
    eventually(lambda: len(langfuse.spans) >= count, f"{count} spans")
    return len(langfuse.spans) == len({span.id for span in langfuse.spans}) == count


def refusing(status, body=None, headers=None):
    return lambda request: request.reply(status, body, headers) or True


def test_answers_do_not_wait_for_a_hanging_langfuse_and_their_spans_follow(world, langfuse):
    released = threading.Event()
    langfuse.fault = lambda request: not released.wait(60)
    (child,) = world.children("strands", **langfuse.env)
    for _ in range(3):
        assert Caller(child.url).send("hooks")["status"]["state"] == "completed"
        eventually(lambda: langfuse.requests)
    assert langfuse.spans == []
    released.set()
    assert each_once(langfuse, 27)


def test_spans_outlast_each_kind_of_refusal(world, langfuse):
    faults = [refusing(200, b"<!doctype html>", {"content-type": "text/html"}), refusing(500), refusing(503)]
    langfuse.fault = lambda request: faults and faults.pop()(request)
    process = linger(world, "plain", 300, **langfuse.env)
    assert each_once(langfuse, 300)
    assert process.log.count("Spans wait") == 1


def test_retry_after_is_honoured(world, langfuse):
    times = []
    busy = refusing(429, headers={"retry-after": 1})
    langfuse.fault = lambda request: times.append(time.time()) or (len(times) == 1 and busy(request))
    linger(world, "plain", 3, **langfuse.env)
    assert each_once(langfuse, 3)
    assert times[1] - times[0] >= 1


def test_a_span_whose_acknowledgement_was_lost_is_repeated_unchanged(world, langfuse):
    langfuse.fault = lambda request: len(langfuse.requests) == 1  # hangs up without a word
    linger(world, "model_calls", 1, **langfuse.env)
    assert each_once(langfuse, 1)
    assert langfuse.requests[0].body == langfuse.requests[1].body


def test_what_a_killed_process_left_is_sent_by_the_next(world):
    with Langfuse() as langfuse:
        world.env |= langfuse.env
    killed = linger(world, "plain", 20)
    killed.kill()
    assert killed.wait(10) == -signal.SIGKILL
    with Langfuse(langfuse.port) as langfuse:
        run(world, "plain", 1)
    assert each_once(langfuse, 21)


def test_flush_waits_neither_for_a_dead_sender_nor_for_its_back_off(world, langfuse):
    world.env |= langfuse.env
    hold = threading.Event()
    langfuse.fault = lambda request: hold.wait(60) or True
    killed = linger(world, "plain", 20)
    eventually(lambda: langfuse.requests)  # it is in the middle of sending
    killed.kill()
    hold.set()
    langfuse.fault = refusing(429, headers={"retry-after": 3000})
    refused = world.run("flush")
    assert (refused.returncode, refused.stderr.endswith("HTTP 429. 20 spans still wait.\n")) == (1, True)
    langfuse.fault = None
    assert world.run("flush").stdout.endswith("took 20 spans.\n")
    assert world.run("flush").stdout == "Nothing is waiting.\n"
    assert each_once(langfuse, 20)


def test_a_process_exits_while_its_backend_hangs_and_keeps_the_spans(world, langfuse):
    hold = threading.Event()
    langfuse.fault = lambda request: hold.wait(300) or True
    run(world, "plain", 5, **langfuse.env, OTEL_EXPORTER_OTLP_TIMEOUT=300)
    hold.set()
    with closing(Store(world.home)) as store:
        assert list(store.unsent_counts().values()) == [5]


def test_processes_and_their_forks_share_a_new_store(world, langfuse):
    command = sys.executable, "-W", "ignore", EMIT, "around_fork", 50
    processes = [world.start(*command, **langfuse.env) for _ in range(3)]
    assert [(process.wait(60), process.log) for process in processes] == [(0, "")] * 3
    world.run("flush", **langfuse.env)
    assert each_once(langfuse, 450)


def test_a_wrong_key_is_reported_once_and_the_spans_wait_for_their_own_project(world, langfuse):
    process = linger(world, "plain", 4, **langfuse.env | {"LANGFUSE_SECRET_KEY": "sk-lf-wrong"})
    eventually(lambda: len(langfuse.requests) >= 2)
    process.kill()
    assert process.log.count("refused the keys (HTTP 401): check LANGFUSE_PUBLIC_KEY") == 1

    with Langfuse() as other_host:
        for elsewhere in (other_host.env, langfuse.env | {"LANGFUSE_PUBLIC_KEY": "pk-lf-other"}):
            assert world.run("flush", **elsewhere).stdout.startswith(
                "4 spans wait for another address or project"
            )
    assert other_host.requests == []
    world.run("flush", **langfuse.env | {"LANGFUSE_BASE_URL": f"http://localhost:{langfuse.port}/"})
    assert each_once(langfuse, 4)


def test_one_bad_span_does_not_sink_its_batch_and_a_413_splits_it(world, langfuse):
    langfuse.fault = lambda request: (
        refusing(413)(request)
        if len(request.body) > 3000
        else b"poison" in request.body and refusing(400)(request)
    )
    done = run(world, "around_poison", 20, **langfuse.env)
    assert each_once(langfuse, 40)
    assert done.stderr.count("rejected one span") == 1


def test_a_span_that_cannot_be_encoded_or_mapped_takes_no_other_along(world, langfuse):
    assert run(world, "odd_times", **langfuse.env).stderr.count("cannot be encoded") == 1
    assert each_once(langfuse, 3)


def test_a_delivered_span_is_not_repeated_because_the_store_was_locked(world, langfuse):
    def lock_the_store(request):
        langfuse.fault = None
        db.execute("BEGIN IMMEDIATE")

    Store(world.home).close()
    with closing(sqlite3.connect(world.home / "traces.db", check_same_thread=False)) as db:
        langfuse.fault = lock_the_store
        process = linger(world, "plain", 1, **langfuse.env)
        eventually(lambda: "locked" in process.log)
    process.terminate()
    assert process.wait(30) == 0
    assert world.run("flush", **langfuse.env).stdout == "Nothing is waiting.\n"
    assert each_once(langfuse, 1)


def test_spans_filed_under_wrong_keys_go_when_they_are_adopted(world, langfuse):
    run(world, "plain", 2, **langfuse.env | {"LANGFUSE_PUBLIC_KEY": "pk-lf-typo"})
    with Langfuse() as other_host:
        assert "pass --adopt" in world.run("flush", "--adopt", **other_host.env).stdout
    assert world.run("flush", "--adopt", **langfuse.env).stdout.endswith("took 2 spans.\n")
    assert (each_once(langfuse, 2), other_host.requests) == (True, [])


def test_an_endpoint_that_refuses_everything_loses_nothing(world, langfuse):
    langfuse.fault = refusing(400)
    run(world, "plain", 6, **langfuse.env)
    langfuse.fault = None
    world.run("flush", **langfuse.env)
    assert each_once(langfuse, 6)


def test_huge_values_are_cut_and_images_become_notes(world, langfuse):
    run(world, "huge_values", **langfuse.env)
    world.run("flush", **langfuse.env)
    assert each_once(langfuse, 101)
    first = langfuse.spans[0].attributes
    assert json.loads(first["image"]) == {"url": "[image/png, 300000 bytes]"}
    assert json.loads(first["chat"])[0]["content"].endswith("…[cut: 1,468,000 more characters]")
    assert (
        max(len(request.body) for request in langfuse.requests) < 5_000_000 < sum(map(len, langfuse.bodies))
    )


def test_a_full_store_drops_the_oldest_and_says_so(world):
    dead = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{free_port()}"}
    process = linger(world, "long_texts", 300, **dead, ONETREE_STORE_MAX_MB=1)
    eventually(lambda: "unsent spans" in process.log)
    assert {stat.S_IMODE(path.stat().st_mode) for path in world.home.glob("traces.db*")} == {0o600}
    with closing(Store(world.home)) as store:
        eventually(lambda: 50 < sum(store.unsent_counts().values()) < 100)
        (destination,) = store.unsent_counts()
        assert b"span 299" in store.unsent(destination, 10**7)[-1][1]
        store.prune(10**9, max_age=0)
        assert store.unsent_counts() == {}


@pytest.mark.parametrize("disk", ["unwritable", "full", "switched off"])
def test_without_a_store_spans_are_still_exported(world, langfuse, disk):
    env = {"unwritable": {"ONETREE_HOME": "/dev/null/home"}, "switched off": {"ONETREE_STORE": "False"}}.get(
        disk, {}
    )
    done = run(world, "on_full_disk" if disk == "full" else "long_texts", 50, **langfuse.env | env)
    assert each_once(langfuse, 50)
    assert done.stderr.count("Cannot use the trace store") == (disk != "switched off")
    assert (world.home / "traces.db").exists() == (disk == "full")


def test_the_app_answers_and_exports_with_an_unwritable_home(world, langfuse):
    world.env |= langfuse.env | {"ONETREE_HOME": "/dev/null/home"}
    world.children("strands")
    answer = world.ask("How do I cancel an agent?")
    assert "Agent.cancel" in answer["answer"]
    assert len(langfuse.trace(answer["trace_id"], 20)) == 20


def test_a_store_of_a_newer_format_is_left_alone(tmp_path):
    Store(tmp_path).close()
    with closing(sqlite3.connect(tmp_path / "traces.db")) as db:
        db.execute("PRAGMA user_version = 3")
    with pytest.raises(Problem, match="has format 3"):
        Store(tmp_path)


def test_langfuse_an_otlp_endpoint_and_the_console_each_get_every_span(world, langfuse):
    with Collector() as collector:
        env = {"OTEL_TRACES_EXPORTER": "otlp, Console", "OTEL_EXPORTER_OTLP_HEADERS": "x-team=a%20b"}
        done = run(world, "plain", 3, **langfuse.env | collector.env | env)
    assert each_once(langfuse, 3)
    assert Counter(span.name for span in collector.spans()) == Counter(span.name for span in langfuse.spans)
    assert (done.stderr.count('"name": "[app] span'), done.stdout) == (3, "")
    assert collector.requests[0].headers["x-team"] == "a b"
    sent, *_ = (request for request in langfuse.requests if request.route == INGESTION)
    assert (sent.headers["x-langfuse-ingestion-version"], sent.headers["x-team"]) == ("4", None)
