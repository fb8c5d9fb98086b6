"""One model for a finished span, wherever it was read from."""

from dataclasses import dataclass, field
from sys import intern
from typing import Any, NamedTuple

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1 import trace_pb2

from onetree.analysis import monocle
from onetree.export.otlp_values import from_pairs
from onetree.tracing import keys
from onetree.tracing.conventions import Role, operation, role_of, usage_of
from onetree.tracing.rules import Facts

KINDS = ("internal", "internal", "server", "client", "producer", "consumer")
"""By OTLP's numbers."""


class Event(NamedTuple):
    name: str
    time: int
    attributes: dict[str, Any]


class Link(NamedTuple):
    trace_id: str
    id: str
    attributes: dict[str, Any]


@dataclass(slots=True, eq=False)
class Span:
    trace_id: str
    id: str
    parent_id: str | None
    name: str
    start: int
    """Nanoseconds since 1970, as is `end`."""
    end: int
    kind: str = "internal"
    scope: str = ""
    resource: dict[str, Any] = field(default_factory=dict)
    attributes: dict[str, Any] = field(default_factory=dict)
    events: tuple[Event, ...] = ()
    error: str | None = None
    """The description of an error status, which may be empty. None if the span did not fail."""
    size: int = 0
    """Bytes as OTLP protobuf, where it was read from that."""
    links: tuple[Link, ...] = ()
    scope_version: str = ""
    ok: bool = False
    """Whether the status is OK, as opposed to unset."""

    @property
    def service(self) -> str:
        return str(self.resource.get("service.name", "unknown"))

    @property
    def seconds(self) -> float:
        return max(self.end - self.start, 0) / 1e9

    @property
    def facts(self) -> Facts:
        return Facts(self.scope, self.name, self.kind, self.parent_id is None, self.attributes)

    @property
    def operation(self) -> str:
        return operation(self.name, self.attributes)

    @property
    def role(self) -> Role:
        """What the span stands for, in any of the common conventions."""
        return role_of(self.name, self.attributes)

    @property
    def is_model_call(self) -> bool:
        return self.role == "model"

    @property
    def session(self) -> str:
        """The session that Langfuse files the span under."""
        get = self.attributes.get
        return str(get("langfuse.session.id") or get(keys.SESSION) or get(keys.CONVERSATION) or "")

    @property
    def user(self) -> str:
        return str(self.attributes.get("langfuse.user.id") or self.attributes.get(keys.USER) or "")

    @property
    def tokens(self) -> tuple[int, int]:
        """Input and output tokens, as this span reports them."""
        return usage_of(self.attributes)[:2]

    @property
    def cached_tokens(self) -> int:
        """The input tokens that were read from a cache."""
        read, _, cached = usage_of(self.attributes)
        return min(cached, read)


def from_otlp(data: bytes) -> list[Span]:
    """The spans of a serialised `ExportTraceServiceRequest`."""
    spans = []
    for group in ExportTraceServiceRequest.FromString(data).resource_spans:
        resource = from_pairs(group.resource.attributes)
        for scoped in group.scope_spans:
            scope = scoped.scope.name, scoped.scope.version
            spans += [from_message(span, *scope, resource) for span in scoped.spans]
    return spans


def from_message(span: trace_pb2.Span, scope: str, version: str, resource: dict[str, Any]) -> Span:
    found = Span(
        intern(span.trace_id.hex()),
        span.span_id.hex(),
        span.parent_span_id.hex() if any(span.parent_span_id) else None,
        span.name,
        span.start_time_unix_nano,
        span.end_time_unix_nano,
        KINDS[span.kind] if 0 <= span.kind < len(KINDS) else "internal",
        scope,
        resource,
        from_pairs(span.attributes),
        tuple(Event(e.name, e.time_unix_nano, from_pairs(e.attributes)) for e in span.events),
        span.status.message if span.status.code == trace_pb2.Status.STATUS_CODE_ERROR else None,
        span.ByteSize(),
        tuple(Link(k.trace_id.hex(), k.span_id.hex(), from_pairs(k.attributes)) for k in span.links),
        version,
        span.status.code == trace_pb2.Status.STATUS_CODE_OK,
    )
    return in_usual_terms(found)


def in_usual_terms(span: Span) -> Span:
    if span.events:
        monocle.translate(span.attributes, (event.attributes for event in span.events))
    return span
