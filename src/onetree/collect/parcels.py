"""The form in which masked spans are held.

A streamed answer makes thousands of spans that differ only in their ids and times. So a parcel has one short
line for each span, and each distinct body once. A body is masked once, however many spans have it.
"""

import struct
from base64 import b64decode
from collections.abc import Collection
from functools import lru_cache
from typing import Any, NamedTuple, TypedDict

from opentelemetry.proto.trace.v1 import trace_pb2

from onetree.export.otlp import from_message, from_pairs
from onetree.tracing.span import Event, Link, Span

LINE = struct.Struct("<8s2x8sxQxQI")
"""A span's id, its parent's id, its start, its end, and the number of its body. The gaps are OTLP's tags."""
NO_PARENT = bytes(8)
FOREIGN, FILTERED, RAW = range(3)
"""The marks. Only foreign spans are cleaned. The others come from onetree's library."""


class Parcel(NamedTuple):
    """Spans of one trace, one origin and one mark that arrived together."""

    trace_id: bytes
    origin: bytes
    mark: int
    lines: bytes
    bodies: bytes
    """A JSON list. A foreign span has a `Body`, and any other has its body as OTLP, in base64."""
    weight: int
    """About how many bytes of memory its release needs."""
    arrived: float = 0


class Untidy(TypedDict):
    """What `correct` changed. The trace may yet turn out to be raw, and must then stay as it was."""

    removed: dict[str, Any]
    added: list[str]
    error: str | None


class Body(NamedTuple):
    name: str
    kind: str
    scope: str
    attributes: dict[str, Any]
    events: Collection[Any]
    links: Collection[Any]
    error: str | None
    ok: bool
    met: Collection[str]
    """What the rules saw in the attributes before those were masked."""
    untidy: Untidy | None


class Origin(NamedTuple):
    scoped: trace_pb2.ScopeSpans
    resource: dict[str, Any]


def unpacked(body: str | Body, origin: bytes) -> Span:
    """A span with this body, as yet without ids and times."""
    scoped, resource = read_origin(origin)
    if isinstance(body, str):
        return from_message(trace_pb2.Span.FromString(b64decode(body)), scoped, resource)
    return Span(
        trace_id="",
        id="",
        parent_id=None,
        name=body.name,
        start=0,
        end=0,
        kind=body.kind,
        scope=body.scope,
        scope_version=scoped.scope.version,
        resource=resource,
        attributes=body.attributes,
        events=tuple(map(Event._make, body.events)),
        links=tuple(map(Link._make, body.links)),
        error=body.error,
        ok=body.ok,
        conditions_met=body.met,
    )


@lru_cache(maxsize=128)
def read_origin(origin: bytes) -> Origin:
    message = trace_pb2.ResourceSpans.FromString(origin)
    return Origin(message.scope_spans[0], from_pairs(message.resource.attributes))
