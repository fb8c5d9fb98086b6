"""OTLP/JSON, which is protobuf's JSON with hex ids and numbered enums.

Writing goes through the protobuf message. Reading does not, because protobuf's own JSON parser takes five
times as long, and refuses a whole file for half an emoji or a time as older JavaScript exporters write it.
"""

from base64 import b64decode
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from sys import intern
from typing import Any

from google.protobuf.json_format import MessageToDict

from onetree.analysis.formats import fields
from onetree.analysis.text import json_text
from onetree.export.otlp import has_remote_parent, to_request
from onetree.tracing.span import Event, Link, Span

REQUEST_KEYS = ("resourceSpans", "resource_spans", "batches")
RESOURCE_KEYS = frozenset(
    {"scopeSpans", "scope_spans", "instrumentationLibrarySpans", "instrumentation_library_spans"}
)


_SPANS_PER_LINE = 512


def json_lines(spans: Iterable[Span]) -> Iterator[str]:
    """As the Collector's file exporter writes it: each line is a request of its own."""
    by_origin = defaultdict(list)
    for each in spans:
        by_origin[repr(each.resource), each.scope, each.scope_version].append(each)
    for alike in by_origin.values():
        for first in range(0, len(alike), _SPANS_PER_LINE):
            request = to_request(alike[first : first + _SPANS_PER_LINE])
            document = MessageToDict(request, use_integers_for_enums=True)
            for group in document["resourceSpans"]:
                for written in group["scopeSpans"][0]["spans"]:
                    _write_ids_in_hex(written)
            yield f"{json_text(document)}\n"


def _write_ids_in_hex(written: dict[str, Any]) -> None:
    for holder in (written, *written.get("links", ())):
        for key in holder.keys() & {"traceId", "spanId", "parentSpanId"}:
            holder[key] = b64decode(holder[key]).hex()


def resource_spans(group: dict[str, Any]) -> Iterator[Span]:
    """It takes the keys of today, those in snake case, and those of the releases that Tempo follows."""
    if "scopeSpans" not in group:
        group = _camel_case(group)
    resource = _attributes(group.get("resource") or {})
    for scoped in group.get("scopeSpans") or group.get("instrumentationLibrarySpans") or ():
        scope = scoped.get("scope") or scoped.get("instrumentationLibrary") or {}
        name = str(scope.get("name") or "")
        version = str(scope.get("version") or "")
        for given in scoped.get("spans") or ():
            if isinstance(given, Span):
                found = given
            else:
                found = span(given)
            found.resource = resource
            found.scope = name
            found.scope_version = version
            yield found


def span(given: dict[str, Any]) -> Span:
    """Without its resource and its scope, which stand outside it."""
    if "span_id" in given:
        given = _camel_case(given)
    status = given.get("status") or {}
    code = _code(status.get("code"))
    events = given.get("events")
    links = given.get("links")
    return Span(
        fields.trace_id(given.get("traceId"), base64=True),
        fields.identifier(given.get("spanId"), base64=True),
        fields.parent_id(given.get("parentSpanId"), base64=True),
        intern(str(given.get("name") or "")),
        fields.nanoseconds(given.get("startTimeUnixNano")),
        fields.nanoseconds(given.get("endTimeUnixNano")),
        fields.kind(given.get("kind", 0)),
        attributes=_attributes(given),
        events=tuple(map(_event, events)) if events else (),
        error=str(status.get("message") or "") if code in ("2", "ERROR") else None,
        links=tuple(_link(link) for link in links if link.get("spanId")) if links else (),
        ok=code in ("1", "OK"),
        has_remote_parent=has_remote_parent(int(given.get("flags") or 0)),
        dropped_attributes=int(given.get("droppedAttributesCount") or 0),
        dropped_events=int(given.get("droppedEventsCount") or 0),
        dropped_links=int(given.get("droppedLinksCount") or 0),
        trace_state=str(given.get("traceState") or ""),
    )


@lru_cache(maxsize=16)
def _code(given: object) -> str:
    return str(given).upper().removeprefix("STATUS_CODE_").removesuffix(".0")


def _event(given: dict[str, Any]) -> Event:
    return Event(
        str(given.get("name") or ""), fields.nanoseconds(given.get("timeUnixNano")), _attributes(given)
    )


def _link(given: dict[str, Any]) -> Link:
    return Link(
        fields.trace_id(given.get("traceId"), base64=True),
        fields.identifier(given["spanId"], base64=True),
        _attributes(given),
        trace_state=str(given.get("traceState") or ""),
        flags=int(given.get("flags") or 0) & 0xFFFFFFFF,
    )


def _attributes(holder: dict[str, Any], key: str = "attributes") -> dict[str, Any]:
    pairs = holder.get(key)
    if not pairs:
        return {}
    return {intern(pair.get("key", "")): _value(pair.get("value")) for pair in pairs}


def _value(given: dict[str, Any] | None) -> Any:
    for kind, value in (given or {}).items():
        if value is None:
            continue
        match kind:
            case "stringValue" | "boolValue":
                return value
            case "intValue":
                return int(value)
            case "doubleValue":
                return float(value)
            case "arrayValue":
                return [_value(item) for item in value.get("values") or ()]
            case "kvlistValue":
                return _attributes(value, "values")
            case "bytesValue":
                return b64decode(value)
    return None


def _camel_case(value: Any) -> Any:
    if isinstance(value, dict):
        return {fields.camel_case(key): _camel_case(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_camel_case(item) for item in value]
    return value
