"""Finds what a model was told and what it answered, wherever a span holds that.

A span holds its messages in one of three places: as JSON in a pair of attributes, flattened into numbered
keys, or as events. Whatever the place, each message is then read by `message_parts.py`.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from onetree.tracing import keys
from onetree.tracing.conventions import parsed
from onetree.tracing.policy.message_parts import (
    Message,
    Tool,
    listed_messages,
    read_message,
    read_tool,
    split_message,
)
from onetree.tracing.span import Event, Span

LANGFUSE_INPUT = "langfuse.observation.input"
LANGFUSE_OUTPUT = "langfuse.observation.output"
PYDANTIC_AI_MESSAGES = "pydantic_ai.all_messages"
_GENAI = (keys.SYSTEM_PROMPT, keys.INPUT_MESSAGES, keys.OUTPUT_MESSAGES, keys.TOOL_DEFINITIONS)
_EVENT = re.compile(r"gen_ai\.(?:(system|user|assistant|tool)\.message|choice)")
# OpenInference's three lists, and then OpenLLMetry's.
_FLAT = {
    "llm.input_messages.": keys.INPUT_MESSAGES,
    "llm.output_messages.": keys.OUTPUT_MESSAGES,
    "llm.tools.": keys.TOOL_DEFINITIONS,
    "gen_ai.prompt.": keys.INPUT_MESSAGES,
    "gen_ai.completion.": keys.OUTPUT_MESSAGES,
    "llm.request.functions.": keys.TOOL_DEFINITIONS,
}
_FLAT_PREFIXES = tuple(_FLAT)
_ADK_REQUEST = "gcp.vertex.agent.llm_request"
_ADK_RESPONSE = "gcp.vertex.agent.llm_response"
_WRAPPERS = frozenset({"message", "message_content", "tool_call", "tool"})
_ADDED_BY_ADK = "For context:"
"""ADK puts what other agents did after the user's text, or in further parts, each starting like this."""
_MALFORMED = (AttributeError, LookupError, TypeError, ValueError, RecursionError)


@dataclass
class Chat:
    input: list[Message] = field(default_factory=list)
    """The system instructions come first."""
    output: list[Message] = field(default_factory=list)
    tools: list[Tool] = field(default_factory=list)
    """The tools on offer."""
    sources: set[str] = field(default_factory=set)
    """The attribute keys and event names whose content is in this chat."""
    is_whole: bool = True
    """False if some content was cut or not understood. That content is then not among the `sources`."""


_Found = tuple[list[str], str, Any]
"""Where a piece of content is, which of the four `_GENAI` kinds it is, and its value."""


def read_chat(attributes: Mapping[str, Any], events: Iterable[Event] = ()) -> Chat | None:
    """A model call's messages, or None if it has none that can be read. It never raises on odd content."""
    chat = Chat()
    seen = set[str]()
    places = (
        _in_attributes(attributes),
        _in_flat_keys(attributes),
        _in_events(events),
        _in_adk(attributes),
        _in_pair(attributes, LANGFUSE_INPUT, LANGFUSE_OUTPUT),
        _in_pair(attributes, keys.INPUT, keys.OUTPUT),
    )
    for place in places:
        # Each kind of content comes from the first place that has it.
        for sources, kind, value in [found for found in place if found[1] not in seen]:
            seen.add(kind)
            try:
                _add(chat, kind, value)
                chat.sources.update(sources)
            except _MALFORMED:
                chat.is_whole = False
        if keys.INPUT_MESSAGES in seen and keys.OUTPUT_MESSAGES in seen:
            break
    if chat.input[1:2] == chat.input[:1] and keys.SYSTEM_PROMPT in seen:  # They are in the messages as well.
        del chat.input[:1]
    if chat.input or chat.output:
        return chat
    return None


def question_of(span: Span) -> str:
    """What the span was asked, as plain text. Empty if it does not say."""
    plain = span.attributes.get(keys.INPUT)
    if plain:
        question = last_words(plain) or str(plain)
    else:
        chat = read_chat(span.attributes, span.events) or Chat()
        question = _last_words(chat.input)
    return question.partition(f"\n{_ADDED_BY_ADK}")[0]


def answer_of(span: Span) -> str:
    """What the span answered, as plain text. Empty if it does not say."""
    plain = span.attributes.get(keys.OUTPUT)
    if plain:
        return last_words(plain) or str(plain)
    chat = read_chat(span.attributes, span.events) or Chat()
    return _last_words(chat.output)


def last_message(value: Any) -> Message | None:
    """The last of the messages that an attribute holds, or None if it holds none."""
    try:
        return read_message(listed_messages(parsed(value))[-1])[-1]
    except _MALFORMED:
        return None


def last_words(value: Any, role: str | None = None) -> str:
    """The text of the last message in an attribute that has any, of that role if one is named."""
    try:
        found = [message for item in listed_messages(parsed(value)) for message in read_message(item)]
    except _MALFORMED:
        return ""
    return _last_words([message for message in found if role in (None, message.role)])


def _last_words(messages: list[Message]) -> str:
    for message in reversed(messages):
        is_said = message.role != "system" and not message.words.startswith(_ADDED_BY_ADK)
        if is_said and message.words.strip():
            return message.words
    return ""


def _add(chat: Chat, kind: str, value: Any) -> None:
    given = parsed(value)
    if kind == keys.SYSTEM_PROMPT:
        chat.input[:0] = split_message("system", given if isinstance(given, list) else value)
    elif kind == keys.TOOL_DEFINITIONS:
        chat.tools += [read_tool(parsed(tool)) for tool in given]
    elif kind == keys.OUTPUT_MESSAGES:
        chat.output += [message for item in listed_messages(given) for message in read_message(item)]
    else:
        offered = None
        if isinstance(given, dict):
            offered = given.get("tools")
        tools = [read_tool(tool) for tool in offered or ()]
        chat.input += [message for item in listed_messages(given) for message in read_message(item)]
        chat.tools = chat.tools or tools


def _in_attributes(attributes: Mapping[str, Any]) -> Iterator[_Found]:
    return (([key], key, attributes[key]) for key in _GENAI if key in attributes)


def _in_pair(attributes: Mapping[str, Any], asked: str, answered: str) -> Iterator[_Found]:
    halves = (asked, keys.INPUT_MESSAGES), (answered, keys.OUTPUT_MESSAGES)
    return (([key], kind, attributes[key]) for key, kind in halves if key in attributes)


def _in_events(events: Iterable[Event]) -> Iterator[_Found]:
    for event in events:
        given = event.attributes
        named = _EVENT.fullmatch(event.name)
        body = given.get("content", given.get("message"))
        if event.name == "gen_ai.client.inference.operation.details":
            yield from (([event.name], key, given[key]) for key in _GENAI if key in given)
        elif named and body:
            # Strands writes a list of blocks as JSON, and others write a whole message or plain text.
            content = parsed(body)
            if not (isinstance(content, dict) and {"content", "tool_calls"} & content.keys()):
                content = {"content": content if isinstance(content, list) else body}
            message = {"role": named[1] or "assistant", "tool_call_id": given.get("id"), **given, **content}
            yield [event.name], keys.INPUT_MESSAGES if named[1] else keys.OUTPUT_MESSAGES, [message]


def _in_adk(attributes: Mapping[str, Any]) -> Iterator[_Found]:
    """Google's ADK records its whole request and response, or "{}" when it is told to record no content."""
    request = parsed(attributes.get(_ADK_REQUEST))
    match request:
        case {"contents": contents}:
            yield [_ADK_REQUEST], keys.INPUT_MESSAGES, contents
            config = request.get("config")
            if not isinstance(config, dict):
                config = {}
            instruction = config.get("system_instruction")
            if instruction:
                yield [_ADK_REQUEST], keys.SYSTEM_PROMPT, instruction
            groups = config.get("tools")
            if isinstance(groups, list):
                yield [_ADK_REQUEST], keys.TOOL_DEFINITIONS, chain.from_iterable(map(_declared, groups))
        case _ if request:
            yield [_ADK_REQUEST], keys.INPUT_MESSAGES, request
    response = parsed(attributes.get(_ADK_RESPONSE))
    match response:
        case {"content": content}:
            yield [_ADK_RESPONSE], keys.OUTPUT_MESSAGES, content
        case str():
            yield [_ADK_RESPONSE], keys.OUTPUT_MESSAGES, response


def _declared(group: dict[str, Any]) -> Any:
    """Gemini's tools come in groups. A built-in one, such as `google_search`, is only a key."""
    return group.get("function_declarations") or [{"name": name} for name in group]


def _in_flat_keys(attributes: Mapping[str, Any]) -> Iterator[_Found]:
    flat = [key for key in attributes if key.startswith(_FLAT_PREFIXES)]
    if not flat:
        return
    for prefix, kind in _FLAT.items():
        own = [key for key in flat if key.startswith(prefix) and key[len(prefix) :][:1].isdecimal()]
        if own:
            yield own, kind, _nested([(key[len(prefix) :].split(".")[:12], attributes[key]) for key in own])


def _nested(entries: list[tuple[list[str], Any]]) -> Any:
    """The lists and objects that keys such as `0.message.tool_calls.1.tool_call.id` stand for."""
    groups: dict[str, list[tuple[list[str], Any]]] = {}
    for path, value in entries:
        if not path:
            return value
        if path[0] in _WRAPPERS and path[1:]:
            head, *rest = path[1:]
        else:
            head, *rest = path
        groups.setdefault(head, []).append((rest, value))
    if all(head.isdecimal() for head in groups):
        return [_nested(groups[head]) for head in sorted(groups, key=lambda head: (len(head), head))]
    return {head: _nested(group) for head, group in groups.items()}
