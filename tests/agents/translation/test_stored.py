"""What A2A 1.0 needs of the database across replicas, and what a caller of 0.3 must still get."""

import re

import pytest

from tests.harness.client import Caller, message, text_of
from tests.harness.client_1_0 import NewCaller
from tests.harness.doubles import Double
from tests.harness.environments import FOLDER
from tests.harness.postgresql import PostgreSQL
from tests.harness.processes import http
from tests.harness.releases import CARD, LATEST, as_released, start, unpacked
from tests.harness.waiting import eventually

pytestmark = pytest.mark.peer

AGENT, ASK_BACK = FOLDER / "kit_agent.py", "tck-input-required"


def test_replicas_list_wake_subscribers_and_push_for_each_other(world):
    with PostgreSQL() as database, Double() as hook:
        world.env |= {"ONETREE_DATABASE_URL": database.url, "ONETREE_WEBHOOK_HOSTS": "127.0.0.1"}
        replicas = world.children(AGENT, AGENT)
        one, other = NewCaller(replicas[0].url), NewCaller(replicas[1].url, "HTTP+JSON")
        task, left = one.send(ASK_BACK), one.send(ASK_BACK, parts=[{"text": "a \0 in the text"}])
        one.call("CreateTaskPushNotificationConfig", {"taskId": task["id"], "url": hook.url})
        with one.events("SubscribeToTask", {"id": task["id"]}) as events:
            next(events)
            done = other.send(taskId=task["id"])
            assert text_of(*(event.get("artifactUpdate", {}) for event in events)) == "Hello"
        eventually(lambda: {"task": done} in [request.json for request in hook.requests], "a push")

        first = other.call("ListTasks", {"pageSize": 1})
        second = one.call("ListTasks", {"pageSize": 1, "pageToken": first["nextPageToken"]})
        assert [each["id"] for each in first["tasks"] + second["tasks"]] == [task["id"], left["id"]]
        recent = {"status": "TASK_STATE_COMPLETED", "statusTimestampAfter": left["status"]["timestamp"]}
        assert other.call("ListTasks", recent)["totalSize"] == 1

        # A subscriber who waits does not keep a replica from stopping.
        with one.events("SubscribeToTask", {"id": left["id"]}) as events:
            next(events)
            replicas[0].terminate()
            assert list(events) == []
        assert replicas[0].wait(10) == 0


def test_a_caller_of_0_3_gets_what_the_release_gave(world):
    release = unpacked(LATEST, world.folder / "release")
    world.env["ONETREE_WEBHOOK_HOSTS"] = "127.0.0.1"
    then = start(world, "-m", "onetree", "child", AGENT, **as_released(world, release), ONETREE_HOME="then")
    now = world.serve("child", AGENT)
    with Double() as hook:
        assert transcript(now.ready().url, hook.url) == transcript(then.ready().url, hook.url)
    old_card, card = (http.get(each.url + CARD).text.replace(each.url, "") for each in (then, now))
    assert old_card == card


def transcript(url, hook):
    """The responses to each method of 0.3, without ids and times."""
    caller, webhooks = Caller(url), "tasks/pushNotificationConfig"
    done, waiting = ({"id": caller.send("Hi", messageId=script)["id"]} for script in ("plain", ASK_BACK))
    working = {"id": caller.start("Hi", messageId="test-resubscribe-message-id")["id"]}
    calls = [
        *(("tasks/cancel", task) for task in (working, done, {"id": "none"})),
        ("message/send", message("Hi", messageId="tck-artifact-file")),
        ("message/stream", message("Hi", messageId="tck-artifact-data")),
        ("message/send", message("Hi", messageId="late", taskId=done["id"])),
        ("message/send", message(" ", messageId="blank")),
        *((method, task) for task in (done, waiting) for method in ("tasks/get", "tasks/resubscribe")),
        (f"{webhooks}/set", {"taskId": waiting["id"], "pushNotificationConfig": {"url": hook}}),
        (f"{webhooks}/get", waiting),
        (f"{webhooks}/list", waiting),
        (f"{webhooks}/delete", waiting | {"pushNotificationConfigId": "default"}),
        ("tasks/list", {}),
        ("agent/getAuthenticatedExtendedCard", {}),
    ]
    varying = r"[0-9a-f]{8}[0-9a-f-]{8,28}|\d{4}-\d\d-\d\dT[\d:.]+"
    responses = (caller.post(*call) for call in calls)
    return [
        (each.status_code, each.headers["content-type"], re.sub(varying, "", each.text)) for each in responses
    ]
