"""What happens to the copy of a finished span before anything stores or sends it."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from opentelemetry.sdk.trace import Event
from opentelemetry.trace import Link, Status, StatusCode

from onetree.tracing import content, keys
from onetree.tracing.conventions import operation
from onetree.tracing.redaction import MASK, Redactor, is_credential
from onetree.tracing.redaction.names import kind_of
from onetree.tracing.rules import as_text

_SHORT = 80
"""Texts up to this length are never cut, and most come up again and again."""
_CUT = re.compile(r"…\[cut: [\d,]+ more characters\]")


@dataclass
class Draft:
    name: str
    attributes: dict[str, Any]
    events: Sequence[Event]
    links: Sequence[Link]
    status: Status


def tidy(name: str, attributes: dict[str, Any]) -> None:
    """Give an agent its question and answer as plain text, and remove what other spans say better."""
    kind = operation(name, attributes)
    if kind == "invoke_agent":
        _plain_question_and_answer(attributes)
    elif kind == "execute_event_loop_cycle":  # Its `chat` span has the same history.
        attributes.pop(keys.INPUT_MESSAGES, None)
    elif kind == "execute_tool" and "gen_ai.tool.call.arguments" in attributes:
        attributes.pop(keys.INPUT_MESSAGES, None)  # These repeat the arguments and the result.
        attributes.pop(keys.OUTPUT_MESSAGES, None)
    if "strands.cancellation.type" in attributes or "cancelled" in _finish_reasons(attributes):
        attributes[keys.CANCELLED] = True


def _finish_reasons(attributes: Mapping[str, Any]) -> Sequence[Any]:
    reasons = attributes.get("gen_ai.response.finish_reasons")
    return reasons if isinstance(reasons, list | tuple | str) else ()


def _plain_question_and_answer(attributes: dict[str, Any]) -> None:
    for source, target in ((keys.INPUT_MESSAGES, keys.INPUT), (keys.OUTPUT_MESSAGES, keys.OUTPUT)):
        try:
            parts = json.loads(attributes[source])[-1]["parts"]
            text = "\n".join(part["content"] for part in parts if part["type"] == "text").strip()
        except (LookupError, TypeError, ValueError):
            continue
        attributes.setdefault(target, text)
        if all(part["type"] == "text" for part in parts):
            del attributes[source]


def remove_content(span: Draft) -> None:
    span.attributes = content.without_content(span.attributes)
    span.events = [
        Event(e.name, content.without_content(dict(e.attributes or {})), e.timestamp) for e in span.events
    ]
    span.links = [Link(link.context) for link in span.links]
    if span.status.description:  # An error's text may quote a prompt or a tool's result.
        span.status = Status(StatusCode.ERROR, span.attributes.get(keys.ERROR_TYPE))


class Scrubber:
    """Masks and shortens every text of one span."""

    def __init__(self, redactor: Redactor) -> None:
        self._mask, self._mask_short = redactor.mask, redactor.mask_short
        self._room = content.MAX_SPAN

    def scrub(self, span: Draft) -> None:
        span.name = self._text(span.name, 500)
        if span.status.description:
            span.status = Status(StatusCode.ERROR, self._text(span.status.description, 4000))
        span.attributes = self.attributes(span.attributes)
        span.events = [
            Event(self._text(as_text(e.name), 500), self.attributes(e.attributes), e.timestamp)
            for e in span.events
        ]
        span.links = [Link(link.context, self.attributes(link.attributes)) for link in span.links]

    def attributes(self, attributes: Mapping[str, Any] | None) -> dict[str, Any]:
        masked, mask = {}, self._mask_short
        for given, value in (attributes or {}).items():
            key = mask(given)
            is_plain = type(value) is str and len(value) <= _SHORT and kind_of(key) is None
            masked[key] = mask(value) if is_plain else self._value(key, value)
        return masked

    def _value(self, key: str, value: Any) -> Any:
        if is_credential(key, value):
            return MASK
        if isinstance(value, str):
            return self._text(value, content.MAX_VALUE)
        if isinstance(value, int | float):
            return str(value) if isinstance(value, int) and value.bit_length() > 63 else value
        if isinstance(value, bytes):
            return content.media_note("binary data", len(value))
        if isinstance(value, Mapping):
            return self.attributes(value)
        if isinstance(value, Sequence):
            return [self._value(key, item) for item in value[:1000]] + (["…[cut]"] if value[1000:] else [])
        return value

    def _text(self, text: str, limit: int) -> str:
        if len(text) <= _SHORT:
            return self._mask_short(text)
        if len(text) <= limit + 50 and _CUT.search(text[-50:]):
            text = self._mask(text)  # It was cut before, and is longer only by the note that says so.
        else:
            text = content.shorten(text, max(200, min(limit, self._room)), self._mask)
        self._room -= len(text)
        return text
