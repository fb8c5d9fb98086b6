"""Reads the formats that give each span as one record, and differ mostly in what they call its fields.

These are Python's console exporter, JavaScript's spans, Phoenix's API and dataframes, MLflow, LangSmith,
CloudWatch's `aws/spans`, Zipkin, and the lists that people dump from a test or a notebook. `spellings.py` has
the table of their names.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from sys import intern
from typing import Any

from onetree.analysis.formats import fields
from onetree.analysis.formats.spellings import FIELDS, JAVASCRIPT_FIELDS, MLFLOW_ATTRIBUTES
from onetree.tracing import keys
from onetree.tracing.conventions import parsed
from onetree.tracing.span import KINDS, Event, Link, Span

_SPELLED = frozenset(spelling for spellings in FIELDS.values() for spelling in spellings)
_HOLDERS = frozenset(spelling.partition(".")[0] for spelling in _SPELLED if "." in spelling) - {"resource"}
_CLOUDWATCH_FIELDS = frozenset({"startTimeUnixNano", "severityNumber", "observedTimeUnixNano"})
_COLUMN = "attributes."
_UNUSED = re.compile(
    r"(?:context|parent|scope|\w+Endpoint|\w+Context|instrumentation\w+)\..*|_.*|@.*|dropped.*"
    r"|flags|traceFlags|traceState|trace_state|shared|debug|ended"
)
_ANNOTATION = re.compile(r'\{?"?(?P<name>[^"{|]+?)"?(?:: ?|\|)(?P<attributes>\{.*)', re.S)
"""Zipkin's events are only text, in which each language's exporter puts the name and then JSON."""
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
_RESOURCE_ATTRIBUTES = ("attributes", "_rawAttributes", "_attributes")
_KEPT_WHOLE = (keys.INPUT, keys.OUTPUT, "gen_ai.tool.call.arguments", "gen_ai.tool.call.result")


def is_span(given: dict[str, Any], trace_id: Any) -> bool:
    """`trace_id` is the one that the list around the record names, if it does."""
    flat = _flat(given).keys()
    has = {field for field in ("trace", "id") if not flat.isdisjoint(FIELDS[field])}
    return "id" in has and ("trace" in has or trace_id is not None)


def span(given: dict[str, Any], trace_id: Any = None) -> Span:
    flat = _flat(given)
    known, others = _plan(tuple(flat))
    get = {field: flat[key] for field, key in known if not _is_null(flat[key])}.get
    attributes = _flattened(get("attributes") or get("tags") or {})
    if "mlflow.spanType" in attributes or "mlflow.traceRequestId" in attributes:
        attributes = _from_mlflow(attributes)
    if others:
        attributes = _flattened({name: _whole(flat[key]) for name, key in others}) | attributes
    # Phoenix's kind is what the span stands for, such as "LLM". Others mean client or server by it.
    stands_for = str(get("type", "")).upper()
    if stands_for and not stands_for.lower().endswith(KINDS):
        attributes.setdefault("openinference.span.kind", stands_for)
    if get("peer"):
        attributes.setdefault("peer.service", get("peer"))
    error, ok = _status(get("status"), get("reason"))
    if get("tags") and error is None:
        error, ok = _tagged_status(attributes)
    start, end = _times(get, is_optional="localEndpoint" in given)
    kind = get("kind", get("type"))
    if isinstance(kind, int) and not JAVASCRIPT_FIELDS.isdisjoint(given):
        kind += 1
    base64 = str(get("id")).endswith("=")
    return Span(
        fields.trace_id(get("trace", trace_id), base64=base64),
        fields.identifier(get("id"), base64=base64),
        fields.parent_id(get("parent"), base64=base64),
        intern(str(get("name", ""))),
        start,
        end,
        fields.kind(kind),
        intern(str(get("scope") or fields.tagged_scope(attributes, "name"))),
        _resource(get("resource"), get("service")),
        attributes,
        tuple(_event(event, start) for event in get("events", ())),
        error,
        links=tuple(map(_link, get("links", ()))),
        scope_version=str(get("version") or fields.tagged_scope(attributes, "version")),
        ok=ok,
        dropped_attributes=int(get("dropped", 0)),
    )


def rows(columns: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The records of a dataframe that was saved column by column, as pandas does unless told otherwise."""
    cells = (column.values() if isinstance(column, dict) else column for column in columns.values())
    return (dict(zip(columns, row, strict=True)) for row in zip(*cells, strict=True))


def in_columns(row: dict[str, Any]) -> list[dict[str, Any]]:
    """The records of CloudWatch in a query's row, whatever the query calls their column."""
    found = []
    for cell in row.values():
        if isinstance(cell, str) and cell.startswith("{"):
            cell = parsed(cell)
        if isinstance(cell, dict) and not _CLOUDWATCH_FIELDS.isdisjoint(cell):
            found.append(cell)
    return found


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
        field: name for field, spellings in FIELDS.items() for name in reversed(spellings) if name in names
    }
    others = [name for name in names if name not in _SPELLED and not _UNUSED.fullmatch(name)]
    has = known.keys() | {"attributes" for name in names if name == "tags" or name.startswith(_COLUMN)}
    for field, pattern in _LOOKS_LIKE.items():
        for name in others if field not in has else ():
            if pattern.search(name) and not name.startswith(_COLUMN):
                raise ValueError(f"onetree does not know the field {name!r}, which may hold its {field}")
    return list(known.items()), [(name.removeprefix(_COLUMN), name) for name in others]


def _from_mlflow(attributes: dict[str, Any]) -> dict[str, Any]:
    """MLflow writes each value as JSON. An object stays that text, as an attribute cannot be one."""
    plain = {}
    for key, text in attributes.items():
        value = parsed(text)
        if isinstance(value, dict | list):
            value = text
        if value is not None:
            plain[MLFLOW_ATTRIBUTES.get(key, key)] = value
    return plain


def _times(get: Any, *, is_optional: bool) -> tuple[int, int]:
    given = get("start")
    if given is None:
        if is_optional:  # Zipkin takes a span in parts, and only one of them need have the time.
            return 0, 0
        raise ValueError("a span has no start time")
    start = fields.any_time(given)
    if get("end") is not None:
        return start, fields.any_time(get("end"))
    length = float(get("nanoseconds", 0)) or float(get("milliseconds", 0)) * 10**6
    duration = get("duration")
    if isinstance(duration, list | dict):
        length = fields.any_time(duration)
    elif duration and not length:
        length = float(duration) * fields.unit_of(given)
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
    said = str(tags.pop("error", "false"))
    if said.lower() == "true":
        return str(reason or ""), False
    if said.lower() != "false":
        return str(reason or said), False
    return _status(code, reason)


def _resource(given: Any, service: Any) -> dict[str, Any]:
    # The first releases of Python's SDK printed the resource's repr, which cannot be read.
    resource = {}
    if isinstance(given, dict):
        inside = next((given[name] for name in _RESOURCE_ATTRIBUTES if name in given), given)
        resource = _flattened(dict(inside or {}))
    if service:
        return {"service.name": service, **resource}
    return resource


def _event(given: dict[str, Any], start: int) -> Event:
    name = given.get("name") or given.get("event_name") or given.get("value") or ""
    time = (
        given.get("timestamp")
        or given.get("timeUnixNano")
        or given.get("time_unix_nano")
        or given.get("time")
    )
    attributes = _flattened(given.get("attributes") or {})
    if given.get("body"):
        attributes["body"] = given["body"]
    annotation = _ANNOTATION.match(str(given.get("value", "")))
    if annotation:
        with suppress(ValueError):
            attributes = _flattened(json.JSONDecoder().raw_decode(annotation["attributes"])[0])
            name = annotation["name"]
    return Event(str(name), fields.any_time(time) if time else start, attributes)


def _link(given: dict[str, Any]) -> Link:
    flat = _flat(given)
    trace_id = next(filter(None, map(flat.get, (*FIELDS["trace"], "context.traceId"))), None)
    span_id = next(filter(None, map(flat.get, (*FIELDS["id"], "context.spanId"))), None)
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
