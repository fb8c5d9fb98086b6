"""The history that the LangChain runtime shares with Strands is always one that a provider accepts."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from onetree.agents.langchain_runtime.history import UNANSWERED, WINDOW, History

pytestmark = pytest.mark.fast

rounds = st.lists(st.lists(st.sampled_from(["search_docs", "ask_user"]), min_size=1, max_size=3), max_size=4)


def turn(number, rounds):
    """Its messages, and whether it stopped at a question back."""
    messages = [HumanMessage(f"question {number}")]
    for at, names in enumerate(rounds):
        calls = [{"id": f"{number}-{at}-{n}", "name": name, "args": {}} for n, name in enumerate(names)]
        messages += [AIMessage("", tool_calls=calls)]
        messages += [ToolMessage("found", tool_call_id=c["id"]) for c in calls if c["name"] != "ask_user"]
        if "ask_user" in names:
            return messages, True
    return [*messages, AIMessage("answer")], False


@given(st.lists(rounds, min_size=1, max_size=20))
def test_it_is_bounded_starts_with_a_question_and_answers_every_call(turns):
    stored = {}
    for number, each in enumerate(turns):
        messages, asked = turn(number, each)
        History(stored).add(messages, f"task {number}" if asked else None)
        stored = json.loads(json.dumps(stored))

    history = History(stored)
    assert not history.take_reply("another task", "wrong")
    assert history.take_reply(f"task {number}", "reply") == asked
    assert len(stored["strands"]["data"]["messages"]) <= WINDOW
    kept = history.messages()
    assert kept[0].type == "human"
    assert [m.text for m in kept if m.type == "human"][-1] == f"question {number}"
    names = {call["id"]: call["name"] for m in kept if m.type == "ai" for call in m.tool_calls}
    assert sorted(m.tool_call_id for m in kept if m.type == "tool") == sorted(names)
    for result in (m for m in kept if m.type == "tool"):
        to_a_question = "reply" if result.tool_call_id.startswith(f"{number}-") else UNANSWERED
        assert result.text == (to_a_question if names[result.tool_call_id] == "ask_user" else "found")
