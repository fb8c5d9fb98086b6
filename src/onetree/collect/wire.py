"""Parses the body of an OTLP request, in protobuf or JSON.

A few bytes can stand for an empty span or an empty list, which take a hundred times as much memory once they
are parsed. So the parts of a large body are counted first.
"""

import json
import re
from collections import Counter
from typing import Any

from google.protobuf.descriptor import Descriptor
from google.protobuf.message import DecodeError, EncodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1 import trace_pb2

from onetree.analysis.formats import otlp_json
from onetree.analysis.text import label
from onetree.export.otlp import to_request, valid_times
from onetree.tracing.span import Span

MAX_SPANS = 50_000
"""In one request."""
_MAX_MESSAGES = 1_500_000
_MAX_FIELDS = 4_000_000
_MAX_JSON_OBJECTS = 700_000
_MAX_JSON_VALUES = 2_000_000
_TOO_SMALL_TO_MATTER = 1_000_000
"""The bytes of protobuf that can be parsed whatever they hold."""
_MAX_DEPTH = 100  # This is protobuf's own limit.
_OUTER_MESSAGES = ("ResourceSpans", "ScopeSpans", "Span")
_VARINT, _FIXED_64, _DELIMITED, _FIXED_32 = 0, 1, 2, 5

_MALFORMED = (AttributeError, EncodeError, LookupError, OverflowError, RecursionError, TypeError, ValueError)
# OTLP/JSON has ids in hex. Protobuf's own JSON has them in base64.
_TRACE_ID = re.compile(r"[0-9a-fA-F]{32}|[\w+/-]{22}==", re.ASCII)
_SPAN_ID = re.compile(r"[0-9a-fA-F]{16}|[\w+/-]{11}=", re.ASCII)
_TIME_KEYS = (("startTimeUnixNano", "endTimeUnixNano"), ("start_time_unix_nano", "end_time_unix_nano"))


class Refusal(Exception):
    """The answer to a request that is not taken, by HTTP's numbers. It is sent again only after a 503."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def from_protobuf(data: bytes) -> ExportTraceServiceRequest:
    try:
        if len(data) > _TOO_SMALL_TO_MATTER:
            _Census(data).count(ExportTraceServiceRequest.DESCRIPTOR, 0, len(data), depth=0)
        request = ExportTraceServiceRequest.FromString(data)
    except (DecodeError, IndexError):
        raise Refusal(400, "The body is not OTLP protobuf, or is truncated.") from None
    check_limit(len(request.resource_spans), MAX_SPANS, "resources")
    return request


def from_json(data: bytes) -> ExportTraceServiceRequest:
    """A span that cannot be read becomes one without ids, which `Intake` leaves out and counts."""
    check_limit(data.count(b"{"), _MAX_JSON_OBJECTS, "objects")
    check_limit(data.count(b"["), _MAX_JSON_OBJECTS, "lists")
    check_limit(data.count(b","), _MAX_JSON_VALUES, "values")
    try:
        spans, unreadable = _json_spans(json.loads(data))
        request = to_request(spans)
        if unreadable:
            request.resource_spans.add().scope_spans.add(spans=[trace_pb2.Span()] * unreadable)
        # Only parsing tells whether values are nested too deeply to be read back from the store.
        return ExportTraceServiceRequest.FromString(request.SerializeToString())
    except (*_MALFORMED, DecodeError) as error:
        raise Refusal(400, f"The body is not OTLP/JSON: {label(error, 120)}.") from None


def check_limit(count: int, limit: int, things: str) -> None:
    if count > limit:
        raise Refusal(413, f"The request has over {limit:,} {things}. Send smaller batches.")


def check_repeated_origins(size: int) -> None:
    """Each span is stored with a copy of its resource and its scope. `size` is the bytes of all copies."""
    check_limit(size // 1_000_000, 100, "MB of resources, counted once for each span")


def _json_spans(document: dict[str, Any]) -> tuple[list[Span], int]:
    """The spans that can be read, and the number of the others."""
    spans: list[Span] = []
    count = 0
    origins_size = 0
    for group in document.get("resourceSpans") or document.get("resource_spans") or ():
        resource_size = len(json.dumps(group.get("resource")))
        for key in otlp_json.RESOURCE_KEYS.intersection(group):
            for scoped in group[key] or ():
                given = scoped.get("spans") or []
                count += len(given)
                check_limit(count, MAX_SPANS, "spans")
                # The JSON of a resource is about twice as long as its protobuf.
                origins_size += len(given) * resource_size // 2
                check_repeated_origins(origins_size)
                scoped["spans"] = [span for span in map(_json_span, given) if span]
        spans += otlp_json.resource_spans(group)
    return spans, count - len(spans)


def _json_span(given: Any) -> Span | None:
    """The reader of files makes do with any id. Here an id must be one that OTLP allows."""
    try:
        trace_id = given.get("traceId") or given.get("trace_id")
        span_id = given.get("spanId") or given.get("span_id")
        parent_id = given.get("parentSpanId") or given.get("parent_span_id")
        if not _TRACE_ID.fullmatch(trace_id) or not _SPAN_ID.fullmatch(span_id):
            return None
        if parent_id and not _SPAN_ID.fullmatch(parent_id):
            return None
        _mend_times(given)
        return otlp_json.span(given)
    except _MALFORMED:
        return None


def _mend_times(given: dict[str, Any]) -> None:
    """A time before 1970 is replaced, as in protobuf. In JSON it may also be negative."""
    for start_key, end_key in _TIME_KEYS:
        start = given.get(start_key) or 0
        end = given.get(end_key) or 0
        if isinstance(start, dict) or not (start or end):  # Older JavaScript exporters write two halves.
            continue
        given[start_key], given[end_key] = valid_times(int(start) % 2**64, int(end) % 2**64)


class _Census:
    """Counts the messages and fields of a protobuf body without making them. Protobuf has no such limit."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._fields = 0
        self._messages = 0
        self._outer_messages = Counter[str]()

    def count(self, kind: Descriptor, position: int, end: int, depth: int) -> None:
        """Go through one message, and through those inside it."""
        if depth > _MAX_DEPTH:
            raise DecodeError
        self._messages += 1
        check_limit(self._messages, _MAX_MESSAGES, "messages")
        if kind.name in _OUTER_MESSAGES:
            self._outer_messages[kind.name] += 1
            check_limit(self._outer_messages[kind.name], MAX_SPANS, "spans")

        while position < end:
            self._fields += 1
            check_limit(self._fields, _MAX_FIELDS, "fields")
            tag, position = self._varint(position)
            number, wire_type = divmod(tag, 8)
            if wire_type == _VARINT:
                _, position = self._varint(position)
            elif wire_type == _FIXED_64:
                position += 8
            elif wire_type == _FIXED_32:
                position += 4
            elif wire_type == _DELIMITED:
                length, position = self._varint(position)
                field = kind.fields_by_number.get(number)
                if field and field.message_type:
                    self.count(field.message_type, position, position + length, depth + 1)
                position += length
            else:
                raise DecodeError

    def _varint(self, position: int) -> tuple[int, int]:
        """The number at that position, and the position after it."""
        value = 0
        for shift in range(0, 70, 7):
            byte = self._data[position]
            position += 1
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value, position
        raise DecodeError
