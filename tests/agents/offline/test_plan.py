"""What the offline model says and calls, with its tools' results given."""

import json

import pytest

from onetree.agents.docs import words
from onetree.agents.docs.passages import NOTHING
from onetree.agents.offline.answers import EXPERT_OFFER, NO_MORE, best_passage
from onetree.agents.offline.plan import next_step

pytestmark = pytest.mark.fast

CARDS = [
    {"name": name, "url": name, "description": f"Knows {name}.", "skills": []}
    for name in ("strands", "langchain")
]


def converse(lines, tools):
    """The answers and the calls, when each tool is a function whose parameters are its schema."""
    specs = [
        {"name": name, "inputSchema": {"json": {"properties": dict.fromkeys(tool.__code__.co_varnames)}}}
        for name, tool in tools.items()
    ]
    messages, answers, calls = [], [], []
    for line in lines:
        messages.append({"role": "user", "content": [{"text": line}]})
        while not isinstance(step := next_step(messages, specs), str):
            for call in step:
                calls.append(call.arguments)
                use = {"toolUseId": len(calls), "name": call.name, "input": call.arguments}
                result = {"toolUseId": len(calls), "content": [{"text": tools[call.name](**call.arguments)}]}
                messages.append({"role": "assistant", "content": [{"toolUse": use}]})
                messages.append({"role": "user", "content": [{"toolResult": result}]})
        answers.append(step)
    return answers, calls


def ask_parent(line, **replies):
    tools = {
        "a2a_list_discovered_agents": lambda: json.dumps({"agents": CARDS}),
        "a2a_send_message": lambda message_text, target_agent_url: replies.get(target_agent_url, NOTHING),
    }
    (answer,), calls = converse([line], tools)
    return answer, [call["target_agent_url"] for call in calls[1:]]


def search(query, skip=0):
    return "\n\n".join(f"**Source:** `{name}` (p 1)\n\nOn {name}." for name in "abcd"[skip:][:3]) or NOTHING


@pytest.mark.parametrize("line", ["hi", "thanks!", "Hello there, what can you do?", "ありがとうございます"])
def test_a_greeted_parent_asks_nobody_and_says_what_it_can_do(line):
    answer, asked = ask_parent(line)
    assert asked == []
    assert answer.endswith("- **strands**: Knows strands.\n- **langchain**: Knows langchain.")


@pytest.mark.parametrize("line", ["Hi, how do hooks work?", "help with hooks", "history", "", "langchain"])
def test_a_question_is_no_small_talk(line):
    assert not words.is_small_talk(line)


def test_the_parent_says_what_it_can_do_only_if_no_child_found_anything():
    answer, _ = ask_parent("What is the capital of France?")
    assert (answer.count(NOTHING), answer.count("Knows")) == (1, 2)
    assert ask_parent("hooks", strands="Hooks are callbacks.")[0] == "## strands\n\nHooks are callbacks."


def test_a_name_with_a_typo_still_chooses_the_child():
    assert ask_parent("trm mesages in langchian")[1] == ["langchain"]


def test_more_goes_on_to_the_next_passage_until_there_is_none():
    lines = ["hooks", "Tell me more", "thanks", "more", "もっと詳しく", "go on", "more on swarms"]
    answers, calls = converse(lines, {"search": search})
    assert answers[0] == '**Source:** `a` (p 1)\n\nOn a.\n\nSay "more" for `b` and `c`.'
    assert answers[1].startswith("**Source:** `b`")
    assert answers[2] == EXPERT_OFFER
    assert answers[4:6] == ["**Source:** `d` (p 1)\n\nOn d.", NO_MORE]
    assert [call.get("skip") for call in calls] == [None, 1, 2, 3, 4, None]


def test_a_search_that_cannot_skip_is_not_repeated_and_an_agent_that_cannot_ask_back_searches():
    tools = {"search": lambda query: f"Found {query}"}
    assert converse(["How?", "more"], tools)[0] == ["Found How?", NO_MORE]


def test_thanks_ends_a_question_back():
    answers, _ = converse(["langchain"], {"search": search, "ask_user": lambda question: "ok, thanks"})
    assert answers == [EXPERT_OFFER]


@pytest.mark.parametrize("text", ["```python\n" + "line\n" * 50 + "```", "word " * 500])
def test_a_long_passage_is_cut_to_a_screen_with_its_code_block_closed(text):
    answer = best_passage(f"**Source:** `a` (p 1)\n\n{text}")
    assert len(answer.splitlines()) <= 26
    assert len(answer) < 1410
    assert (answer.count("…"), answer.count("```") % 2) == (1, 0)
