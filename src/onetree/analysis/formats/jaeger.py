"""Reads the JSON of Jaeger's UI and its query API."""

from collections.abc import Iterator
from sys import intern
from typing import Any

from onetree.analysis.formats import fields
from onetree.tracing.conventions import parsed
from onetree.tracing.span import Event, Link, Span

_PROCESS = "processID"


def trace(given: dict[str, Any]) -> Iterator[Span]:
    processes = {name: _resource(process) for name, process in (given.get("processes") or {}).items()}
    for each in given["spans"] or ():
        if isinstance(each, Span):
            found = each
        else:
            found = span(each)
        found.resource = processes.get(found.resource.pop(_PROCESS, None), found.resource)
        yield found


def span(given: dict[str, Any]) -> Span:
    """Its resource may be only the name of one of the trace's processes."""
    tags = _tags(given.get("tags"))
    trace_id = fields.trace_id(given.get("traceID"))
    references = sorted(given.get("references") or (), key=lambda ref: ref.get("refType") != "CHILD_OF")
    links = [
        Link(fields.trace_id(ref.get("traceID") or trace_id), span_id, {})
        for ref in references
        if (span_id := fields.parent_id(ref.get("spanID")))
    ]
    parent = next((link for link in links if link.trace_id == trace_id), None)
    code = str(tags.pop("otel.status_code", ""))
    description = str(tags.pop("otel.status_description", ""))
    failed = str(tags.pop("error", "")).lower() == "true" or code == "ERROR"
    start = fields.nanoseconds(given.get("startTime"), 1000)
    return Span(
        trace_id,
        fields.identifier(given.get("spanID")),
        parent.id if parent else fields.parent_id(given.get("parentSpanID")),
        intern(str(given.get("operationName") or "")),
        start,
        start + fields.nanoseconds(max(int(given.get("duration") or 0), 0), 1000),
        fields.kind(tags.pop("span.kind", 0)),
        intern(fields.tagged_scope(tags, "name")),
        _resource(given["process"]) if given.get("process") else {_PROCESS: given.get(_PROCESS)},
        tags,
        tuple(map(_event, given.get("logs") or ())),
        description if failed else None,
        links=tuple(link for link in links if link is not parent),
        scope_version=fields.tagged_scope(tags, "version"),
        ok=code == "OK",
    )


def _event(log: dict[str, Any]) -> Event:
    attributes = _tags(log.get("fields"))
    return Event(
        str(attributes.pop("event", "log")), fields.nanoseconds(log.get("timestamp"), 1000), attributes
    )


def _resource(process: dict[str, Any]) -> dict[str, Any]:
    return {**_tags(process.get("tags")), "service.name": process.get("serviceName") or "unknown"}


def _tags(tags: list[dict[str, Any]] | None) -> dict[str, Any]:
    return {
        intern(tag["key"]): parsed(tag.get("value"))
        if tag.get("type") in ("int64", "float64", "bool")
        else tag.get("value")
        for tag in tags or ()
    }
