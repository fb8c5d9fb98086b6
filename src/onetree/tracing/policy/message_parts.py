"""Reads one message, tool call or tool, in the shape of any provider or framework.

These functions raise on a shape that they do not know.
"""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from onetree.tracing.conventions import parsed

_ROLES = {"human": "user", "ai": "assistant", "model": "assistant", "developer": "system"}
_MEDIA_SIZE = re.compile(r"\[[\w ./+-]+, (\d+ bytes)\]")


class ToolCall(NamedTuple):
    id: str
    name: str
    arguments: str
    """JSON, unless the model wrote something else."""


@dataclass(slots=True)
class Message:
    role: str
    """Usually "system", "user", "assistant" or "tool". Each result of a tool is a message of its own."""
    text: str
    """Media are short notes in it. A part of an unknown kind is its JSON, so that nothing is lost."""
    tool_calls: tuple[ToolCall, ...] = ()
    call_id: str = ""
    """For a tool's result, the call that it answers."""
    words: str = field(default="", compare=False)
    """Its text parts alone, without media, reasoning or anything else."""

    @property
    def has_only_words(self) -> bool:
        return self.role != "tool" and not self.tool_calls and self.words.split() == self.text.split()


class Tool(NamedTuple):
    name: str
    description: str
    parameters: Any
    """A JSON schema, or None."""


def listed_messages(given: Any) -> list[Any]:
    """The messages in a list, a request, a response or a graph's state. Anything else is one message."""
    if isinstance(given, list):
        return given
    found = _first(given, "messages", "choices", "new_message") or given
    if isinstance(found, list):
        return found
    return [found]


def read_message(item: Any) -> list[Message]:
    if isinstance(item, str) and item.startswith("…[cut"):  # This note stands for the oldest messages.
        return [Message("system", item)]
    match item:
        case [str(role), content]:  # LangChain takes a message as a pair too.
            item = {"role": role, "content": content}
        case {"content": {"role": _, "parts": _} as content}:  # One of ADK's events.
            item = content
    # OpenAI wraps an answer in a choice, and LangChain wraps a serialised message in one of two ways.
    inner = _first(item, "message", "kwargs", "data")
    if isinstance(inner, dict):
        item = {**item, **inner}
    if item.keys().isdisjoint(("parts", "content", "contents", "tool_calls", "role")):
        raise ValueError("not a message")
    role = item.get("role") or item.get("type")
    if not role and "parts" not in item:
        raise ValueError("a message without a role")
    role = str(role or "user").lower()  # Gemini lets the user's messages go without a role.
    calls = map(_call, item.get("tool_calls") or ())
    content = _first(item, "parts", "content", "contents")
    return split_message(_ROLES.get(role, role), content, calls, content_text(item.get("tool_call_id")))


def split_message(
    role: str, content: Any, listed: Iterable[ToolCall] = (), call_id: str = ""
) -> list[Message]:
    """One message as several: the results of tools that it holds, and then the rest of it."""
    results = []
    texts = []
    all_words = []
    calls = list(listed)
    for part in content if isinstance(content, list) else [content]:
        words = _words(part)
        if words is not None:
            texts.append(words)
            all_words.append(words)
            continue
        match part:
            case {"type": "tool_call" | "tool_use"}:
                calls.append(_call(part))
            case {"toolUse": dict(call)} | {"function_call": dict(call)}:
                calls.append(_call(call))
            case {"type": "tool_call_response" | "tool_result"}:
                results.append(_result(part))
            case {"toolResult": dict(result)} | {"function_response": dict(result)}:
                results.append(_result(result))
            case _:
                texts.append(content_text(part))
    text = "\n\n".join(filter(None, texts))
    if results and not text and not calls:
        return results
    if len(calls) > 1:  # LangChain lists a call both as a part and beside the parts.
        calls = list({call.id or index: call for index, call in enumerate(calls)}.values())
    return [*results, Message(role, text, tuple(calls), call_id, "\n".join(filter(None, all_words)))]


def _call(given: dict[str, Any]) -> ToolCall:
    function = given.get("function") or given
    arguments = _first(function, "arguments", "args", "input")
    if isinstance(arguments, str):
        written = arguments
    else:
        written = _json({} if arguments is None else arguments)
    return ToolCall(content_text(_first(given, "id", "toolUseId")), content_text(function["name"]), written)


def _result(given: dict[str, Any]) -> Message:
    call_id = content_text(_first(given, "id", "toolUseId", "tool_use_id"))
    return Message("tool", content_text(_first(given, "response", "result", "content")), call_id=call_id)


def read_tool(given: dict[str, Any]) -> Tool:
    given = parsed(given.get("json_schema", given))
    given = given.get("function") or given
    schema = parsed(_first(given, "parameters", "parameters_json_schema", "input_schema", "inputSchema"))
    if isinstance(schema, dict) and schema.keys() == {"json"}:  # Strands and Bedrock wrap the schema.
        schema = schema["json"]
    return Tool(
        content_text(given.get("name") or given["type"]), content_text(given.get("description")), schema
    )


def content_text(part: Any) -> str:
    """Any part of a message, or a tool's result, as text."""
    if part is None:
        return ""
    words = _words(part)
    if words is not None:
        return words
    match part:
        case {"type": "reasoning" | "thinking"} if _first(part, "content", "text", "thinking"):
            return f"[reasoning: {_first(part, 'content', 'text', 'thinking')}]"
        case {"json": value, **others} if not others:
            return _json(value)
        case _ if is_content(part):
            return "\n\n".join(map(content_text, part))
    return _media(part) or _json(part)


def _words(part: Any) -> str | None:
    """The text of a text part. None for any other."""
    if isinstance(part, str):
        return part
    if not isinstance(part, dict):
        return None
    if part.get("type") == "text":
        text = _first(part, "content", "text")
    elif any(value for key, value in part.items() if key != "text"):
        return None
    else:
        text = part.get("text")
    if isinstance(text, str):
        return text
    return None


def is_content(value: Any) -> bool:
    """Whether a tool's result is a list of parts, as opposed to a list of its own data."""
    return isinstance(value, list) and bool(value) and all(map(_is_block, value))


def _is_block(item: Any) -> bool:
    return isinstance(item, dict) and (
        item.get("type") in ("text", "image", "image_url")
        or (len(item) == 1 and not item.keys().isdisjoint(("text", "json", "image", "document", "video")))
    )


def _media(part: Any) -> str:
    """A note such as "[image/png, 300 bytes]", for a part whose bytes were replaced by their size."""
    match part:
        case {"type": "blob", "mime_type": str(kind), "content": str(data)}:
            pass
        case {"type": str(medium), "content": {"format": str(form), "source": {"bytes": str(data)}}}:
            kind = f"{medium}/{form}"
        case {"image": {"format": str(form), "source": {"bytes": str(data)}}}:
            kind = f"image/{form}"
        case {"image_url": {"url": str(data)}} | {"image": {"image": {"url": str(data)}}}:
            if not _MEDIA_SIZE.fullmatch(data):
                return ""
            return data
        case _:
            return ""
    size = _MEDIA_SIZE.fullmatch(data)
    if not size:
        return ""
    return f"[{kind}, {size[1]}]"


def _first(given: Mapping[str, Any], *names: str) -> Any:
    for name in names:
        value = given.get(name)
        if value is not None:
            return value
    return None


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)
