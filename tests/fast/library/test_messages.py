"""One exchange with a model, written in each convention, reads the same."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onetree.analysis.spans import Event
from onetree.tracing.messages import Message, Tool, ToolCall, read_chat

SCHEMA = {"type": "object"}
ARGUMENTS = '{"city": "東京"}'
ASKED = [
    Message("system", "Be brief."),
    Message("user", "Weather?"),
    Message("assistant", "", (ToolCall("c1", "weather", ARGUMENTS),)),
    Message("tool", "Sunny", call_id="c1"),
]
ANSWERED = [Message("assistant", "It is sunny.")]
TOOLS = [Tool("weather", "Looks it up.", SCHEMA)]
FUNCTION = {"name": "weather", "description": "Looks it up.", "parameters": SCHEMA}


def text(content):
    return {"type": "text", "content": content}


def as_json(attributes):
    return {key: json.dumps(value, ensure_ascii=False) for key, value in attributes.items()}


def genai(result_role, result, tool):
    call = {"type": "tool_call", "id": "c1", "name": "weather", "arguments": {"city": "東京"}}
    response = {"type": "tool_call_response", "id": "c1", "response": result}
    return as_json(
        {
            "gen_ai.system_instructions": [text("Be brief.")],
            "gen_ai.input.messages": [
                {"role": "user", "parts": [text("Weather?")]},
                {"role": "assistant", "parts": [call]},
                {"role": result_role, "parts": [response]},
            ],
            "gen_ai.output.messages": [{"role": "assistant", "parts": [text("It is sunny.")]}],
            "gen_ai.tool.definitions": [tool],
        }
    )


STRANDS_TOOL = {"name": "weather", "description": "Looks it up.", "inputSchema": {"json": SCHEMA}}
OPENAI_CALL = {"id": "c1", "type": "function", "function": {"name": "weather", "arguments": ARGUMENTS}}
OPENAI_REQUEST = {
    "messages": [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": [{"type": "text", "text": "Weather?"}]},
        {"role": "assistant", "content": None, "tool_calls": [OPENAI_CALL]},
        {"role": "tool", "tool_call_id": "c1", "content": "Sunny"},
    ],
    "tools": [{"type": "function", "function": FUNCTION}],
}
OPENAI_ANSWER = {"role": "assistant", "content": "It is sunny."}
ADK_CONTENTS = [
    {"role": "user", "parts": [{"text": "Weather?"}]},
    {
        "role": "model",
        "parts": [{"function_call": {"id": "c1", "name": "weather", "args": {"city": "東京"}}}],
    },
    {"role": "user", "parts": [{"function_response": {"id": "c1", "name": "weather", "response": "Sunny"}}]},
]
SHAPES = {
    "ADK": as_json(
        {
            "gcp.vertex.agent.llm_request": {
                "config": {
                    "system_instruction": "Be brief.",
                    "tools": [{"function_declarations": [FUNCTION]}],
                },
                "contents": ADK_CONTENTS,
            },
            "gcp.vertex.agent.llm_response": {
                "content": {"role": "model", "parts": [{"text": "It is sunny."}]}
            },
        }
    ),
    "LangChain": genai("tool", "Sunny", {"type": "function", **FUNCTION}),
    "Strands": genai("user", [{"text": "Sunny"}], STRANDS_TOOL),
    "Langfuse": as_json(
        {"langfuse.observation.input": OPENAI_REQUEST, "langfuse.observation.output": OPENAI_ANSWER}
    ),
    "OpenAI's bodies": as_json(
        {"input.value": OPENAI_REQUEST, "output.value": {"choices": [{"message": OPENAI_ANSWER}]}}
    ),
    "OpenInference": {
        "llm.input_messages.10.message.role": "tool",
        "llm.input_messages.10.message.tool_call_id": "c1",
        "llm.input_messages.10.message.content": "Sunny",
        "llm.input_messages.0.message.role": "system",
        "llm.input_messages.0.message.content": "Be brief.",
        "llm.input_messages.1.message.role": "user",
        "llm.input_messages.1.message.contents.0.message_content.type": "text",
        "llm.input_messages.1.message.contents.0.message_content.text": "Weather?",
        "llm.input_messages.2.message.role": "assistant",
        "llm.input_messages.2.message.tool_calls.0.tool_call.id": "c1",
        "llm.input_messages.2.message.tool_calls.0.tool_call.function.name": "weather",
        "llm.input_messages.2.message.tool_calls.0.tool_call.function.arguments": ARGUMENTS,
        "llm.output_messages.0.message.role": "model",
        "llm.output_messages.0.message.content": "It is sunny.",
        "llm.tools.0.tool.json_schema": json.dumps({"type": "function", "function": FUNCTION}),
    },
    "OpenLLMetry": {
        "gen_ai.prompt.0.role": "system",
        "gen_ai.prompt.0.content": "Be brief.",
        "gen_ai.prompt.1.role": "user",
        "gen_ai.prompt.1.content": "Weather?",
        "gen_ai.prompt.2.role": "assistant",
        "gen_ai.prompt.2.tool_calls.0.id": "c1",
        "gen_ai.prompt.2.tool_calls.0.name": "weather",
        "gen_ai.prompt.2.tool_calls.0.arguments": ARGUMENTS,
        "gen_ai.prompt.3.role": "tool",
        "gen_ai.prompt.3.tool_call_id": "c1",
        "gen_ai.prompt.3.content": "Sunny",
        "gen_ai.completion.0.role": "assistant",
        "gen_ai.completion.0.content": "It is sunny.",
        "llm.request.functions.0.name": "weather",
        "llm.request.functions.0.description": "Looks it up.",
        "llm.request.functions.0.parameters": json.dumps(SCHEMA),
    },
}


@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_of_attributes_reads_the_same(shape):
    chat = read_chat({**SHAPES[shape], "gen_ai.request.model": "m", "gen_ai.prompt.name": "greeting"})
    assert (chat.input, chat.output, chat.tools) == (ASKED, ANSWERED, TOOLS)
    assert chat.is_whole and chat.sources == set(SHAPES[shape])


def test_both_kinds_of_events_read_the_same():
    details = "gen_ai.client.inference.operation.details"
    newer = [Event(details, 0, {key: value}) for key, value in SHAPES["Strands"].items()]
    use = {"toolUse": {"toolUseId": "c1", "name": "weather", "input": {"city": "東京"}}}
    result = {"toolResult": {"toolUseId": "c1", "content": [{"text": "Sunny"}]}}
    older = [
        Event("gen_ai.system.message", 0, {"content": "Be brief."}),
        Event("gen_ai.user.message", 0, as_json({"content": [{"text": "Weather?"}]})),
        Event("gen_ai.assistant.message", 0, as_json({"content": [use]})),
        Event("gen_ai.tool.message", 0, as_json({"content": [result]})),
        Event("gen_ai.choice", 0, as_json({"message": [{"text": "It is sunny."}]})),
    ]
    for events in (newer, older):
        chat = read_chat({}, [*events, Event("exception", 0, {"content": "no message"})])
        assert (chat.input, chat.output) == (ASKED, ANSWERED)
        assert chat.sources == {event.name for event in events}


def test_media_become_notes_and_unknown_parts_stay_as_json():
    parts = [
        {"type": "image", "content": {"format": "png", "source": {"bytes": "[inline media, 300 bytes]"}}},
        {"type": "blob", "mime_type": "audio/wav", "content": "[base64 data, 9000 bytes]"},
        {"type": "reasoning", "content": "Hm."},
        {"type": "hologram", "depth": 3},
    ]
    rows = {"type": "tool_call_response", "id": "c1", "response": [{"text": "a", "score": 1}]}
    chat = read_chat(as_json({"gen_ai.input.messages": [{"role": "user", "parts": [rows, *parts]}]}))
    assert [message.text.split("\n\n") for message in chat.input] == [
        ['[{"text": "a", "score": 1}]'],
        ["[image/png, 300 bytes]", "[audio/wav, 9000 bytes]", "[reasoning: Hm.]", json.dumps(parts[3])],
    ]


def test_a_half_that_was_cut_is_left_out_and_the_chat_says_so():
    whole = SHAPES["Strands"]
    chat = read_chat({**whole, "gen_ai.input.messages": whole["gen_ai.input.messages"][:50] + "…[cut]"})
    assert (chat.output, chat.is_whole) == (ANSWERED, False)
    assert "gen_ai.input.messages" not in chat.sources
    assert read_chat({"input.value": "Weather?", "output.value": '{"type": "forecast"}'}) is None


WORDS = st.sampled_from(
    "role type parts content text message messages tools tool_calls tool_call function name toolResult".split()  # noqa: SIM905
)
ANYTHING = st.recursive(
    st.none() | st.integers() | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4),
    max_leaves=12,
)
KEYS = st.sampled_from(sorted({key for shape in SHAPES.values() for key in shape}))


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(list(SHAPES.values())), st.dictionaries(KEYS, ANYTHING, max_size=2))
def test_odd_content_never_raises_and_gives_only_text(shape, odd):
    chat = read_chat({**shape, **as_json(odd)}, [Event("gen_ai.choice", 0, {"message": odd})])
    for message in (*chat.input, *chat.output) if chat else ():
        assert all(isinstance(value, str) for value in (message.role, message.text, message.call_id))
