"""The form in which masked spans are held.

A streamed answer makes thousands of spans that differ only in their ids and times. So a parcel has one short
line for each span, and each distinct body once. A body is masked once, however many spans have it.
"""

import struct
from base64 import b64decode
from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, TypedDict

from opentelemetry.proto.trace.v1 import trace_pb2

from onetree.analysis.spans import Event, Link, Span, from_message
from onetree.export.otlp_values import from_pairs
from onetree.tracing.rules import Facts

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
    """What `Policy.tidy` changed. The trace may yet turn out to be raw, and must then stay as it was."""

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


@dataclass(slots=True, eq=False)
class HeldSpan(Span):
    met: Collection[str] = ()
    untidy: Untidy | None = None

    @property
    def facts(self) -> Facts:
        return Facts(self.scope, self.name, self.kind, self.parent_id is None, self.attributes, met=self.met)


def unpacked(body: str | Body, origin: bytes) -> Span:
    """A span with this body, as yet without ids and times."""
    scope, version, resource = read_origin(origin)
    if isinstance(body, str):
        return from_message(trace_pb2.Span.FromString(b64decode(body)), scope, version, resource)
    span = HeldSpan("", "", None, body.name, 0, 0, body.kind, body.scope, resource, body.attributes)
    span.events, span.links = tuple(map(Event._make, body.events)), tuple(map(Link._make, body.links))
    span.error, span.ok, span.scope_version = body.error, body.ok, version
    span.met, span.untidy = body.met, body.untidy
    return span


@lru_cache(maxsize=128)
def read_origin(origin: bytes) -> tuple[str, str, dict[str, Any]]:
    """The scope's name and version, and the resource."""
    message = trace_pb2.ResourceSpans.FromString(origin)
    scope = message.scope_spans[0].scope
    return scope.name, scope.version, from_pairs(message.resource.attributes)
