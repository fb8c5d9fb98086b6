"""What one span says, in the order in which people look for it. The terminal and the page both show this."""

import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from onetree.analysis.causes import reason
from onetree.analysis.tree import Tree
from onetree.tracing import keys
from onetree.tracing.content import encodable
from onetree.tracing.conventions import parsed
from onetree.tracing.policy.message_parts import Message, content_text, is_content
from onetree.tracing.policy.messages import Chat, read_chat
from onetree.tracing.policy.redaction import MASK, is_credential
from onetree.tracing.span import Span

_ASKED = ("gen_ai.tool.call.arguments", keys.INPUT, "langfuse.observation.input")
_ANSWERED = ("gen_ai.tool.call.result", keys.OUTPUT, "langfuse.observation.output")
_ESCAPE = re.compile(r"\\r\\n|\\.")
_LINE_BREAKS = {r"\n": "\n", r"\r\n": "\n"}


class Details(NamedTuple):
    """The texts are whole and as recorded. Whoever shows them masks them."""

    error: str
    """Why the span failed, unless only an exception says that."""
    exceptions: list[str]
    chat: Chat | None
    content: dict[str, str]
    """What went in and came out, by heading, if it is not a chat."""
    attributes: dict[str, Any]
    """Those that the other fields do not show."""
    events: list[tuple[str, int, Mapping[str, Any]]]


def details(tree: Tree, span: Span) -> Details:
    given = span.attributes
    role = span.role
    if role == "tool":
        halves = ("arguments", "result")
    else:
        halves = ("input", "output")
    found = {
        heading: key
        for heading, names in zip(halves, (_ASKED, _ANSWERED), strict=True)
        for key in reversed(names)
        if key in given
    }
    if role == "model" or not found:
        chat = read_chat(given, span.events)
    else:
        chat = None
    if chat:
        found = {heading: key for heading, key in found.items() if key not in chat.sources}
    shown = {*found.values(), *(chat.sources if chat else ()), "exception"}
    exceptions = [_exception(event.attributes) for event in span.events if event.name == "exception"]
    error = ""
    if span.error or not exceptions:
        error = reason(tree, span)
    return Details(
        error,
        exceptions,
        chat,
        {heading: readable(given[key]) for heading, key in found.items()},
        {key: value for key, value in given.items() if key not in shown},
        [event for event in span.events if event.name not in shown],
    )


def readable(value: Any) -> str:
    """Text as it is. JSON, also inside a text, is indented, and its line breaks are real ones."""
    inner = parsed(value)
    # Strands and LangChain wrap a tool's result in a list of parts.
    if is_content(inner):
        value = content_text(inner)
        inner = parsed(value)
    if isinstance(inner, str):
        return inner
    if isinstance(value, str) and not isinstance(inner, dict | list):
        return value
    value = inner
    is_short_list = (
        isinstance(value, list) and len(value) < 9 and not any(isinstance(v, dict | list) for v in value)
    )
    try:
        text = json.dumps(
            value,
            indent=None if is_short_list else 2,
            ensure_ascii=False,
            default=lambda data: f"[{len(data):,} bytes]",
        )
    except RecursionError:
        return "[nested too deeply to show]"
    return _ESCAPE.sub(lambda found: _LINE_BREAKS.get(found[0], found[0]), text)


def readable_message(message: Message) -> str:
    calls = (f"→ {call.name} {readable(call.arguments)}" for call in message.tool_calls)
    if message.role == "tool":
        text = readable(message.text)
    else:
        text = message.text
    return "\n".join(filter(None, (text, *calls)))


def readable_pairs(attributes: Mapping[str, Any]) -> dict[str, str]:
    """A value that only its key shows to be a credential is masked here, while the two are together."""
    return {
        key: MASK if is_credential(encodable(key), value) else readable(value)
        for key, value in sorted(attributes.items())
    }


def _exception(given: Mapping[str, Any]) -> str:
    kind, message, stack = (
        str(given.get(f"exception.{part}") or "") for part in ("type", "message", "stacktrace")
    )
    summary = ": ".join(filter(None, (kind, message)))
    if stack and message in stack:
        return stack.rstrip()
    return f"{summary}\n{stack}".strip()
