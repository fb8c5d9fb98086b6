"""Takes out of a span what must not leave: credentials and long texts."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from onetree.tracing import keys
from onetree.tracing.content import media_note
from onetree.tracing.policy import content
from onetree.tracing.policy.redaction import MASK, Redactor, is_credential, mask_arguments
from onetree.tracing.policy.redaction.names import kind_of
from onetree.tracing.span import Event, Span

_MAX_NAME = 500
_MAX_ERROR = 4000
_MAX_ITEMS = 1000
_SHORT = 80
"""Texts up to this length are never cut, and most come up again and again."""
_VOCABULARY = frozenset(
    {keys.OPERATION, keys.METHOD, keys.STATE, keys.AGENT, keys.TOOL, keys.ERROR_TYPE, "service.name"}
    | {"gen_ai.request.model", "gen_ai.response.model", "gen_ai.provider.name", "gen_ai.system"}
    | {"langfuse.observation.type", "langfuse.environment", "openinference.span.kind"}
)
"""The tree and its costs are read from these values, which are the program's words and not a user's."""
_CUT = re.compile(r"…\[cut: [\d,]+ more characters\]")


class Scrubber:
    """Masks and shortens every text of one span."""

    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self._room = content.MAX_SPAN

    def scrub(self, span: Span) -> None:
        span.name = self.name(span.name)
        if span.error:
            span.error = self._text(span.error, _MAX_ERROR)
        span.attributes = self.attributes(span.attributes)
        span.events = tuple(
            Event(self._event_name(event.name), event.time, self.attributes(event.attributes))
            for event in span.events
        )
        span.links = tuple(link._replace(attributes=self.attributes(link.attributes)) for link in span.links)
        if span.scope_attributes:
            span.scope_attributes = self.attributes(span.scope_attributes)

    def name(self, name: str) -> str:
        return self._text(name, _MAX_NAME)

    def _event_name(self, name: str) -> str:
        if len(name) <= _SHORT:
            return self._redactor.mask_key(name)
        return self.name(name)

    def attributes(self, attributes: Mapping[str, Any]) -> dict[str, Any]:
        masked = {}
        for given_key, value in attributes.items():
            key = self._redactor.mask_key(given_key)
            if key in _VOCABULARY and type(value) is str and len(value) <= _SHORT:
                masked[key] = self._redactor.mask_key(value)
            elif type(value) is str and len(value) <= _SHORT and kind_of(key) is None:
                masked[key] = self._redactor.mask_attribute(key, value)
            else:
                masked[key] = self._value(key, value)
        return masked

    def _value(self, key: str, value: Any) -> Any:
        if is_credential(key, value):
            return MASK
        if isinstance(value, str):
            return self._text(value, content.MAX_VALUE)
        if isinstance(value, int) and value.bit_length() > 63:
            return str(value)
        if isinstance(value, int | float):
            return value
        if isinstance(value, bytes):
            return media_note("binary data", len(value))
        if isinstance(value, Mapping):
            return self.attributes(value)
        if isinstance(value, Sequence):
            items = [self._value(key, item) for item in value[:_MAX_ITEMS]]
            if len(items) > 1 and all(isinstance(item, str) for item in items):
                items = mask_arguments(items)
            if len(value) > _MAX_ITEMS:
                items.append("…[cut]")
            return items
        return value

    def _text(self, text: str, limit: int) -> str:
        if len(text) <= _SHORT:
            return self._redactor.mask(text)
        if len(text) <= limit + 50 and _CUT.search(text[-50:]):
            # It was cut before, and is longer only by the note that says so.
            text = self._redactor.mask(text)
        else:
            text = content.shorten(text, max(200, min(limit, self._room)), self._redactor)
        self._room -= len(text)
        return text
