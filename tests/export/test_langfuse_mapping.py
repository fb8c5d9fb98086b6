"""What Langfuse makes of a span after the mapping, and what reading it back gives."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onetree.export.langfuse_mapping import for_langfuse
from onetree.export.otlp import to_otlp
from onetree.testing import from_otlp
from onetree.tracing.policy.messages import read_chat
from onetree.tracing.span import Event
from tests.harness.langfuse import observation
from tests.harness.message_shapes import FUNCTION, SHAPES, STRANDS_TOOL, genai
from tests.harness.traces import IN, OUT, agent, chat, node, read, trace

pytestmark = [pytest.mark.fast, pytest.mark.library]

CALL = {"id": "c1", "type": "function", "function": {"name": "weather", "arguments": '{"city": "東京"}'}}
SHOWN = {
    "messages": [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Weather?"},
        {"role": "assistant", "content": "", "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": "c1", "content": "Sunny"},
    ],
    "tools": [{"type": "function", "function": FUNCTION}],
}
STRANDS = genai("user", [{"text": "Sunny"}], STRANDS_TOOL)
LANGCHAIN = genai("tool", "Sunny", {"type": "function", **FUNCTION})


def sent(top):
    return from_otlp(for_langfuse(to_otlp(trace(top))))[0]


def model_call(attributes, **fields):
    return node("chat", attributes={"gen_ai.request.model": "gpt-4o", **attributes}, **fields)


@pytest.mark.parametrize(
    "call",
    [
        model_call(STRANDS),
        model_call(LANGCHAIN),
        model_call(SHAPES["ADK"]),
        model_call({}, events=[Event("gen_ai.client.inference.operation.details", 1, STRANDS)]),
    ],
)
def test_a_model_call_is_sent_once_as_a_chat_and_reads_back(call):
    row = observation(span := sent(call))
    assert json.loads(row["input"]) == SHOWN
    assert json.loads(row["output"]) == {"role": "assistant", "content": "It is sunny."}
    assert [repr(span).count(words) for words in ("Be brief", "Weather?", "It is sunny", "Looks it")] == [
        1
    ] * 4
    before, (after,) = read_chat(STRANDS), read(json.dumps([row]))
    back = read_chat(after.attributes)
    assert (back.input, back.output, back.tools) == (before.input, before.output, before.tools)


@pytest.mark.parametrize(
    "odd",
    [
        {"gen_ai.input.messages": STRANDS["gen_ai.input.messages"][:60] + "…[cut: 9 more characters]"},
        {"gen_ai.output.messages": '[{"novel": 1}]'},
        {"gen_ai.tool.definitions": "[7]"},
        {"onetree.raw": True},
    ],
)
def test_content_that_is_cut_unknown_or_raw_goes_as_it_is(odd):
    (span,) = trace(call := model_call(STRANDS | odd))
    attributes = sent(call).attributes
    attributes.pop("langfuse.observation.metadata.agent", None)
    attributes.pop("langfuse.trace.tags", None)
    assert attributes == span.attributes


@pytest.mark.parametrize(
    ("attributes", "error", "tokens"),
    [
        ({}, "HTTP 400", 0),
        ({"onetree.cancelled": True}, None, 0),
        ({IN: 90}, "The stream broke", 90),
        ({IN: 90, OUT: 6, "onetree.cancelled": True}, None, 96),
        ({"langfuse.observation.usage_details": '{"input": 7}'}, "The stream broke", 7),
    ],
)
def test_a_failed_or_cancelled_call_costs_only_what_it_reported(attributes, error, tokens):
    row = observation(sent(model_call(STRANDS | attributes, error=error)))
    assert row["totalUsage"] == sum(read(json.dumps([row]))[0].tokens) == tokens


def test_a_completed_call_without_usage_is_left_to_langfuses_estimate():
    assert observation(sent(model_call(STRANDS)))["totalUsage"] > 0


def test_the_usage_of_an_agent_without_model_spans_is_counted():
    row = observation(sent(agent("a", attributes={IN: 100, OUT: 10})))
    assert (row["type"], row["totalUsage"]) == ("AGENT", 110)
    assert read(json.dumps([row]))[0].attributes["gen_ai.operation.name"] == "invoke_agent"


@pytest.mark.parametrize("raw", [{}, {"onetree.raw": True}], ids=["filtered", "raw"])
def test_a_root_shows_the_plain_question_though_it_lists_its_tools(raw):
    said = {"input.value": "Weather?", "gen_ai.tool.definitions": STRANDS["gen_ai.tool.definitions"], **raw}
    root = agent("a", attributes=said)
    assert json.loads(observation(trace(root)[0])["input"])["prompt"] == "Weather?"
    assert observation(sent(root))["input"] == "Weather?"


def test_a_root_above_failed_calls_is_a_warning_unless_it_failed_itself():
    failed = {"onetree.failed_agents": ["poet", "critic"]}
    rows = [observation(sent(agent("a", attributes=failed, error=error))) for error in (None, "No answer")]
    assert [(row["level"], row["statusMessage"]) for row in rows] == [
        ("WARNING", "The call to poet and critic failed."),
        ("ERROR", "No answer"),
    ]


def test_a_span_keeps_our_name_and_gets_its_agents_tag_which_reading_back_removes():
    row = observation(sent(chat(attributes={"logfire.msg": "chat gpt", "langfuse.trace.tags": ["child"]})))
    assert (row["name"], row["tags"]) == ("chat", ["child", "agent:parent"])
    assert read(json.dumps([row]))[0].attributes["langfuse.trace.tags"] == ["child"]


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"gen_ai.response.finish_reasons": ["length"]}, "cut at its token limit"),
        ({"gen_ai.response.finish_reasons": ["MAX_TOKENS"]}, "cut at its token limit"),
        ({"llm.finish_reason": "max_output_tokens"}, "cut at its token limit"),
        ({OUT: "many"}, f"Its tokens may be incomplete: {OUT} cannot be read as a count."),
        ({"gen_ai.response.finish_reasons": ["stop"]}, ""),
    ],
)
def test_a_call_that_was_cut_or_has_unreadable_counts_is_a_warning(attributes, message):
    row = observation(sent(chat(attributes=attributes)))
    assert (row["statusMessage"], row["level"] == "WARNING") == (message, bool(message))


def test_a_root_under_a_platforms_span_reads_back_as_a_root():
    row = observation(
        sent(agent("a", parent_id="ab" * 8, attributes={"langfuse.internal.is_app_root": True}))
    )
    del row["metadata"]
    assert read(json.dumps([row]))[0].is_root


_WORDS = st.sampled_from(["role", "user", "parts", "type", "text", "content", "tool_calls", "name", "\ud800"])
_JSON = st.recursive(
    st.none() | st.integers() | _WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_WORDS, inner, max_size=3),
    max_leaves=6,
)


@settings(max_examples=40)
@given(st.sampled_from(sorted(STRANDS)), _JSON)
def test_any_content_is_sent_and_mapping_it_again_changes_nothing(key, content):
    once = for_langfuse(to_otlp(trace(chat(attributes=STRANDS | {key: json.dumps(content)}))))
    assert for_langfuse(once) == once
    assert (key == "gen_ai.input.messages") or b"Weather?" in once
