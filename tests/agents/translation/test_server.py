"""A served agent, as callers of A2A 1.0 see it over JSON-RPC and over HTTP+JSON."""

import secrets
import sqlite3
from contextlib import closing

import pytest

from tests.harness.client import Caller, text_of, words
from tests.harness.client_1_0 import BINDINGS, NewCaller, message, state_of
from tests.harness.doubles import Double
from tests.harness.environments import FOLDER
from tests.harness.issuer import Issuer
from tests.harness.processes import World, http
from tests.harness.waiting import eventually

ASK_BACK, SLOW = "tck-input-required", "test-resubscribe-message-id"
AT_ONCE = {"returnImmediately": True}


@pytest.fixture(scope="module")
def issuer():
    with Issuer() as issuer:
        yield issuer


@pytest.fixture(scope="module")
def world_of_agent(tmp_path_factory, issuer):
    limits = {"ONETREE_MAX_WORKING": 1, "ONETREE_MAX_QUEUED": 1, "ONETREE_WEBHOOK_HOSTS": "127.0.0.1"}
    with World(tmp_path_factory.mktemp("scripted"), **issuer.env, **limits) as world:
        yield world


@pytest.fixture(scope="module")
def agent(world_of_agent):
    return world_of_agent.serve("child", FOLDER / "kit_agent.py").ready()


@pytest.fixture
def token(issuer):
    """That of a caller who has no tasks yet."""
    return issuer.token(sub=secrets.token_hex(8))


@pytest.fixture(params=BINDINGS)
def caller(request, agent, token):
    return NewCaller(agent.url, request.param, token)


def test_one_card_has_the_fields_of_both_versions_and_can_be_cached(agent):
    response = http.get(address := f"{agent.url}/.well-known/agent-card.json")
    card = response.json()
    assert (card["url"], card["preferredTransport"]) == (f"{agent.url}/", "JSONRPC")
    assert [tuple(each.values()) for each in card["supportedInterfaces"]] == [
        (f"{agent.url}/", "JSONRPC", "1.0"),
        (agent.url, "HTTP+JSON", "1.0"),
        (f"{agent.url}/", "JSONRPC", "0.3"),
    ]
    assert http.get(address, headers={"if-none-match": response.headers["etag"]}).status_code == 304


def test_each_kind_of_part_arrives_and_the_task_can_be_read_in_either_version(caller, token):
    parts = [
        {"text": "Hi", "metadata": {"snake_case": 1}},
        {"raw": "aGk=", "filename": "hi.txt", "mediaType": "text/plain"},
        {"data": {"kind": "mine", "task_id": None}},
        {"data": [1, 2], "mediaType": "application/geo+json"},
        {"text": "# Hi", "mediaType": "text/markdown", "filename": "hi.md"},
    ]
    task = caller.send(parts=parts)
    assert (state_of(task), task["artifacts"][0]["parts"]) == ("COMPLETED", [{"text": "Hello"}])
    assert task["status"]["timestamp"].endswith("Z")
    assert task["history"][0]["parts"] == parts
    assert caller.call("GetTask", {"id": task["id"]}) == task
    assert not caller.call("GetTask", {"id": task["id"], "historyLength": 0}).get("history")
    old = Caller(caller.url, token).call("tasks/get", {"id": task["id"]})
    assert [part["kind"] for part in old["history"][0]["parts"]] == ["text", "file", "data", "data", "text"]


def test_a_list_has_the_callers_own_tasks_newest_first_in_pages(caller, issuer):
    NewCaller(caller.url, token=issuer.token(sub="another")).send(contextId="shared")
    waiting = caller.send(ASK_BACK, contextId="shared")
    done = [caller.send() for _ in range(4)]
    newest_first = [task["id"] for task in (*reversed(done), waiting)]

    def ids(**query):
        return [task["id"] for task in caller.call("ListTasks", query)["tasks"]]

    first = caller.call("ListTasks", {"pageSize": 3})
    assert ([task["id"] for task in first["tasks"]], first["totalSize"]) == (newest_first[:3], 5)
    assert not any("artifacts" in task for task in first["tasks"])
    later = caller.send()
    second = caller.call("ListTasks", {"pageSize": 3, "pageToken": first["nextPageToken"]})
    assert ([task["id"] for task in second["tasks"]], second["nextPageToken"]) == (newest_first[3:], "")
    assert ids(contextId="shared") == ids(status="TASK_STATE_INPUT_REQUIRED") == [waiting["id"]]
    assert ids(statusTimestampAfter=done[-1]["status"]["timestamp"]) == [later["id"], done[-1]["id"]]
    assert caller.call("ListTasks", {"pageSize": 1, "includeArtifacts": True})["tasks"] == [later]


def test_each_webhook_is_told_in_the_version_that_registered_it(caller, token):
    old_caller = Caller(caller.url, token)
    with Double() as with_message, Double() as new, Double() as old:
        auth = {"scheme": "Bearer", "credentials": "hook-key"}
        hook = {"taskPushNotificationConfig": {"url": with_message.url, "authentication": auth}}
        task_id = caller.send(ASK_BACK, hook)["id"]
        caller.call("CreateTaskPushNotificationConfig", {"taskId": task_id, "url": new.url})
        config = {"taskId": task_id, "pushNotificationConfig": {"url": old.url}}
        old_caller.call("tasks/pushNotificationConfig/set", config)
        assert len(caller.call("ListTaskPushNotificationConfigs", {"taskId": task_id})["configs"]) == 3
        assert "protocolVersion" not in str(
            old_caller.call("tasks/pushNotificationConfig/list", {"id": task_id})
        )
        old_caller.send("Go on", taskId=task_id)
        for each in (with_message, new, old):
            eventually(lambda each=each: any(b"completed" in r.body.lower() for r in each.requests), "a push")
    assert old.requests[-1].json == old_caller.call("tasks/get", {"id": task_id})
    assert new.requests[-1].json == {"task": caller.call("GetTask", {"id": task_id})}
    assert with_message.requests[-1].json == new.requests[-1].json
    assert with_message.requests[-1].headers["authorization"] == "Bearer hook-key"


def test_a_subscription_lasts_through_questions_until_the_task_ends(caller):
    task = {"id": caller.send(ASK_BACK)["id"]}
    with caller.events("SubscribeToTask", task) as events:
        assert state_of(next(events)["task"]) == "INPUT_REQUIRED"
        caller.send(ASK_BACK, taskId=task["id"])
        assert any(state_of(event) == "INPUT_REQUIRED" for event in events)
        caller.send(taskId=task["id"])
        rest = list(events)
    assert text_of(*(event.get("artifactUpdate", {}) for event in rest)) == "Hello"
    assert state_of(rest[-1]["statusUpdate"]) == "COMPLETED"
    assert not any("task" in event for event in rest)
    assert caller.reason("SubscribeToTask", task) == "UNSUPPORTED_OPERATION"


def test_a_subscription_that_wakes_in_the_middle_of_an_answer_gets_each_word_once(llm):
    caller = NewCaller(llm.strands.url)
    task = caller.send(parts=[{"text": "vague words=12 pause=0.05"}])
    with caller.events("SubscribeToTask", {"id": task["id"]}) as events:
        next(events)
        caller.send(configuration=AT_ONCE, taskId=task["id"], parts=[{"text": "words=12 pause=0.05"}])
        assert text_of(*(event.get("artifactUpdate", {}) for event in events)) == words(12)


@pytest.mark.parametrize("binding", BINDINGS)
def test_a_langchain_child_streams_in_1_0_too(llm, binding):
    with NewCaller(llm.langchain.url, binding).events("SendStreamingMessage", message()) as events:
        first, *updates, last = events
    assert (state_of(first["task"]), state_of(last["statusUpdate"])) == ("SUBMITTED", "COMPLETED")
    assert text_of(*(event.get("artifactUpdate", {}) for event in updates)) == words(5)
    assert "final" not in last["statusUpdate"]


def test_a_task_goes_on_when_its_caller_leaves_the_stream_and_can_be_canceled(caller):
    with caller.events("SendStreamingMessage", message(SLOW)) as events:
        task = {"id": next(events)["task"]["id"]}
    with caller.events("SubscribeToTask", task) as events:
        assert state_of(next(events)) in ("SUBMITTED", "WORKING")
        assert state_of(caller.call("CancelTask", task)) == state_of(list(events)[-1]) == "CANCELED"
    assert caller.reason("CancelTask", task) == "TASK_NOT_CANCELABLE"
    assert caller.reason("SendMessage", message(taskId=task["id"])) == "UNSUPPORTED_OPERATION"


def test_auth_is_that_of_0_3(caller, issuer):
    task_id = caller.send(ASK_BACK)["id"]
    nobody = NewCaller(caller.url, caller.binding, "wrong")
    another = NewCaller(caller.url, caller.binding, issuer.token(sub="another"))
    assert nobody.respond("ListTasks", {}).status_code == 401
    for method, params in (
        *((method, {"id": task_id}) for method in ("GetTask", "CancelTask", "SubscribeToTask")),
        ("SendMessage", message(taskId=task_id)),
        ("ListTaskPushNotificationConfigs", {"taskId": task_id}),
        ("CreateTaskPushNotificationConfig", {"taskId": task_id, "url": caller.url}),
    ):
        assert nobody.respond(method, params).status_code == 401
        assert another.reason(method, params) == "TASK_NOT_FOUND"


def test_the_limits_are_those_of_0_3(caller):
    assert caller.respond("SendMessage", message(parts=[{"text": "x" * (10 << 20)}])).status_code == 413
    taken = [caller.send(SLOW, AT_ONCE) for _ in range(2)]
    for method in ("SendMessage", "SendStreamingMessage"):
        busy = caller.respond(method, message())
        assert (busy.status_code, busy.headers["retry-after"]) == (503, "5")
    for task in reversed(taken):
        caller.call("CancelTask", {"id": task["id"]})


BAD_PARAMS = [
    ("SendMessage", {}),
    ("SendMessage", message(parts=[])),
    ("SendMessage", message(parts="Hi")),
    ("SendMessage", message(parts=["Hi"])),
    ("SendMessage", message(parts=[{}])),
    ("SendMessage", message(parts=[{"text": "Hi"}, {"file": {"uri": "in the shape of 0.3"}}])),
    ("SendMessage", message(parts=[{"text": 7}])),
    ("SendMessage", message(parts=[{"text": "Hi"}] * 101)),
    ("SendMessage", message(parts=[{"raw": 7}])),
    ("SendMessage", message(parts=[{"data": 7, "metadata": 7}])),
    ("SendMessage", message(role="ROLE_KING")),
    ("SendMessage", message(contextId="x" * 201)),
    ("SendMessage", message(taskId=["x"])),
    ("SendMessage", message() | {"configuration": {"returnImmediately": "yes"}}),
    ("SendMessage", message() | {"configuration": {"taskPushNotificationConfig": {"url": "no address"}}}),
    ("SendStreamingMessage", message(parts=[{"text": " "}])),
    ("GetTask", {"id": "x", "historyLength": -1}),
    ("ListTasks", {"pageSize": 0}),
    ("ListTasks", {"pageSize": 101}),
    ("ListTasks", {"pageToken": "made-up"}),
    ("ListTasks", {"status": "TASK_STATE_BORED"}),
    ("ListTasks", {"statusTimestampAfter": "yesterday"}),
    ("ListTasks", {"statusTimestampAfter": "0001-01-01T00:00:00+09:00"}),
    ("ListTasks", {"contextId": "\0"}),
]


def test_a_bad_request_gets_its_reason_and_makes_no_task(caller, agent):
    for method, params in BAD_PARAMS:
        assert caller.reason(method, params) == "INVALID_PARAMS", params
    image = {"raw": "aGk=", "mediaType": "image/png"}
    assert caller.reason("SendMessage", message(parts=[image])) == "CONTENT_TYPE_NOT_SUPPORTED"
    assert caller.call("ListTasks", {}) == {"tasks": [], "pageSize": 50, "totalSize": 0, "nextPageToken": ""}
    caller.headers["A2A-Version"] = "2.0"
    assert caller.reason("SendMessage", message()) == "VERSION_NOT_SUPPORTED"
    for method in ("message/send", "message/stream", "tasks/get", "MethodOfTomorrow"):
        call = {"jsonrpc": "2.0", "id": 7, "method": method, "params": {"id": "x"}}
        reply = http.post(agent.url, json=call, headers=caller.headers).json()
        assert (reply["id"], reply["error"]["code"]) == (7, -32009)
    assert "Traceback" not in agent.log


def test_a_page_has_a_limit_of_size_and_the_pages_have_every_task(agent, token):
    caller = NewCaller(agent.url, token=token)

    def with_photo(megabytes):
        return [{"text": "Look"}, {"raw": "A" * (megabytes << 20), "mediaType": "image/png"}]

    brief = {"historyLength": 0}
    huge = caller.send(ASK_BACK, brief, parts=with_photo(6))
    caller.send("plain", brief, parts=with_photo(6), taskId=huge["id"])
    others = [caller.send("plain", brief, parts=with_photo(4))["id"] for _ in range(3)]
    first = caller.call("ListTasks", {})
    second = caller.call("ListTasks", {"pageToken": first["nextPageToken"]})
    assert [task["id"] for task in first["tasks"]] == [others[2], others[1]]
    assert [task["id"] for task in second["tasks"]] == [others[0], huge["id"]]
    assert (state_of(second["tasks"][1]), "history" in second["tasks"][1]) == ("COMPLETED", False)
    assert second["nextPageToken"] == ""


def test_a_task_that_is_stored_badly_does_not_fail_its_page(world_of_agent, agent, token):
    caller = NewCaller(agent.url, token=token)
    halved, damaged, good = (caller.send()["id"] for _ in range(3))
    with closing(sqlite3.connect(world_of_agent.home / "agents.db")) as database, database:
        change = "UPDATE onetree_tasks SET artifacts = replace(artifacts, ?, ?) WHERE id = ?"
        database.execute(change, ("Hello", "Hello \\ud83d", halved))
        database.execute(change, ("parts", "damaged", damaged))
    listed = caller.call("ListTasks", {"includeArtifacts": True})["tasks"]
    assert [(task["id"], state_of(task), text_of(task)) for task in listed] == [
        (good, "COMPLETED", "Hello"),
        (damaged, "COMPLETED", ""),
        (halved, "COMPLETED", "Hello \ufffd"),
    ]
