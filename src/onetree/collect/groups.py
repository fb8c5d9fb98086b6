"""The form in which masked spans are held.

A streamed answer makes thousands of noise spans that differ only in their names, ids and times. Nearly all
will be dropped, but which ones is known only later. One stays if it has lost its parent, if it alone reports
tokens, or if another process's span shows that the trace is raw. So spans that are alike form a group, whose
body is masked and stored once. Any other span is a group of one.
"""

import struct
from collections.abc import Container, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import islice
from operator import attrgetter
from typing import Literal, NamedTuple

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from pydantic_core import from_json, to_json

from onetree.export.otlp import Origin, fill_message, from_pairs, read_origin, valid_times
from onetree.tracing import keys
from onetree.tracing.span import Event, Link, Span

MEMBER = struct.Struct("<8sQQ")
"""A span's id, its start and its end."""
_BODY_FIELDS = (
    "kind",
    "scope",
    "attributes",
    "events",
    "links",
    "error",
    "ok",
    "has_remote_parent",
    "trace_state",
    "dropped_attributes",
    "dropped_events",
    "dropped_links",
    "conditions_met",
)
"""The rest of a record is in the group's members, its siblings and its origin."""
_get_body_fields = attrgetter(*_BODY_FIELDS)

Source = Literal["foreign", "filtered", "raw"]
"""Only foreign spans are cleaned. The others come from onetree's library."""


class Siblings(NamedTuple):
    """The spans of a group that have the same name and the same parent."""

    name: str
    parent_id: str | None
    members: list[bytes]
    """The `MEMBER` of each."""


class Body(NamedTuple):
    """What the spans of a group have in common."""

    origin: bytes
    """An `ExportTraceServiceRequest` with their resource and their scope, and no spans."""
    fields: bytes
    """JSON: a list of the `_BODY_FIELDS` of their record."""


class Group(NamedTuple):
    """Spans of one trace that are alike, with all that can be known of them without reading their body."""

    trace_id: bytes
    members: bytes
    """One `MEMBER` after another."""
    siblings: list[tuple[str, str | None, int]]
    """A name and a parent's id, with the number of members in a row that have them."""
    trace_flags: int
    source: Source
    is_noise: bool
    """The rules drop these spans wherever they stand, and they tell nothing about any other."""
    is_marked: bool
    """They are marked as the root, so their parent will not come."""
    is_content_off: bool
    session: str
    user: str
    is_waiting: bool = True
    """Whether they are still to be sent or dropped."""
    id: int = 0
    """Its row in `held.db`."""
    body_size: int = 0
    """In bytes. It is 0 once all its spans are in `traces.db`."""

    @property
    def count_spans(self) -> int:
        return len(self.members) // MEMBER.size

    @property
    def parent_ids(self) -> set[str]:
        return {parent_id for _, parent_id, _ in self.siblings if parent_id}

    @property
    def has_root(self) -> bool:
        return self.is_marked or not all(parent_id for _, parent_id, _ in self.siblings)

    @property
    def needs_ancestors(self) -> bool:
        """A span of the library needs them only to learn its session."""
        return self.source == "foreign" or not self.session

    def spans(self, ids: Container[bytes] | None = None) -> Iterator[Span]:
        """Those with one of these ids, or all. Until `fill_in`, they have only their names, ids and times."""
        trace_id = self.trace_id.hex()
        members = MEMBER.iter_unpack(self.members)
        for name, parent_id, count in self.siblings:
            for span_id, start, end in islice(members, count):
                if ids is None or span_id in ids:
                    yield Span(trace_id, span_id.hex(), parent_id, name, *valid_times(start, end))

    def is_within(self, ids: Container[str]) -> bool:
        return all(span_id.hex() in ids for span_id, _, _ in MEMBER.iter_unpack(self.members))


def to_group(span: Span, siblings: Sequence[Siblings], flags: int, *, is_noise: bool) -> Group:
    """The group of the spans that are like the masked `span`. `flags` are OTLP's."""
    return Group(
        trace_id=bytes.fromhex(span.trace_id),
        members=b"".join([b"".join(each.members) for each in siblings]),
        siblings=[(each.name, each.parent_id, len(each.members)) for each in siblings],
        trace_flags=flags & 0xFF,
        source=source_of(span),
        is_noise=is_noise,
        is_marked=span.attributes.get(keys.ROOT) is True and span.has_remote_parent is not False,
        is_content_off=bool(span.attributes.get(keys.CONTENT_OFF)),
        session=span.session,
        user=span.user,
    )


def to_body(origin: bytes, span: Span) -> Body:
    """JSON is read back four times as fast as OTLP, and holds nothing that masking has not seen."""
    return Body(origin, to_json(_get_body_fields(span), inf_nan_mode="constants"))


def fill_in(spans: Iterable[Span], body: Body) -> None:
    """The spans then share their attributes, so each must be copied before it is changed."""
    fields = dict(zip(_BODY_FIELDS, from_json(body.fields), strict=True))
    fields["events"] = tuple(map(Event._make, fields["events"]))
    fields["links"] = tuple(map(Link._make, fields["links"]))
    fields["resource"] = origin_from(body.origin).resource
    for span in spans:
        for name, value in fields.items():
            setattr(span, name, value)


def to_requests(group: Group, origin: bytes, spans: Iterable[Span]) -> Iterator[bytes]:
    """Each of a group's spans as an OTLP request of its own, as `traces.db` holds it."""
    request = ExportTraceServiceRequest.FromString(origin)
    scoped = request.resource_spans[0].scope_spans[0]
    message = scoped.spans.add()
    written = None
    for span in spans:
        if span.attributes is written:
            # Like the span before, it is as it came. So only what tells it from that one is written.
            message.span_id = bytes.fromhex(span.id)
            message.parent_span_id = bytes.fromhex(span.parent_id or "")
            message.name = span.name
            message.start_time_unix_nano = span.start
            message.end_time_unix_nano = span.end
        else:
            scoped.scope.name = span.scope
            message.Clear()
            fill_message(message, span)
            message.flags |= group.trace_flags
            written = span.attributes
        yield request.SerializeToString()


def parent_id_from(given: bytes) -> str | None:
    """Some SDKs write zeros for no parent."""
    if any(given):
        return given.hex()
    return None


def source_of(span: Span) -> Source:
    if span.attributes.get(keys.RAW):
        return "raw"
    if keys.FILTERED in span.resource:
        return "filtered"
    return "foreign"


@lru_cache(maxsize=128)
def origin_from(origin: bytes) -> Origin:
    message = ExportTraceServiceRequest.FromString(origin).resource_spans[0]
    return read_origin(message.scope_spans[0], from_pairs(message.resource.attributes))
