"""Changes spans on their way to Langfuse, so that it shows them as they are meant.

This runs in the sender's thread, on spans of any origin. A span's result depends on that span alone, so one
that is sent again is the same. `analysis/formats/langfuse.py` undoes the changes.
"""

from datetime import UTC, datetime
from typing import Any, NamedTuple

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from onetree.export.langfuse_chat import chat_attributes
from onetree.export.otlp_values import from_pairs, from_value
from onetree.tracing import keys
from onetree.tracing.boundary import Boundary
from onetree.tracing.conventions import LANGFUSE_TYPE, MODEL_KEYS, number, role_of, token_count
from onetree.tracing.messages import LANGFUSE_INPUT, LANGFUSE_OUTPUT, read_chat

METADATA = "langfuse.observation.metadata."
_LEVEL, _STATUS = "langfuse.observation.level", "langfuse.observation.status_message"
_PLAIN = {LANGFUSE_INPUT: keys.INPUT, LANGFUSE_OUTPUT: keys.OUTPUT}
_MAY_CALL_A_MODEL = MODEL_KEYS | {LANGFUSE_TYPE, "openinference.span.kind", "llm.request.type"}
_A_DAY = 86_400
_mapping = Boundary("adapt a span to Langfuse")


def for_langfuse(body: bytes) -> bytes:
    request = ExportTraceServiceRequest.FromString(body)
    for resource in request.resource_spans:
        named = (a.value.string_value for a in resource.resource.attributes if a.key == "service.name")
        service = next(named, "")
        for scope in resource.scope_spans:
            for span in scope.spans:
                with _mapping:
                    _map(span, service)
    return request.SerializeToString()


class _Attributes:
    """A span's attributes, changed in place. Values are decoded only when asked for, which saves time."""

    def __init__(self, span: Span) -> None:
        self._list = span.attributes
        self.by_key = {attribute.key: attribute for attribute in span.attributes}

    def get(self, key: str) -> Any:
        return from_value(self.by_key[key].value) if key in self.by_key else None

    def put(self, key: str, value: str | int) -> None:
        if key not in self.by_key:
            self.by_key[key] = self._list.add(key=key)
        encoded = AnyValue(string_value=value) if isinstance(value, str) else AnyValue(int_value=value)
        self.by_key[key].value.CopyFrom(encoded)

    def move(self, old: str, new: str) -> None:
        """Rename an attribute, unless the new key is taken."""
        if old in self.by_key and new not in self.by_key:
            self.by_key[new] = self.by_key.pop(old)
            self.by_key[new].key = new

    def remove(self, unwanted: set[str]) -> None:
        for index in reversed([i for i, attribute in enumerate(self._list) if attribute.key in unwanted]):
            self.by_key.pop(self._list[index].key, None)
            del self._list[index]


class _Event(NamedTuple):
    name: str
    attributes: dict[str, Any]


def _map(span: Span, service: str) -> None:
    attributes = _Attributes(span)
    if keys.RAW in attributes.by_key:
        return
    operation = str(attributes.get(keys.OPERATION))
    if operation == "invoke_agent":
        _map_agent(span, attributes)
    elif keys.TOOL in attributes.by_key:
        # Langfuse would name the span after the tool alone, which hides whose tool it is.
        attributes.move(keys.TOOL, f"{METADATA}tool")
        attributes.put(LANGFUSE_TYPE, "tool")
    elif operation in keys.MODEL_OPERATIONS or not _MAY_CALL_A_MODEL.isdisjoint(attributes.by_key):
        _map_model_call(span, attributes)
    for theirs, ours in _PLAIN.items():
        attributes.move(ours, theirs)
    if service:
        attributes.put(f"{METADATA}agent", service)
    if span.status.code != Status.STATUS_CODE_ERROR and (warning := _warning(attributes)):
        attributes.put(_LEVEL, "WARNING")
        attributes.put(_STATUS, warning)


def _map_agent(span: Span, attributes: _Attributes) -> None:
    attributes.put(LANGFUSE_TYPE, "agent")  # Strands says "span" when the address has "langfuse" in it.
    # An agent keeps its usage only if no model call reported it, and Langfuse ignores it on this operation.
    if token_count(from_pairs(span.attributes)):
        attributes.move(keys.OPERATION, f"{METADATA}operation")


def _map_model_call(span: Span, attributes: _Attributes) -> None:
    given = from_pairs(span.attributes)
    role = role_of(span.name, given)
    # Langfuse takes any span that names a model for a generation.
    if role != "model" and (role or MODEL_KEYS.isdisjoint(given)):
        return
    if LANGFUSE_INPUT not in given and LANGFUSE_OUTPUT not in given:
        _write_as_chat(span, attributes, given)
    # Without usage, Langfuse would estimate tokens and a cost from the content.
    if (span.status.code == Status.STATUS_CODE_ERROR or given.get(keys.CANCELLED)) and not token_count(given):
        attributes.put(keys.INPUT_TOKENS, 0)
        attributes.put(keys.OUTPUT_TOKENS, 0)
    # A larger number is no duration in milliseconds, and adding it may give no valid date.
    if keys.FIRST_TOKEN_MS in given and (delay := number(given[keys.FIRST_TOKEN_MS]) / 1e3) < _A_DAY:
        moment = datetime.fromtimestamp(span.start_time_unix_nano / 1e9 + delay, UTC)
        attributes.put(
            "langfuse.observation.completion_start_time", moment.isoformat(timespec="milliseconds")
        )


def _write_as_chat(span: Span, attributes: _Attributes, given: dict[str, Any]) -> None:
    chat = read_chat(given, (_Event(e.name, from_pairs(e.attributes)) for e in span.events))
    # A provider's own request in `input.value` has more than the messages, and Langfuse knows those shapes.
    if not chat or not chat.is_whole or not chat.sources.isdisjoint(_PLAIN.values()):
        return
    halves = chat_attributes(chat)
    # OpenInference records the messages twice: flattened, and in the plain values.
    attributes.remove(chat.sources | {_PLAIN[key] for key in halves})
    for index in reversed([i for i, event in enumerate(span.events) if event.name in chat.sources]):
        del span.events[index]
    for key, text in halves.items():
        attributes.put(key, text)


def _warning(attributes: _Attributes) -> str:
    if attributes.get(_LEVEL) == "ERROR":
        return ""
    if attributes.get(keys.CANCELLED):
        return "cancelled"
    failed = attributes.get(keys.FAILED_AGENTS)
    return f"The call to {' and '.join(map(str, failed))} failed." if isinstance(failed, list) else ""
