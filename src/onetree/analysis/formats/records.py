"""Reads the formats that give each span as one record, and differ mostly in what they call its fields.

These are Python's console exporter, Phoenix's API and dataframes, CloudWatch's `aws/spans`, Zipkin, and the
lists that people dump from a test or a notebook. To read another, add its spellings to `_SPELLINGS`.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from sys import intern
from typing import Any

from onetree.analysis.formats import fields
from onetree.tracing import keys
from onetree.tracing.span import KINDS, Event, Link, Span

# The first spelling that a record has wins. "a.b" is a field inside another, or a column with that name.
_SPELLINGS = {
    "trace": ("context.trace_id", "trace_id", "traceId"),
    "id": ("context.span_id", "span_id", "spanId", "id"),
    "parent": ("parent_id", "parent_span_id", "parentSpanId", "parentId", "parent.span_id", "parent"),
    "name": ("name", "span_name", "event_name"),
    "start": ("start_time", "startTime", "startTimeUnixNano", "start_time_unix_nano", "timestamp"),
    "end": ("end_time", "endTime", "endTimeUnixNano", "end_time_unix_nano"),
    "duration": ("duration",),
    "milliseconds": ("duration_ms", "latency_ms"),
    "nanoseconds": ("durationNano", "duration_ns"),
    "kind": ("kind",),
    "type": ("span_kind",),
    "status": ("status.status_code", "status.code", "status_code", "status"),
    "reason": ("status.description", "status.message", "status_message", "status_description"),
    "attributes": ("attributes",),
    "tags": ("tags",),
    "events": ("events", "span_events", "annotations"),
    "links": ("links",),
    "resource": ("resource", "resource_attributes"),
    "service": ("localEndpoint.serviceName", "service_name", "service"),
    "peer": ("remoteEndpoint.serviceName",),
    "scope": ("scope.name", "instrumentation_scope.name", "scope"),
    "version": ("scope.version", "instrumentation_scope.version"),
}
_SPELLED = frozenset(spelling for spellings in _SPELLINGS.values() for spelling in spellings)
_HOLDERS = frozenset(spelling.partition(".")[0] for spelling in _SPELLED if "." in spelling)
_COLUMN = "attributes."
_UNUSED = re.compile(r"(?:context|parent|scope|\w+Endpoint)\..*|dropped.*|flags|traceState|shared|debug")
# If a record lacks the field but has an unknown one like this, reading it would give a wrong result.
_LOOKS_LIKE = {
    "parent": re.compile("parent", re.I),
    "status": re.compile("status|error|exception|success|level", re.I),
    "attributes": re.compile(""),
    "children": re.compile("^children$|spans$", re.I),
}
_ERROR = {"2", "ERROR", "FAILED", "FAILURE"}
_OK = {"1", "OK", "SUCCESS", "COMPLETED"}
_NUMBERED = ("llm.", "retrieval.", "embedding.", "reranker.")
_KEPT_WHOLE = (keys.INPUT, keys.OUTPUT, "gen_ai.tool.call.arguments", "gen_ai.tool.call.result")


def is_span(given: dict[str, Any], trace_id: Any) -> bool:
    """`trace_id` is the one that the list around the record names, if it does."""
    flat = _flat(given).keys()
    has = {field for field in ("trace", "id") if not flat.isdisjoint(_SPELLINGS[field])}
    return "id" in has and ("trace" in has or trace_id is not None)


def span(given: dict[str, Any], trace_id: Any = None) -> Span:
    flat = _flat(given)
    known, others = _plan(tuple(flat))
    get = {field: flat[key] for field, key in known if not _is_null(flat[key])}.get
    attributes = _flattened(get("attributes") or get("tags") or {})
    if others:
        attributes = _flattened({name: _whole(flat[key]) for name, key in others}) | attributes
    # Phoenix's kind is what the span stands for, such as "LLM". Others mean client or server by it.
    stands_for = str(get("type", "")).upper()
    if (stands_for) and not stands_for.lower().endswith(KINDS):
        attributes.setdefault("openinference.span.kind", stands_for)
    if get("peer"):
        attributes.setdefault("peer.service", get("peer"))
    error, ok = _status(get("status"), get("reason"))
    if get("tags") and error is None:
        error, ok = _tagged_status(attributes)
    start, end = _times(get, is_optional="localEndpoint" in given)
    return Span(
        fields.trace_id(get("trace", trace_id)),
        fields.identifier(get("id")),
        fields.parent_id(get("parent")),
        intern(str(get("name", ""))),
        start,
        end,
        fields.kind(get("kind", get("type"))),
        intern(str(get("scope") or fields.tagged_scope(attributes, "name"))),
        _resource(get("resource"), get("service")),
        attributes,
        tuple(_event(event, start) for event in get("events", ())),
        error,
        links=tuple(map(_link, get("links", ()))),
        scope_version=str(get("version") or fields.tagged_scope(attributes, "version")),
        ok=ok,
    )


def rows(columns: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The records of a dataframe that was saved column by column, as pandas does unless told otherwise."""
    cells = (column.values() if isinstance(column, dict) else column for column in columns.values())
    return (dict(zip(columns, row, strict=True)) for row in zip(*cells, strict=True))


def _flat(given: dict[str, Any]) -> dict[str, Any]:
    flat = dict(given)
    for holder in _HOLDERS.intersection(given):
        if isinstance(given[holder], dict):
            flat.update((f"{holder}.{key}", value) for key, value in flat.pop(holder).items())
    return flat


@lru_cache(maxsize=256)
def _plan(names: tuple[str, ...]) -> tuple[list[tuple[str, str]], list[tuple[str, str]]]:
    """Which of a record's names is which field, and which become attributes."""
    known = {
        field: name
        for field, spellings in _SPELLINGS.items()
        for name in reversed(spellings)
        if name in names
    }
    others = [name for name in names if name not in _SPELLED and not _UNUSED.fullmatch(name)]
    has = known.keys() | {"attributes" for name in names if name == "tags" or name.startswith(_COLUMN)}
    for field, pattern in _LOOKS_LIKE.items():
        for name in others if field not in has else ():
            if pattern.search(name) and not name.startswith(_COLUMN):
                raise ValueError(f"onetree does not know the field {name!r}, which may hold its {field}")
    return list(known.items()), [(name.removeprefix(_COLUMN), name) for name in others]


def _times(get: Any, *, is_optional: bool) -> tuple[int, int]:
    given = get("start")
    if (given) is None:
        if is_optional:  # Zipkin takes a span in parts, and only one of them need have the time.
            return 0, 0
        raise ValueError("a span has no start time")
    start = fields.any_time(given)
    if get("end") is not None:
        return start, fields.any_time(get("end"))
    length = float(get("nanoseconds", 0)) or float(get("milliseconds", 0)) * 10**6
    if not length and get("duration"):
        length = float(get("duration")) * fields.unit_of(given)
    return start, fields.nanoseconds(start + max(round(length), 0))


def _status(given: Any, reason: Any) -> tuple[str | None, bool]:
    """The error, and whether the status is OK."""
    code = re.split("[._]", str(given or "").upper().removesuffix(".0"))[-1]
    if code not in (*_ERROR, *_OK, "", "0", "UNSET"):
        raise ValueError(f"onetree does not know the status {given!r}")
    return str(reason or "") if code in _ERROR else None, code in _OK


def _tagged_status(tags: dict[str, Any]) -> tuple[str | None, bool]:
    """Zipkin's tag "error" holds the reason, and marks a failure even if it is empty."""
    code = tags.pop("otel.status_code", None)
    reason = tags.pop("otel.status_description", None)
    if "error" in tags and str(said := tags.pop("error")).lower() != "false":
        return str(reason or ("" if str(said).lower() == "true" else said)), False
    return _status(code, reason)


def _resource(given: Any, service: Any) -> dict[str, Any]:
    # The first releases of Python's SDK printed the resource's repr, which cannot be read.
    if isinstance(given, dict):
        resource = _flattened(given.get("attributes", given) or {})
    else:
        resource = {}
    if service:
        return {"service.name": service, **resource}
    return resource


def _event(given: dict[str, Any], start: int) -> Event:
    name = given.get("name") or given.get("event_name") or given.get("value") or ""
    time = given.get("timestamp") or given.get("timeUnixNano") or given.get("time")
    if given.get("body"):
        body = {"body": given["body"]}
    else:
        body = {}
    attributes = _flattened(given.get("attributes") or {}) | body
    return Event(str(name), fields.any_time(time) if time else start, attributes)


def _link(given: dict[str, Any]) -> Link:
    flat = _flat(given)
    trace_id, span_id = (next(filter(None, map(flat.get, _SPELLINGS[f])), None) for f in ("trace", "id"))
    attributes = _flattened(given.get("attributes") or {})
    return Link(fields.trace_id(trace_id), fields.identifier(span_id), attributes)


def _flattened(given: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Attributes under their dotted keys, which Phoenix and CloudWatch turn into nested objects and lists."""
    flat: dict[str, Any] = {}
    for name, value in given.items():
        key = prefix + name
        if isinstance(value, list) and key.startswith(_NUMBERED) and any(isinstance(v, dict) for v in value):
            value = {str(index): item for index, item in enumerate(value)}
        if isinstance(value, dict) and key not in _KEPT_WHOLE:
            flat |= _flattened(value, f"{key}.")
        elif not _is_null(value):
            flat[intern(key)] = value
    return flat


def _is_null(value: Any) -> bool:
    """A dataframe has NaN for a missing value, and that equals nothing, not even itself."""
    return value is None or value != value


def _whole(value: Any) -> Any:
    """A dataframe turns a column of integers into floats as soon as one row lacks a value."""
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value
