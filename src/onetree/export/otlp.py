"""OTLP's protobuf messages as onetree's records, and back. `analysis/formats/otlp_json.py` adds JSON."""

import re
from collections.abc import Iterable, Mapping, Sequence
from hashlib import blake2b
from sys import intern
from typing import Any, NamedTuple, cast

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1 import trace_pb2
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans, ScopeSpans, SpanFlags, Status

from onetree.tracing.content import encodable
from onetree.tracing.span import KINDS, Event, Link, Span

_HEX = re.compile("[0-9a-f]*")
# Protobuf looks a constant up anew each time, which takes longer than reading a field.
_UNSET = Status.STATUS_CODE_UNSET
_OK = Status.STATUS_CODE_OK
_ERROR = Status.STATUS_CODE_ERROR
_KNOWS_IF_REMOTE = SpanFlags.SPAN_FLAGS_CONTEXT_HAS_IS_REMOTE_MASK
_IS_REMOTE = SpanFlags.SPAN_FLAGS_CONTEXT_IS_REMOTE_MASK


class Origin(NamedTuple):
    """What a span has from the messages around it."""

    resource: dict[str, Any]
    scope: str
    scope_version: str
    scope_schema_url: str
    scope_attributes: dict[str, Any] | None


def from_otlp(data: bytes) -> list[Span]:
    """The spans of a serialised `ExportTraceServiceRequest`."""
    spans = []
    resources: dict[bytes, dict[str, Any]] = {}
    for group in ExportTraceServiceRequest.FromString(data).resource_spans:
        # The store repeats the resource with every span.
        written = group.resource.SerializeToString()
        if written not in resources:
            resources[written] = from_pairs(group.resource.attributes)
        for scoped in group.scope_spans:
            origin = read_origin(scoped, resources[written])
            for message in scoped.spans:
                span = from_message(message, origin)
                span.size = message.ByteSize()
                spans.append(span)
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


def read_origin(scoped: ScopeSpans, resource: dict[str, Any]) -> Origin:
    scope = scoped.scope
    attributes = from_pairs(scope.attributes) or None
    return Origin(resource, intern(scope.name), scope.version, scoped.schema_url, attributes)


def from_message(message: trace_pb2.Span, origin: Origin) -> Span:
    start, end = valid_times(message.start_time_unix_nano, message.end_time_unix_nano)
    span = Span(
        trace_id=intern(message.trace_id.hex()),
        id=message.span_id.hex(),
        parent_id=None,
        name=message.name,
        start=start,
        end=end,
        kind=kind_name(message.kind),
        scope=origin.scope,
        resource=origin.resource,
        attributes=from_pairs(message.attributes),
        has_remote_parent=has_remote_parent(message.flags),
        trace_state=message.trace_state,
        dropped_attributes=message.dropped_attributes_count,
        dropped_events=message.dropped_events_count,
        dropped_links=message.dropped_links_count,
        scope_version=origin.scope_version,
        scope_schema_url=origin.scope_schema_url,
        scope_attributes=origin.scope_attributes,
    )
    if any(message.parent_span_id):
        span.parent_id = message.parent_span_id.hex()
    if message.events:
        span.events = tuple(
            Event(each.name, each.time_unix_nano, from_pairs(each.attributes)) for each in message.events
        )
    if message.links:
        span.links = tuple(
            Link(
                each.trace_id.hex(),
                each.span_id.hex(),
                from_pairs(each.attributes),
                each.trace_state,
                each.flags,
            )
            for each in message.links
        )
    status = message.status
    span.ok = status.code == _OK
    if status.code == _ERROR:
        span.error = status.message
    return span


def valid_times(start: int, end: int) -> tuple[int, int]:
    """A time before 1970, such as Go's zero time, arrives as 2**63 or more. The other time replaces it."""
    is_start_valid = start < 2**63
    is_end_valid = end < 2**63
    if is_start_valid and is_end_valid:
        return start, end
    if is_start_valid:
        return start, start
    if is_end_valid:
        return end, end
    return 0, 0


def kind_name(number: int) -> str:
    if 0 <= number < len(KINDS):
        return KINDS[number]
    return "internal"


def has_remote_parent(flags: int) -> bool | None:
    if not flags & _KNOWS_IF_REMOTE:
        return None
    return bool(flags & _IS_REMOTE)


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
    message.dropped_attributes_count = _count(span.dropped_attributes)
    message.dropped_events_count = _count(span.dropped_events)
    message.dropped_links_count = _count(span.dropped_links)
    if span.has_remote_parent is not None:
        message.flags = _KNOWS_IF_REMOTE
    if span.has_remote_parent:
        message.flags |= _IS_REMOTE
    message.name = encodable(span.name)
    message.kind = cast("trace_pb2.Span.SpanKind.ValueType", KINDS.index(span.kind, 1))
    message.start_time_unix_nano = span.start
    message.end_time_unix_nano = span.end

    fill_pairs(message.attributes, span.attributes)
    for name, time, attributes in span.events:
        event = message.events.add(name=encodable(name), time_unix_nano=time)
        fill_pairs(event.attributes, attributes)
    for trace_id, span_id, attributes, trace_state, flags in span.links:
        link = message.links.add(trace_id=_id_bytes(trace_id, 16), span_id=_id_bytes(span_id, 8), flags=flags)
        link.trace_state = encodable(trace_state)
        fill_pairs(link.attributes, attributes)

    if span.error is not None:
        message.status.code = _ERROR
        message.status.message = encodable(span.error)
    elif span.ok:
        message.status.code = _OK
    else:
        message.status.code = _UNSET
    return message


def from_pairs(pairs: Sequence[KeyValue]) -> dict[str, Any]:
    attributes = {}
    # A slice is made in one go, and so is quicker than protobuf's own iteration.
    for pair in pairs[:]:
        value = pair.value
        # Most values are texts, and asking for the kind takes longer.
        attributes[intern(pair.key)] = value.string_value or _from_value(value)
    return attributes


def _from_value(value: AnyValue) -> Any:
    match value.WhichOneof("value"):
        case None:
            return None
        case "array_value":
            return [item.string_value or _from_value(item) for item in value.array_value.values[:]]
        case "kvlist_value":
            return from_pairs(value.kvlist_value.values)
        case kind:
            return getattr(value, kind)


def fill_pairs(pairs: Any, attributes: Mapping[str, Any]) -> None:
    for key, value in attributes.items():
        pair = pairs.add()
        if type(value) is str and value.isascii() and key.isascii():  # Most are, and need no more work.
            pair.key = key
            pair.value.string_value = value
        else:
            pair.key = encodable(key)
            _fill_value(pair.value, value)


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


def _count(given: int) -> int:
    """A file may hold any number, and OTLP has 32 bits for it."""
    return min(max(given, 0), 2**32 - 1)


def _id_bytes(text: str, size: int) -> bytes:
    """An id that OTLP cannot hold, such as a UUID from Langfuse, is hashed."""
    if len(text) == size * 2 and _HEX.fullmatch(text):
        return bytes.fromhex(text)
    return blake2b(encodable(text).encode(), digest_size=size).digest()
