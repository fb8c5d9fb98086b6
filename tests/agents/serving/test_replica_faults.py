"""Real replicas on PostgreSQL, through a restart of the database, a freeze, and cancels that cross replies."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness.client import Caller, message, note_of, states, text_of, until_first_chunk
from tests.harness.doubles import Double
from tests.harness.processes import HELD_AGENT, World
from tests.harness.waiting import eventually

pytestmark = pytest.mark.peer


@pytest.fixture(scope="module")
def replicas(tmp_path_factory, postgresql):
    env = {
        "ONETREE_DATABASE_URL": postgresql.url,
        "ONETREE_WEBHOOK_HOSTS": "127.0.0.1",
        "ONETREE_HEARTBEAT_SECONDS": 0.8,
    }
    with World(tmp_path_factory.mktemp("replicas"), **env) as world:
        started = [world.serve("child", HELD_AGENT) for _ in range(2)]
        yield [each.ready() for each in started]


def endings(hook):
    return [each for each in states(r.json for r in hook.requests) if each not in ("submitted", "working")]


def with_webhook(text, hook):
    return {**message(text), "configuration": {"pushNotificationConfig": {"url": hook.url}}}


def test_a_task_that_another_replica_has_failed_stays_failed(replicas, tmp_path):
    first, second = (Caller(each.url) for each in replicas)
    go = tmp_path / "go"
    with Double() as hook, first.events("message/stream", with_webhook(f"until {go}", hook)) as events:
        task = {"id": until_first_chunk(events)["taskId"]}
        eventually(lambda: len(hook.requests) == 2)
        replicas[0].send_signal(signal.SIGSTOP)
        try:
            eventually(lambda: second.state(task) == "failed" and endings(hook))
            go.touch()
        finally:
            replicas[0].send_signal(signal.SIGCONT)
        assert states(events) == ["failed"]
        assert [first.state(task), second.state(task)] == ["failed", "failed"]
        assert first.error("message/send", message("more", taskId=task["id"])) == -32602
    assert [request.json["status"]["state"] for request in hook.requests] == [
        "submitted",
        "working",
        "failed",
    ]


def test_a_reply_that_crosses_a_cancel_is_told_the_truth(replicas):
    caller = Caller(replicas[0].url)
    with ThreadPoolExecutor() as pool:
        for _ in range(10):
            task = caller.send("ask")
            reply = pool.submit(caller.post, "message/send", message("hold", taskId=task["id"]))
            assert caller.call("tasks/cancel", {"id": task["id"]})["status"]["state"] == "canceled"
            told = reply.result().json()
            said = note_of(told["result"]) if "result" in told else told["error"]["message"]
            assert said.startswith(("The task was canceled.", "The task is already canceled."))


def test_a_task_that_completes_while_the_database_is_down_keeps_its_answer(replicas, postgresql, tmp_path):
    first, second = (Caller(each.url) for each in replicas)
    go = tmp_path / "go"
    with Double() as hook, first.events("message/stream", with_webhook(f"until {go}", hook)) as events:
        chunk = until_first_chunk(events)
        postgresql.stop()
        try:
            go.touch()
            # This takes as long as a lease, so the other replica could fail the task afterwards.
            *_, last = events
        finally:
            postgresql.start()
        assert (states([last]), "Get this task again later." in note_of(last)) == (["working"], True)
        assert eventually(lambda: endings(hook)) == ["completed"]
    stored = second.call("tasks/get", {"id": chunk["taskId"]})
    assert (states([stored]), text_of(stored)) == (["completed"], "turn 1")
    assert text_of(second.send("next", contextId=chunk["contextId"])) == "turn 2"
