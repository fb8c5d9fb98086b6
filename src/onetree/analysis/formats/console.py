"""Reads what the `ConsoleSpanExporter` of OpenTelemetry's Python SDK prints."""

import json
import re
from collections.abc import Iterator
from sys import intern
from typing import Any

from onetree.analysis.formats import fields
from onetree.analysis.spans import Event, Link, Span

_START = re.compile(r'\{\s*"name":\s*"(?:[^"\\\n]|\\.){0,5000}",\s*"context":\s*\{\s*"trace_id"')
_CUT_START = re.compile(r'\{\s*\n\s+"name":[^{}]*(?:\{[^{}]*)?\Z')


def among_other_output(text: str) -> Iterator[Span]:
    """The spans in a program's output, which has its own prints and logs between them."""
    decoder, position = json.JSONDecoder(), 0
    while found := _START.search(text, position):
        given, position = decoder.raw_decode(text, found.start())
        yield span(given)
    if position and _CUT_START.search(text, position):
        raise json.JSONDecodeError("Expecting value", text, len(text))


def span(given: dict[str, Any]) -> Span:
    status, resource = given.get("status") or {}, given.get("resource")
    # The SDK's first releases printed the resource's repr, which cannot be read.
    resource = resource if isinstance(resource, dict) else {}
    return Span(
        fields.trace_id(given["context"].get("trace_id")),
        fields.identifier(given["context"].get("span_id")),
        fields.parent_id(given.get("parent_id")),
        intern(str(given.get("name") or "")),
        fields.moment(given["start_time"]),
        fields.moment(given.get("end_time") or given["start_time"]),
        fields.kind(given.get("kind")),
        resource=_attributes(resource) if "attributes" in resource else resource,
        attributes=_attributes(given),
        events=tuple(
            Event(str(event["name"]), fields.moment(event["timestamp"]), _attributes(event))
            for event in given.get("events") or ()
        ),
        error=str(status.get("description") or "") if status.get("status_code") == "ERROR" else None,
        links=tuple(map(_link, given.get("links") or ())),
        ok=status.get("status_code") == "OK",
    )


def _link(given: dict[str, Any]) -> Link:
    context = given["context"]
    return Link(
        fields.trace_id(context["trace_id"]), fields.identifier(context["span_id"]), _attributes(given)
    )


def _attributes(holder: dict[str, Any]) -> dict[str, Any]:
    return {intern(key): value for key, value in (holder.get("attributes") or {}).items()}
