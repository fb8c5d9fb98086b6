"""The parent's tools: whom they contact, and what they tell the model."""

import asyncio
import json

import pytest

from onetree.agents.delegation import ChildrenToolProvider
from tests.harness.client import Caller
from tests.harness.doubles import Double
from tests.harness.foreign_agent import parent_of, send
from tests.harness.processes import free_port, http


def test_the_model_sees_the_stock_names_and_arguments():
    specs = {tool.tool_name: tool.tool_spec["inputSchema"]["json"] for tool in ChildrenToolProvider([]).tools}
    assert {name: list(schema["properties"]) for name, schema in specs.items()} == {
        "a2a_list_discovered_agents": [],
        "a2a_send_message": ["message_text", "target_agent_url"],
    }


def test_localhost_case_and_a_trailing_slash_make_no_difference(llm):
    url = f" HTTP://LocalHost:{llm.strands.port}/"
    assert send(parent_of(llm.strands.url), url) == ("success", "w0 w1 w2 w3 w4")


@pytest.mark.parametrize(
    "shape", ["{other}", "{child}@{host}", "{child}/../x", "{child}.{host}", "http://[", ""]
)
def test_an_address_that_the_model_made_up_is_not_contacted(llm, shape):
    with Double() as other:
        url = shape.format(other=other.url, child=llm.strands.url, host=other.url.removeprefix("http://"))
        status, text = send(parent_of(llm.strands.url, token="secret"), url)
    assert (status, other.requests) == ("error", [])
    assert text.endswith(f"Use one of: {llm.strands.url}")


def test_a_card_or_a_redirect_cannot_send_the_token_elsewhere(llm):
    card = http.get(f"{llm.strands.url}/.well-known/agent-card.json").json()

    def answer(request):
        if request.command == "GET":
            return request.reply(200, {**card, "url": other.url})
        request.reply(307, headers={"location": other.url})

    with Double() as other, Double(answer) as child:
        status, _ = send(parent_of(child.url, token="secret"), child.url)
    assert (status, other.requests) == ("error", [])


def test_a_child_that_comes_up_late_is_found(llm):
    card, port = http.get(f"{llm.langchain.url}/.well-known/agent-card.json").json(), free_port()
    parent = parent_of(llm.strands.url, f"http://127.0.0.1:{port}")

    def listed():
        return json.loads(parent.tool.a2a_list_discovered_agents()["content"][0]["text"])

    assert str(port) in listed()["unavailable"]
    with Double(lambda request: request.reply(200, card), port):
        assert [agent["name"] for agent in listed()["agents"]] == ["strands-expert", "langchain-expert"]


@pytest.mark.parametrize(
    ("question", "asked"),
    [
        ("How do hooks work?", {"strands"}),
        ("ラングチェーンでベクトルストアを使うには？", {"langchain"}),
        ("How do I define a tool in Strands and in LangGraph?", {"strands", "langchain"}),
    ],
)
def test_the_offline_model_routes_by_the_cards(offline, question, asked):
    parent = parent_of(offline.strands.url, offline.langchain.url)
    result = asyncio.run(parent.invoke_async(question))
    calls = [
        block["toolUse"]["input"] for m in parent.messages for block in m["content"] if "toolUse" in block
    ]
    assert {call["target_agent_url"] for call in calls[1:]} == {getattr(offline, name).url for name in asked}
    assert "**Source:**" in str(result)
    assert result.metrics.accumulated_usage["totalTokens"] == 0


def test_the_offline_expert_says_when_it_finds_nothing(offline):
    task = Caller(offline.strands.url).send("How do I bake sourdough bread?")
    assert task["artifacts"][0]["parts"] == [
        {"kind": "text", "text": "The documentation has nothing on that."}
    ]
