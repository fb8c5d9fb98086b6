"""Converts between OpenTelemetry's spans and onetree's record."""

import time
from typing import Any, cast

from opentelemetry import trace
from opentelemetry.sdk import trace as sdk
from opentelemetry.sdk.resources import Resource
from opentelemetry.trace import SpanContext, SpanKind, Status, StatusCode

from onetree.tracing.policy.rules import as_text
from onetree.tracing.span import Event, Link, Span

KIND_NAMES = {kind: kind.name.lower() for kind in SpanKind}


def current_attributes(live: sdk.ReadableSpan) -> dict[str, Any]:
    """A view, which also shows what is set later. It is much slower to read than a dictionary."""
    return cast(dict[str, Any], live.attributes)


def starting_record(live: sdk.ReadableSpan) -> Span:
    """What is known of a span at its start."""
    record = Span(
        trace_id=f"{live.context.trace_id:032x}",
        id=f"{live.context.span_id:016x}",
        parent_id=None,
        name=as_text(live.name),
        start=live.start_time or 0,
        end=0,
        kind=KIND_NAMES.get(live.kind, "internal"),
        attributes=current_attributes(live).copy(),  # `dict()` would ask the SDK for each value in turn.
        has_remote_parent=False,
    )
    if live.parent:
        record.parent_id = f"{live.parent.span_id:016x}"
        record.has_remote_parent = live.parent.is_remote
    if live.instrumentation_scope:
        record.scope = live.instrumentation_scope.name
    return record


def finished_record(live: sdk.ReadableSpan) -> Span:
    """All that the span holds now, but for its resource."""
    record = starting_record(live)
    record.end = live.end_time or time.time_ns()
    record.dropped_attributes = live.dropped_attributes
    record.trace_state = live.context.trace_state.to_header()
    record.events = tuple(map(_event, live.events))
    record.links = tuple(map(_link, live.links))
    record.ok = live.status.status_code is StatusCode.OK
    if live.status.status_code is StatusCode.ERROR:
        record.error = live.status.description or ""
    scope = live.instrumentation_scope
    if scope:
        record.scope_version = scope.version or ""
        record.scope_schema_url = scope.schema_url or ""
        record.scope_attributes = dict(scope.attributes or {}) or None
    return record


def _event(event: sdk.Event) -> Event:
    return Event(as_text(event.name), event.timestamp, dict(event.attributes or {}))


def _link(link: trace.Link) -> Link:
    return Link(f"{link.context.trace_id:032x}", f"{link.context.span_id:016x}", dict(link.attributes or {}))


def parent_context(record: Span, own: SpanContext) -> SpanContext | None:
    """The context of the parent that the record names, which need not be the one that the span began with."""
    if not record.parent_id:
        return None
    is_remote = bool(record.has_remote_parent)
    return SpanContext(own.trace_id, int(record.parent_id, 16), is_remote, own.trace_flags, own.trace_state)


def readable_span(record: Span, live: sdk.ReadableSpan) -> sdk.ReadableSpan:
    """The record of `live`, in the form that other people's processors and exporters take."""
    if record.error is not None:
        status = Status(StatusCode.ERROR, record.error or None)
    else:
        status = Status(StatusCode.OK if record.ok else StatusCode.UNSET)
    links = zip(live.links, record.links, strict=True)
    return sdk.ReadableSpan(
        name=record.name,
        context=live.context,
        parent=parent_context(record, live.context),
        resource=Resource(record.resource),
        attributes=record.attributes,
        events=[sdk.Event(event.name, event.attributes, event.time) for event in record.events],
        links=[trace.Link(original.context, link.attributes) for original, link in links],
        kind=live.kind,
        status=status,
        start_time=record.start,
        end_time=record.end,
        instrumentation_scope=live.instrumentation_scope,
    )
