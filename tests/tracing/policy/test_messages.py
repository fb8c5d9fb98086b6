"""One exchange with a model, written in each convention, reads the same."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onetree.tracing.policy.messages import read_chat
from onetree.tracing.span import Event
from tests.harness.message_shapes import (
    ANSWERED,
    ASKED,
    SHAPES,
    TOOLS,
    as_json,
)

pytestmark = [pytest.mark.fast, pytest.mark.library]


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
