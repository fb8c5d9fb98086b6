"""A burst is queued up to the limit, and refused as busy past it, in both versions of A2A."""

import asyncio
import secrets

import httpx
import pytest

from tests.harness.client import Caller, message, states, text_of
from tests.harness.processes import HELD_AGENT, World, http
from tests.harness.waiting import eventually

WORKING, QUEUED = 2, 30
BUSY = "The agent is busy. Try again in 5 s."


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    limits = {"ONETREE_MAX_WORKING": WORKING, "ONETREE_MAX_QUEUED": QUEUED}
    with World(tmp_path_factory.mktemp("bursts"), **limits) as world:
        yield world.serve("child", HELD_AGENT).ready()


@pytest.fixture(scope="class")
def full(agent):
    """The tasks that fill the agent. Their callers have left."""
    caller = Caller(agent.url)
    held = [caller.start("hold") for _ in range(WORKING + QUEUED)]
    yield held
    for task in reversed(held):
        caller.post("tasks/cancel", {"id": task["id"]})
    eventually(lambda: http.get(f"{agent.url}/ping").json()["status"] == "Healthy")


def new_message():
    return {"message": {"messageId": secrets.token_hex(8), "role": "ROLE_USER", "parts": [{"text": "hi"}]}}


class TestWhenFull:
    @pytest.mark.parametrize(
        "method", ["message/send", "message/stream", "SendMessage", "SendStreamingMessage"]
    )
    def test_json_rpc_is_refused_with_a_time_to_come_back(self, agent, full, method):
        response = Caller(agent.url).post(method, message("hi") if "/" in method else new_message())
        assert (response.status_code, response.headers["retry-after"]) == (503, "5")
        assert response.json() == {"jsonrpc": "2.0", "id": 1, "error": {"code": -32000, "message": BUSY}}
        assert agent.log.count("Messages are refused as busy, because 32 tasks") == 1

    @pytest.mark.parametrize("path", ["message:send", "message:stream"])
    def test_so_is_http_json(self, agent, full, path):
        response = http.post(f"{agent.url}/{path}", json=new_message(), headers={"A2A-Version": "1.0"})
        assert (response.status_code, response.headers["retry-after"]) == (503, "5")
        assert response.json()["error"].items() >= {"status": "UNAVAILABLE", "message": BUSY}.items()

    def test_queued_tasks_can_be_read_and_canceled_and_start_in_order(self, agent, full):
        caller = Caller(agent.url)
        assert list(map(caller.state, full)) == ["working"] * WORKING + ["submitted"] * QUEUED
        with caller.events("tasks/resubscribe", {"id": full[2]["id"]}) as events:
            first = next(events)
            caller.call("tasks/cancel", {"id": full[2]["id"]})
            assert states([first, *events]) == ["submitted", "canceled"]
        full.append(caller.start("hold"))
        caller.call("tasks/cancel", {"id": full[0]["id"]})
        eventually(lambda: caller.state(full[3]) == "working")
        assert [caller.state(task) for task in full].count("working") == WORKING


def test_a_message_that_is_refused_for_a_fault_keeps_no_place(agent):
    caller = Caller(agent.url)
    for _ in range(WORKING + QUEUED + 1):
        assert caller.error("message/stream", message("hi", taskId="nobody")) == -32001
    assert caller.send("hi")["status"]["state"] == "completed"


def test_of_a_burst_exactly_the_limit_is_taken_and_each_such_turn_is_saved(agent):
    caller = Caller(agent.url)
    held = [caller.start("hold") for _ in range(WORKING)]

    async def burst():
        async with httpx.AsyncClient(trust_env=False, timeout=60) as client:
            calls = (
                {"jsonrpc": "2.0", "id": 1, "method": "message/send", "params": message("hi")}
                for _ in range(2 * QUEUED)
            )
            replies = asyncio.as_completed([client.post(agent.url, json=call) for call in calls])
            refused = [await next(replies) for _ in range(QUEUED)]
            for task in held:
                caller.call("tasks/cancel", {"id": task["id"]})
            return refused, [(await reply).json()["result"] for reply in replies]

    refused, answered = asyncio.run(burst())
    assert {response.status_code for response in refused} == {503}
    assert [caller.state(task) for task in answered] == ["completed"] * QUEUED
    again = [caller.send("hi", contextId=task["contextId"]) for task in answered]
    assert set(map(text_of, again)) == {"turn 2"}
