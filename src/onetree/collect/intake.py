"""Masks the spans of a request, and packs them into parcels."""

from base64 import b64encode
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from google.protobuf.message import DecodeError
from opentelemetry.proto.trace.v1 import trace_pb2
from opentelemetry.trace import Status
from pydantic_core import to_json

from onetree.analysis import cleaning
from onetree.analysis.formats import fields, otlp_export
from onetree.analysis.spans import Span, from_message, from_pairs
from onetree.collect.parcels import FILTERED, FOREIGN, LINE, RAW, Body, Parcel, Untidy, read_origin
from onetree.collect.wire import Group, Head
from onetree.tracing import keys
from onetree.tracing.policy import Policy
from onetree.tracing.transforms import Draft

_MAX_ORIGIN = 64_000
_MAX_PARTS = 20_000
REJECTED = (
    "A span is left out if it is malformed, if an id is missing or has the wrong length, if it has over "
    f"{_MAX_PARTS:,} attributes, events and links, or if its resource is over {_MAX_ORIGIN // 1000} kB."
)
_MAX_PARCEL_WEIGHT = 4_000_000
_LINE_WEIGHT, _SPAN_WEIGHT = 300, 2000
_NO_TRACE, _NO_SPAN = bytes(16), bytes(8)
# The plan needs these, so with ONETREE_CAPTURE_CONTENT=false they go only when the span leaves.
_NEEDED_LATER = cleaning.TELLING_KEYS.union(*cleaning.IDENTITY.values())


class _Packed(NamedTuple):
    """A masked body."""

    json: bytes
    mark: int
    weight: int
    """For each span that has it."""


class _OpenParcel:
    def __init__(self) -> None:
        self.lines: list[bytes] = []
        self.numbers: dict[bytes, int] = {}
        self.weight = 0

    def closed(self, trace_id: bytes, origin: bytes) -> Parcel:
        bodies = b"[%s]" % b",".join(self.numbers)
        return Parcel(trace_id, origin, b"".join(self.lines), bodies, self.weight + 3 * len(bodies))


class Intake:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._masked_origin = lru_cache(maxsize=128)(self._mask_origin)

    def parcels(self, groups: Iterable[Group]) -> tuple[list[Parcel], int]:
        """The parcels, and how many spans were left out."""
        parcels, given = list[Parcel](), 0
        for origin, spans in groups:
            given += len(spans)
            if len(origin) <= _MAX_ORIGIN and (masked := self._masked_origin(origin)):
                parcels += self._pack(masked, spans)
        return parcels, given - sum(len(parcel.lines) for parcel in parcels) // LINE.size

    def _pack(self, origin: bytes, spans: list[bytes]) -> Iterable[Parcel]:
        """This loop runs for every span. All other work is done once for each distinct body."""
        bodies: dict[bytes, _Packed | None] = {}
        parcels: dict[bytes, _OpenParcel] = {}
        for data in spans:
            try:
                head = Head.FromString(data)
            except DecodeError:
                continue
            trace_id, own, parent, start, end = head.trace_id, head.id, head.parent, head.start, head.end
            if len(own) != 8 or len(parent) not in (0, 8) or own == _NO_SPAN:
                continue
            head.trace_id = head.id = head.parent = b""
            head.start = head.end = 0
            if (body := head.SerializeToString()) not in bodies:
                bodies[body] = self._packed(origin, body)
            if not (packed := bodies[body]):
                continue
            if not (parcel := parcels.get(trace_id)):
                if len(trace_id) != 16 or trace_id == _NO_TRACE:
                    continue
                parcel = parcels[trace_id] = _OpenParcel()
            json, mark, weight = packed
            number = parcel.numbers.setdefault(json, len(parcel.numbers))
            parcel.lines.append(LINE.pack(own, parent, start, end, number, mark))
            parcel.weight += weight
            if parcel.weight > _MAX_PARCEL_WEIGHT:
                yield parcels.pop(trace_id).closed(trace_id, origin)
        yield from (parcel.closed(trace_id, origin) for trace_id, parcel in parcels.items())

    def _packed(self, origin: bytes, body: bytes) -> _Packed | None:
        try:
            message = trace_pb2.Span.FromString(body)
        except DecodeError:
            return None
        if len(message.attributes) + len(message.events) + len(message.links) > _MAX_PARTS:
            return None
        span = from_message(message, *read_origin(origin))
        mark = (
            RAW if span.attributes.get(keys.RAW) else FILTERED if keys.FILTERED in span.resource else FOREIGN
        )
        if mark != FOREIGN:
            body = self._passing(span, body, has_repeated_key=len(span.attributes) < len(message.attributes))
            return _Packed(b'"%s"' % b64encode(body), mark, _LINE_WEIGHT + len(origin) + len(body))
        span.scope = span.scope or fields.guess_scope(span)
        json = to_json(self._foreign(span), inf_nan_mode="constants")
        may_leave = not cleaning.is_noise(span, self._policy.rules)
        return _Packed(json, mark, _LINE_WEIGHT + may_leave * (_SPAN_WEIGHT + len(origin) + len(json)))

    def _passing(self, span: Span, body: bytes, *, has_repeated_key: bool) -> bytes:
        """The body as it came, unless this process masks more than the one that sent it."""
        self._policy.mask(draft := cleaning.draft_of(span))
        masked = cleaning.fields_of(span, draft) | {"size": span.size}
        if not has_repeated_key and all(getattr(span, field) == value for field, value in masked.items()):
            return body
        message = otlp_export.message(replace(span, **masked))
        message.trace_id = message.span_id = b""
        return message.SerializeToString()

    def _foreign(self, span: Span) -> Body:
        """`clean` tidies a span before it masks it, so that much of the cleaning is done here."""
        policy, draft, untidy = self._policy, cleaning.draft_of(span), None
        policy.tidy(draft, str(span.attributes.get(cleaning.ORIGINAL_NAME, span.name)))
        if draft.attributes != span.attributes:
            removed = {key: value for key, value in span.attributes.items() if key not in draft.attributes}
            status = cleaning.draft_of(span).status if span.error else Status()
            policy.mask(before := Draft("", removed, (), (), status))
            added = [key for key in draft.attributes if key not in span.attributes]
            untidy = Untidy(
                removed=before.attributes, added=added, error=span.error and before.status.description
            )
        policy.mask(draft, sparing=_NEEDED_LATER)
        masked, met = cleaning.fields_of(span, draft), policy.rules.conditions_met(span.facts)
        del masked["size"]
        return Body(kind=span.kind, scope=span.scope, ok=span.ok, met=met, untidy=untidy, **masked)

    def _mask_origin(self, origin: bytes) -> bytes | None:
        try:
            message = trace_pb2.ResourceSpans.FromString(origin)
        except DecodeError:
            return None
        for pairs in (message.resource.attributes, message.scope_spans[0].scope.attributes):
            given = from_pairs(pairs)
            if (masked := self._policy.mask_resource(given)) != given or len(given) < len(pairs):
                del pairs[:]
                otlp_export.fill_pairs(pairs, masked)
        return message.SerializeToString()
