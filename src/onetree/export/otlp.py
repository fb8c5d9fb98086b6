"""OTLP's protobuf messages as onetree's records, and back. `analysis/formats/otlp_json.py` adds JSON."""

import re
from collections.abc import Iterable, Mapping
from hashlib import blake2b
from sys import intern
from typing import Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1 import trace_pb2
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans, ScopeSpans, SpanFlags, Status

from onetree.tracing.content import encodable
from onetree.tracing.span import KINDS, Event, Link, Span

_HEX = re.compile("[0-9a-f]*")


def from_otlp(data: bytes) -> list[Span]:
    """The spans of a serialised `ExportTraceServiceRequest`."""
    spans = []
    for group in ExportTraceServiceRequest.FromString(data).resource_spans:
        resource = from_pairs(group.resource.attributes)
        for scoped in group.scope_spans:
            spans += [from_message(message, scoped, resource) for message in scoped.spans]
    return spans


def to_otlp(spans: Iterable[Span]) -> bytes:
    """A serialised `ExportTraceServiceRequest`. Several of them, joined, are one request."""
    return to_request(spans).SerializeToString()


def to_request(spans: Iterable[Span]) -> ExportTraceServiceRequest:
    """Neighbours that have the same resource and scope share one entry for them."""
    request = ExportTraceServiceRequest()
    last_origin = None
    for span in spans:
        origin = (span.resource, span.scope, span.scope_version, span.scope_schema_url, span.scope_attributes)
        if origin != last_origin:
            scoped = fill_origin(request.resource_spans.add(), span)
            last_origin = origin
        fill_message(scoped.spans.add(), span)
    return request


def from_message(message: trace_pb2.Span, scoped: ScopeSpans, resource: dict[str, Any]) -> Span:
    scope = scoped.scope
    span = Span(
        trace_id=intern(message.trace_id.hex()),
        id=message.span_id.hex(),
        parent_id=message.parent_span_id.hex() if any(message.parent_span_id) else None,
        name=message.name,
        start=message.start_time_unix_nano,
        end=message.end_time_unix_nano,
        kind=kind_name(message.kind),
        scope=intern(scope.name),
        resource=resource,
        attributes=from_pairs(message.attributes),
        events=tuple(
            Event(each.name, each.time_unix_nano, from_pairs(each.attributes)) for each in message.events
        ),
        links=tuple(
            Link(each.trace_id.hex(), each.span_id.hex(), from_pairs(each.attributes))
            for each in message.links
        ),
        size=message.ByteSize(),
        ok=message.status.code == Status.STATUS_CODE_OK,
        trace_state=message.trace_state,
        scope_version=scope.version,
        scope_schema_url=scoped.schema_url,
        scope_attributes=from_pairs(scope.attributes) or None,
    )
    if message.status.code == Status.STATUS_CODE_ERROR:
        span.error = message.status.message
    span.has_remote_parent = has_remote_parent(message.flags)
    return span


def kind_name(number: int) -> str:
    if 0 <= number < len(KINDS):
        return KINDS[number]
    return "internal"


def has_remote_parent(flags: int) -> bool | None:
    if not flags & SpanFlags.SPAN_FLAGS_CONTEXT_HAS_IS_REMOTE_MASK:
        return None
    return bool(flags & SpanFlags.SPAN_FLAGS_CONTEXT_IS_REMOTE_MASK)


def fill_origin(group: ResourceSpans, span: Span) -> ScopeSpans:
    """Write the span's resource and scope, and return the entry that takes their spans."""
    fill_pairs(group.resource.attributes, span.resource)
    scoped = group.scope_spans.add(schema_url=encodable(span.scope_schema_url))
    scoped.scope.name = encodable(span.scope)
    scoped.scope.version = encodable(span.scope_version)
    fill_pairs(scoped.scope.attributes, span.scope_attributes or {})
    return scoped


def fill_message(message: trace_pb2.Span, span: Span) -> trace_pb2.Span:
    """Messages are filled in place, since a constructor copies all that it is given."""
    message.trace_id = _id_bytes(span.trace_id, 16)
    message.span_id = _id_bytes(span.id, 8)
    if span.parent_id:
        message.parent_span_id = _id_bytes(span.parent_id, 8)
    message.trace_state = encodable(span.trace_state)
    if span.has_remote_parent is not None:
        message.flags = SpanFlags.SPAN_FLAGS_CONTEXT_HAS_IS_REMOTE_MASK
    if span.has_remote_parent:
        message.flags |= SpanFlags.SPAN_FLAGS_CONTEXT_IS_REMOTE_MASK
    message.name = encodable(span.name)
    message.kind = trace_pb2.Span.SpanKind.ValueType(KINDS.index(span.kind, 1))
    message.start_time_unix_nano = span.start
    message.end_time_unix_nano = span.end

    fill_pairs(message.attributes, span.attributes)
    for name, time, attributes in span.events:
        event = message.events.add(name=encodable(name), time_unix_nano=time)
        fill_pairs(event.attributes, attributes)
    for trace_id, span_id, attributes in span.links:
        link = message.links.add(trace_id=_id_bytes(trace_id, 16), span_id=_id_bytes(span_id, 8))
        fill_pairs(link.attributes, attributes)

    if span.error is not None:
        message.status.code = Status.STATUS_CODE_ERROR
        message.status.message = encodable(span.error)
    elif span.ok:
        message.status.code = Status.STATUS_CODE_OK
    else:
        message.status.code = Status.STATUS_CODE_UNSET
    return message


def from_pairs(pairs: Iterable[KeyValue]) -> dict[str, Any]:
    return {intern(pair.key): _from_value(pair.value) for pair in pairs}


def _from_value(value: AnyValue) -> Any:
    text = value.string_value
    if text:  # Most values are texts, and asking for the kind takes longer.
        return text
    match value.WhichOneof("value"):
        case None:
            return None
        case "array_value":
            return [_from_value(item) for item in value.array_value.values]
        case "kvlist_value":
            return from_pairs(value.kvlist_value.values)
        case kind:
            return getattr(value, kind)


def fill_pairs(pairs: Any, attributes: Mapping[str, Any]) -> None:
    for key, value in attributes.items():
        _fill_value(pairs.add(key=encodable(key)).value, value)


def _fill_value(written: AnyValue, value: Any) -> None:
    match value:
        case str():
            written.string_value = encodable(value)
        case None:
            written.SetInParent()
        case bool():
            written.bool_value = value
        case int() if value.bit_length() < 64:
            written.int_value = value
        case float():
            written.double_value = value
        case bytes():
            written.bytes_value = value
        case list() | tuple():
            written.array_value.SetInParent()
            for item in value:
                _fill_value(written.array_value.values.add(), item)
        case dict():
            written.kvlist_value.SetInParent()
            fill_pairs(written.kvlist_value.values, value)
        case _:
            written.string_value = encodable(str(value))


def _id_bytes(text: str, size: int) -> bytes:
    """An id that OTLP cannot hold, such as a UUID from Langfuse, is hashed."""
    if len(text) == size * 2 and _HEX.fullmatch(text):
        return bytes.fromhex(text)
    return blake2b(encodable(text).encode(), digest_size=size).digest()
