"""The form in which masked spans are held.

A streamed answer makes thousands of noise spans that differ only in their names, ids and times. Nearly all
will be dropped, but any one may be needed: as the parent of a span that has left, or in a trace that turns
out to be raw. So spans that are alike form a group, which is masked and stored once. Each span adds just its
name, ids and times. Any other span is a group of one.
"""

import struct
import sys
from collections.abc import Container, Iterator, Sequence
from functools import lru_cache
from itertools import islice
from typing import Literal, NamedTuple

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1 import trace_pb2
from pydantic_core import from_json, to_json

from onetree.analysis.formats import fields
from onetree.export.otlp import Origin, fill_message, from_message, from_pairs, read_origin, valid_times
from onetree.tracing import keys
from onetree.tracing.span import Span

MEMBER = struct.Struct("<8s8sQQ")
"""A span's id, its parent's id or `NO_PARENT`, its start and its end."""
NO_PARENT = bytes(8)

Named = tuple[str, list[bytes]]
"""A name, and the `MEMBER` of each span that has it."""
Source = Literal["foreign", "filtered", "raw"]
"""Only foreign spans are cleaned. The others come from onetree's library."""


class Member(NamedTuple):
    """What tells a span from the others of its group."""

    name: str
    id: bytes
    parent_id: bytes
    start: int
    end: int


class Body(NamedTuple):
    """What the spans of a group have in common."""

    origin: bytes
    """An `ExportTraceServiceRequest` with their resource and their scope, and no spans."""
    message: bytes
    """An OTLP `Span` without a name, ids and times."""

    def as_span(self, name: str) -> Span:
        return read_span(trace_pb2.Span.FromString(self.message), self.origin, name)

    def as_it_came(self, trace_id: bytes, member: Member) -> bytes:
        """A request that holds one member, with every field that its sender gave it."""
        request = ExportTraceServiceRequest.FromString(self.origin)
        message = request.resource_spans[0].scope_spans[0].spans.add()
        message.MergeFromString(self.message)
        message.trace_id = trace_id
        message.name = member.name
        message.span_id = member.id
        if member.parent_id != NO_PARENT:
            message.parent_span_id = member.parent_id
        message.start_time_unix_nano, message.end_time_unix_nano = valid_times(member.start, member.end)
        return request.SerializeToString()

    def with_changes(self, span: Span) -> bytes:
        """A request that holds `span`, which was made from this body and has been changed since."""
        request = ExportTraceServiceRequest.FromString(self.origin)
        scoped = request.resource_spans[0].scope_spans[0]
        scoped.scope.name = span.scope
        fill_message(scoped.spans.add(), span)
        return request.SerializeToString()


class Group(NamedTuple):
    """Spans of one trace that are alike, with all that can be known of them without reading their body."""

    trace_id: bytes
    members: bytes
    """One `MEMBER` after another."""
    names: str
    """JSON: each name, with the number of members in a row that have it."""
    source: Source
    is_noise: bool
    """The rules drop these spans wherever they stand, and they tell nothing about any other."""
    is_marked: bool
    """They are marked as the root, so their parent will not come."""
    has_root: bool
    """They are marked, or one of them has no parent."""
    is_content_off: bool
    session: str
    user: str
    conditions_met: str | None
    """What the rules saw in the attributes before those were masked, separated by spaces. With None, the
    rules judge the masked ones."""

    def members_with(self, ids: Container[bytes] | None = None) -> Iterator[Member]:
        """Those with one of these ids, or all."""
        members = MEMBER.iter_unpack(self.members)
        for name, count in from_json(self.names):
            for member in islice(members, count):
                if ids is None or member[0] in ids:
                    yield Member(name, *member)

    def is_within(self, ids: Container[bytes]) -> bool:
        return all(member[0] in ids for member in MEMBER.iter_unpack(self.members))

    def parent_ids(self) -> set[bytes]:
        return {number.to_bytes(8, sys.byteorder) for number in set(_parent_numbers(self.members))}

    def count_members(self) -> int:
        return len(self.members) // MEMBER.size


def describe(trace_id: bytes, members: Sequence[Named], span: Span, *, is_noise: bool) -> Group:
    """The group whose body is the masked `span`."""
    joined = b"".join(b"".join(alike) for _, alike in members)
    is_marked = span.attributes.get(keys.ROOT) is True and span.has_remote_parent is not False
    conditions_met = None
    if span.conditions_met is not None:
        conditions_met = " ".join(span.conditions_met)
    return Group(
        trace_id=trace_id,
        members=joined,
        names=to_json([(name, len(alike)) for name, alike in members]).decode(),
        source=source_of(span),
        is_noise=is_noise,
        is_marked=is_marked,
        has_root=is_marked or not all(_parent_numbers(joined)),
        is_content_off=bool(span.attributes.get(keys.CONTENT_OFF)),
        session=span.session,
        user=span.user,
        conditions_met=conditions_met,
    )


def read_span(message: trace_pb2.Span, origin: bytes, name: str) -> Span:
    span = from_message(message, origin_from(origin))
    span.name = name
    if not span.scope and source_of(span) == "foreign":
        span.scope = fields.guess_scope(span)
    return span


def source_of(span: Span) -> Source:
    if span.attributes.get(keys.RAW):
        return "raw"
    if keys.FILTERED in span.resource:
        return "filtered"
    return "foreign"


def to_body(origin: bytes, span: Span) -> Body:
    message = fill_message(trace_pb2.Span(), span)
    message.ClearField("trace_id")
    message.ClearField("span_id")
    message.ClearField("name")
    return Body(origin, message.SerializeToString())


def member_span(common: Span, trace_id: str, member: Member) -> Span:
    """One span of a group, from the span that its body gives."""
    span = common.copy()
    span.trace_id = trace_id
    span.name = member.name
    span.id = member.id.hex()
    if member.parent_id != NO_PARENT:
        span.parent_id = member.parent_id.hex()
    span.start, span.end = valid_times(member.start, member.end)
    return span


def _parent_numbers(members: bytes) -> list[int]:
    """Read as numbers, every fourth is a parent's id, or 0. That is quicker than unpacking each member."""
    return memoryview(members).cast("Q")[1::4].tolist()


@lru_cache(maxsize=128)
def origin_from(origin: bytes) -> Origin:
    message = ExportTraceServiceRequest.FromString(origin).resource_spans[0]
    return read_origin(message.scope_spans[0], from_pairs(message.resource.attributes))
