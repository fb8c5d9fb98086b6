"""Writes spans as OTLP."""

import math
import re
from base64 import b64encode
from collections import defaultdict
from collections.abc import Iterable, Iterator
from hashlib import blake2b
from typing import Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1 import trace_pb2

from onetree.analysis.spans import KINDS, Span
from onetree.analysis.text import json_text
from onetree.export.otlp_values import encodable, fill_pairs

_SPANS_PER_LINE = 512
_HEX = re.compile("[0-9a-f]*")


def json_lines(spans: Iterable[Span]) -> Iterator[str]:
    """OTLP/JSON, as the Collector's file exporter writes it. Each line is a request of its own."""
    groups = defaultdict(list)
    for span in spans:
        groups[repr(span.resource), span.scope, span.scope_version].append(span)
    for (_, name, version), group in groups.items():
        resource = _given(attributes=_json_pairs(group[0].resource))
        scope = _given(name=encodable(name), version=encodable(version))
        for first in range(0, len(group), _SPANS_PER_LINE):
            scoped = {"scope": scope, "spans": list(map(_json, group[first : first + _SPANS_PER_LINE]))}
            yield f"{json_text({'resourceSpans': [{'resource': resource, 'scopeSpans': [scoped]}]})}\n"


def requests(spans: Iterable[Span]) -> Iterator[bytes]:
    """For each span, a serialised request that holds it alone. Joined, they are one request."""
    last: Span | None = None
    for span in spans:
        if not last or last.resource is not span.resource:
            request = ExportTraceServiceRequest()
            fill_pairs(request.resource_spans.add().resource.attributes, span.resource)
            head = request.SerializeToString()
        last, request = span, ExportTraceServiceRequest.FromString(head)
        scoped = request.resource_spans[0].scope_spans.add()
        scoped.scope.name, scoped.scope.version = encodable(span.scope), encodable(span.scope_version)
        _fill(scoped.spans.add(), span)
        yield request.SerializeToString()


def origin(span: Span) -> trace_pb2.ResourceSpans:
    """The span's resource and scope, without the span."""
    written = trace_pb2.ResourceSpans()
    fill_pairs(written.resource.attributes, span.resource)
    scope = written.scope_spans.add().scope
    scope.name, scope.version = encodable(span.scope), encodable(span.scope_version)
    return written


def message(span: Span) -> trace_pb2.Span:
    _fill(written := trace_pb2.Span(), span)
    return written


def _fill(written: trace_pb2.Span, span: Span) -> None:
    """Messages are filled in place, since a constructor copies all that it is given."""
    written.trace_id, written.span_id = _id(span.trace_id, 16), _id(span.id, 8)
    written.parent_span_id = _id(span.parent_id, 8) if span.parent_id else b""
    written.name = encodable(span.name)
    written.kind = trace_pb2.Span.SpanKind.ValueType(KINDS.index(span.kind, 1))
    written.start_time_unix_nano, written.end_time_unix_nano = span.start, span.end
    fill_pairs(written.attributes, span.attributes)
    for name, time, attributes in span.events:
        fill_pairs(written.events.add(name=encodable(name), time_unix_nano=time).attributes, attributes)
    for trace_id, span_id, attributes in span.links:
        fill_pairs(
            written.links.add(trace_id=_id(trace_id, 16), span_id=_id(span_id, 8)).attributes, attributes
        )
    if span.error is not None:
        written.status.code = trace_pb2.Status.STATUS_CODE_ERROR
        written.status.message = encodable(span.error)
    elif span.ok:
        written.status.code = trace_pb2.Status.STATUS_CODE_OK


def _json(span: Span) -> dict[str, Any]:
    """OTLP departs from protobuf's JSON in two ways: enums are numbers, and ids are hex."""
    failure = None if span.error is None else _given(message=encodable(span.error), code=2)
    return _given(
        traceId=_id(span.trace_id, 16).hex(),
        spanId=_id(span.id, 8).hex(),
        parentSpanId=span.parent_id and _id(span.parent_id, 8).hex(),
        name=encodable(span.name),
        kind=KINDS.index(span.kind, 1),
        startTimeUnixNano=str(span.start or ""),
        endTimeUnixNano=str(span.end or ""),
        attributes=_json_pairs(span.attributes),
        events=[
            _given(timeUnixNano=str(time or ""), name=encodable(name), attributes=_json_pairs(attributes))
            for name, time, attributes in span.events
        ],
        links=[
            _given(
                traceId=_id(trace, 16).hex(), spanId=_id(other, 8).hex(), attributes=_json_pairs(attributes)
            )
            for trace, other, attributes in span.links
        ],
        status=failure or (span.ok and {"code": 1}),
    )


def _json_pairs(attributes: dict[str, Any]) -> list[dict[str, Any]]:
    return [{"key": encodable(key), "value": _json_value(value)} for key, value in attributes.items()]


def _json_value(value: Any) -> dict[str, Any]:
    match value:
        case str():
            return {"stringValue": encodable(value)}
        case None:
            return {}
        case bool():
            return {"boolValue": value}
        case int() if value.bit_length() < 64:
            return {"intValue": str(value)}
        case float():  # JSON has no numbers for NaN and Infinity, so OTLP puts these words in a text.
            return {"doubleValue": value if math.isfinite(value) else json_text(value)}
        case bytes():
            return {"bytesValue": b64encode(value).decode()}
        case list() | tuple():
            return {"arrayValue": _given(values=list(map(_json_value, value)))}
        case dict():
            return {"kvlistValue": _given(values=_json_pairs(value))}
    return {"stringValue": encodable(str(value))}


def _given(**fields: Any) -> dict[str, Any]:
    """OTLP leaves out the fields that are empty."""
    return {key: value for key, value in fields.items() if value}


def _id(text: str, size: int) -> bytes:
    """An id that OTLP cannot hold, such as a UUID from Langfuse, is hashed."""
    if len(text) == size * 2 and _HEX.fullmatch(text):
        return bytes.fromhex(text)
    return blake2b(encodable(text).encode(), digest_size=size).digest()
