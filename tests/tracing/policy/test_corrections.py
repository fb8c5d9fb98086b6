"""What the policy mends on a span: its status, and a root's question and answer."""

import json

import pytest

from onetree import default_rules
from onetree.analysis.cleaning import clean
from onetree.analysis.tree import Tree
from onetree.tracing.policy import Policy
from onetree.tracing.span import Event
from tests.harness.traces import agent, chat, hop, node, tool, trace

pytestmark = [pytest.mark.fast, pytest.mark.library]


def cleaned_root(top):
    return clean(Tree(trace(top)), Policy(default_rules()))[0]


@pytest.mark.parametrize(
    ("error_type", "status", "error"),
    [
        ("tool_error", None, "tool_error"),
        ("ValueError", "No such order", "No such order"),
        ("asyncio.CancelledError", "", None),
        ("langgraph.errors.GraphInterrupt", "May I?", None),
        ("langgraph.errors.ParentCommand", "Command(goto='next')", None),
        (None, "GraphInterrupt: (Interrupt(value='May I?'),)", None),
        ("KeyError", "GraphInterrupt", "GraphInterrupt"),
    ],
)
def test_a_span_is_an_error_if_it_failed_and_not_if_it_paused(error_type, status, error):
    span = cleaned_root(node("review", attributes={"error.type": error_type}, error=status))
    assert span.error == error


@pytest.mark.parametrize(
    ("raised", "status", "error"),
    [
        ("pydantic_ai.exceptions.ApprovalRequired", "", None),
        ("pydantic_ai.exceptions.CallDeferred", "", None),
        ("ValueError", "", ""),
        ("pydantic_ai.exceptions.ApprovalRequired", "Nobody is there to ask", "Nobody is there to ask"),
    ],
)
def test_a_pause_that_only_an_event_names_is_no_error(raised, status, error):
    events = (Event("exception", 0, {"exception.type": raised}),)
    assert cleaned_root(node("running tool", error=status, events=events)).error == error


def call(asked, answered, **more):
    said = {
        "gen_ai.input.messages": json.dumps([{"role": "user", "content": asked}]),
        "gen_ai.output.messages": json.dumps([{"role": "assistant", "content": answered}]),
    }
    return chat(attributes=said | more)


STEPS = call("Why?", "Let me look."), tool("ask", agent("b", call("How?", "So."))), call("So.", "Because.")
HANDED_OVER = hop("client", attributes={"input.value": "Why?", "output.value": "Ask b."})


@pytest.mark.parametrize(
    ("top", "texts"),
    [
        (node("invoke_workflow a", agent("a", *STEPS)), ("Why?", "Because.")),
        (agent("a", STEPS[0], HANDED_OVER), ("Why?", "Ask b.")),
        (agent("a", *STEPS, attributes={"input.value": "Mine"}), ("Mine", "Because.")),
        (agent("a", *STEPS, error="It broke"), ("Why?", None)),
        (agent("a", call("Why?", "Because.", **{"onetree.content_off": True})), (None, None)),
        (node("nightly job", *STEPS), (None, None)),
    ],
    ids=["a workflow", "a remote agent", "its own", "failed", "content off", "no agent"],
)
def test_an_agent_that_is_the_root_has_the_question_and_the_answer(top, texts):
    attributes = cleaned_root(top).attributes
    assert (attributes.get("input.value"), attributes.get("output.value")) == texts
