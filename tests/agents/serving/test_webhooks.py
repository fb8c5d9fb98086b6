"""Push notifications."""

import asyncio
import threading

import pytest
from a2a.types import PushNotificationConfig, Task, TaskState, TaskStatus

from onetree.agents.serving.webhooks import Webhooks
from onetree.agents.storage.database import Database
from onetree.agents.storage.webhooks import registered_in
from onetree.settings import Settings
from tests.harness.client import Caller, message, states, text_of, words
from tests.harness.doubles import Double
from tests.harness.processes import HELD_AGENT, http
from tests.harness.waiting import eventually

CONFIG = "tasks/pushNotificationConfig"


def heard(hook, last="completed"):
    eventually(
        lambda: hook.requests and hook.requests[-1].json["status"]["state"] == last, f"a webhook for {last}"
    )
    return [request.json["status"]["state"] for request in hook.requests]


def test_each_change_of_state_is_pushed_with_the_trace_but_not_the_session(llm):
    caller = Caller(llm.strands.url, traced=True, session="private")
    assert http.get(f"{llm.strands.url}/.well-known/agent-card.json").json()["capabilities"][
        "pushNotifications"
    ]
    with Double() as hook:
        auth = {"schemes": ["Bearer"], "credentials": "hook-key"}
        caller.start("pushed", {"url": f"{hook.url}/secret-path", "token": "mine", "authentication": auth})
        assert heard(hook) == ["submitted", "working", "completed"]
    assert text_of(hook.requests[-1].json) == words(5)
    spans = llm.langfuse.trace(caller.trace_id, 12)
    pushes = sorted((span for span in spans if span.name.endswith("PushNotification")), key=lambda s: s.start)
    for request, span in zip(hook.requests, pushes, strict=True):
        assert request.headers["traceparent"].startswith(f"00-{caller.trace_id}-{span.id}-")
        assert (request.headers["x-a2a-notification-token"], request.headers["authorization"]) == (
            "mine",
            "Bearer hook-key",
        )
        assert "baggage" not in request.headers
    assert "secret-path" not in str([span.attributes for span in spans])
    (hop,) = (span for span in spans if span.kind == "server" and "a2a.task.id" in span.attributes)
    assert {span.parent_id for span in pushes} == {hop.id}


def test_webhooks_are_set_read_listed_and_deleted(llm):
    caller = Caller(llm.strands.url)
    task = caller.send("vague")["id"]
    with Double() as kept, Double() as deleted:
        for name, hook in (("deleted", deleted), ("kept", kept)):
            caller.call(
                f"{CONFIG}/set", {"taskId": task, "pushNotificationConfig": {"id": name, "url": hook.url}}
            )
        found = caller.call(f"{CONFIG}/get", {"id": task, "pushNotificationConfigId": "kept"})
        assert found == {"taskId": task, "pushNotificationConfig": {"id": "kept", "url": kept.url}}
        gone = {"id": task, "pushNotificationConfigId": "deleted"}
        assert caller.call(f"{CONFIG}/delete", gone) is None
        assert (
            caller.error(f"{CONFIG}/get", gone)
            == caller.error(f"{CONFIG}/delete", {**gone, "id": "x"})
            == -32001
        )
        assert caller.call(f"{CONFIG}/list", {"id": task}) == [found]
        caller.call("tasks/cancel", {"id": task})
        assert (heard(kept, "canceled"), deleted.requests) == (["canceled"], [])

        for number in range(9):
            caller.call(
                f"{CONFIG}/set",
                {"taskId": task, "pushNotificationConfig": {"id": str(number), "url": kept.url}},
            )
        assert (
            caller.error(f"{CONFIG}/set", {"taskId": task, "pushNotificationConfig": {"url": kept.url}})
            == -32602
        )


def test_the_last_state_is_tried_again_and_the_answer_does_not_wait(llm):
    def answer(request):
        request.reply(200 if len(hook.requests) > 3 else 503)

    with Double(answer) as hook:
        params = {**message("retried"), "configuration": {"pushNotificationConfig": {"url": hook.url}}}
        with Caller(llm.strands.url).events("message/stream", params) as events:
            assert states(events)[-1] == "completed"
        eventually(lambda: len(hook.requests) == 4)
        assert heard(hook) == ["submitted", "working", "completed", "completed"]


def test_a_webhook_that_hangs_holds_up_no_other_on_its_host_or_of_its_task(tmp_path):
    released = threading.Event()
    changes = ["submitted", "working", "completed"]

    def answer(request):
        if request.route == "/hangs":
            released.wait(30)
        request.reply()

    def healthy():
        return [each.json["status"]["state"] for each in hook.requests if each.route == "/healthy"]

    async def notify():
        database = Database(Settings(database_url=f"sqlite:///{tmp_path}/agents.db"))
        async with database.opened():
            webhooks = Webhooks(database, ["127.0.0.1"])

            async def run_task(task_id, paths, states):
                for path in paths:
                    config = PushNotificationConfig(id=path, url=f"{hook.url}/{path}")
                    await webhooks.set_info(task_id, registered_in("0.3", config))
                for state in map(TaskState, states):
                    webhooks.notify(Task(id=task_id, context_id="c", status=TaskStatus(state=state)))

            for number in range(110):
                await run_task(str(number), ["hangs"], ["working"])
            await run_task("last", ["hangs", "healthy"], changes)
            try:
                async with asyncio.timeout(8):  # A post that hangs is given up after 10 s.
                    while len(healthy()) < len(changes):
                        await asyncio.sleep(0.02)
            finally:
                released.set()
                await webhooks.close()

    with Double(answer) as hook:
        asyncio.run(notify())
    assert healthy() == changes


def test_only_listed_hosts_are_called_and_no_redirect_is_followed(world):
    with (
        Double() as other,
        Double(lambda request: request.reply(307, headers={"location": other.url})) as listed,
    ):
        (child,) = world.children(HELD_AGENT, ONETREE_WEBHOOK_HOSTS=f" LocalHost:{listed.port}/, ")
        caller, near, far = Caller(child.url), f"127.0.0.1:{listed.port}", f"127.0.0.1:{other.port}"
        task = caller.start("listed", {"url": listed.url})
        for url in (
            other.url,
            f"http://{near}@{far}",
            f"http://{far}#@{near}",
            f"http://{far}\\@{near}x",
            f"ftp://{near}",
            "http://[",
            "",
        ):
            hook = {"pushNotificationConfig": {"url": url}}
            assert caller.error("message/send", {**message("unlisted"), "configuration": hook}) == -32602
            assert caller.error(f"{CONFIG}/set", {"taskId": task["id"], **hook}) == -32602
        injected = {"pushNotificationConfig": {"url": listed.url, "token": "a\r\nCookie: b"}}
        assert caller.error(f"{CONFIG}/set", {"taskId": task["id"], **injected}) == -32602
        heard(listed)
        eventually(lambda: child.log.count("was not delivered: HTTP 307") == 3)
    assert other.requests == []


@pytest.mark.parametrize("key", ["pushNotificationConfig", "push_notification_config"])
def test_with_no_host_listed_they_are_off(offline, key):
    caller = Caller(offline.strands.url)
    with Double() as hook:
        assert (
            caller.error("message/send", {**message("hooks"), "configuration": {key: {"url": hook.url}}})
            == -32003
        )
        assert caller.error(f"{CONFIG}/list", {"id": "any"}) == -32003
