"""Writes a live span as an OTLP request that holds it alone, which is what a row of the store is.

This runs before the caller gets its answer. The stock encoder gives the same message, but builds the
resource anew for each span and copies each attribute four times, which takes three times as long.
"""

from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, SpanFlags, Status
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import SpanContext

from onetree.export.otlp_values import fill_pairs

_MAX_ORIGINS = 256
_origins: dict[tuple[int, object], tuple[Resource, bytes]] = {}
"""Requests with no span yet. A resource is slow to hash, so it is known by its id, and kept alive here."""


def encode(span: ReadableSpan) -> bytes:
    request = ExportTraceServiceRequest.FromString(_origin(span))
    _fill(request.resource_spans[0].scope_spans[0].spans.add(), span)
    return request.SerializeToString()


def _origin(span: ReadableSpan) -> bytes:
    key = id(span.resource), span.instrumentation_scope
    if not (known := _origins.get(key)):
        if len(_origins) >= _MAX_ORIGINS:
            _origins.clear()
        request = encode_spans([span])
        del request.resource_spans[0].scope_spans[0].spans[:]
        known = _origins[key] = span.resource, request.SerializeToString()
    return known[1]


def _fill(written: Span, span: ReadableSpan) -> None:
    own, parent = span.context, span.parent
    written.trace_id, written.span_id = own.trace_id.to_bytes(16), own.span_id.to_bytes(8)
    written.parent_span_id = parent.span_id.to_bytes(8) if parent else b""
    written.trace_state, written.flags = own.trace_state.to_header(), _flags(parent)
    written.name, written.kind = span.name, Span.SpanKind.ValueType(span.kind.value + 1)
    written.start_time_unix_nano, written.end_time_unix_nano = span.start_time or 0, span.end_time or 0
    written.status.code = Status.StatusCode.ValueType(span.status.status_code.value)
    written.status.message = span.status.description or ""
    fill_pairs(written.attributes, span.attributes or {})
    for event in span.events:
        added = written.events.add(name=event.name, time_unix_nano=event.timestamp)
        fill_pairs(added.attributes, event.attributes or {})
    for link in span.links:
        to = link.context
        linked = written.links.add(
            trace_id=to.trace_id.to_bytes(16), span_id=to.span_id.to_bytes(8), flags=_flags(to)
        )
        fill_pairs(linked.attributes, link.attributes or {})


def _flags(other: SpanContext | None) -> int:
    is_remote = SpanFlags.SPAN_FLAGS_CONTEXT_IS_REMOTE_MASK if other and other.is_remote else 0
    return SpanFlags.SPAN_FLAGS_CONTEXT_HAS_IS_REMOTE_MASK | is_remote
