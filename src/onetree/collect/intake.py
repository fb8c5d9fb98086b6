"""Masks the spans of a request, and packs them into parcels."""

import re
from base64 import b64encode
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError
from opentelemetry.proto.trace.v1 import trace_pb2
from opentelemetry.trace import Status
from pydantic_core import to_json

from onetree.analysis import cleaning
from onetree.analysis.formats import fields, otlp_export
from onetree.analysis.spans import KINDS, Span, from_message
from onetree.collect.parcels import FILTERED, FOREIGN, LINE, RAW, Body, Parcel, Untidy, read_origin
from onetree.collect.wire import Group, Head
from onetree.export.otlp_values import fill_pairs, from_pairs
from onetree.tracing import keys
from onetree.tracing.boundary import Boundary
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
_MAX_REMEMBERED_BODY = 2000
_NO_TRACE, _NO_SPAN = bytes(16), bytes(8)
# Nearly every encoder starts a span with these: the three ids, and the length of the name.
_USUAL_START = re.compile(rb'\n\x10.{16}\x12\x08(?!\0{8}).{8}"\x08.{8}\*[\0-\x7f]', re.DOTALL)
# After the name come two bytes for the kind, and then the start and the end.
_USUAL_TIMES = re.compile(rb"(?<=0[\0-\5])9.{8}A.{8}", re.DOTALL)
# The plan needs these, so with ONETREE_CAPTURE_CONTENT=false they go only when the span leaves.
_NEEDED_LATER = cleaning.TELLING_KEYS.union(*cleaning.IDENTITY.values())
_masking = Boundary("mask a span, which is left out")


class _Packed(NamedTuple):
    """A masked body."""

    json: bytes
    mark: int
    weight: int
    """For each span that has it."""


class Intake:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._masked_origin = lru_cache(maxsize=128)(self._mask_origin)
        self._masked_name = lru_cache(maxsize=1024)(self._mask_name)
        self._remembered_body = lru_cache(maxsize=1024)(self._mask_body)

    def parcels(self, groups: Iterable[Group]) -> tuple[list[Parcel], int]:
        """The parcels, and how many spans were left out."""
        parcels, given = list[Parcel](), 0
        for origin, spans in groups:
            given += len(spans)
            if len(origin) <= _MAX_ORIGIN and (masked := self._masked_origin(origin)):
                parcels += self._pack(masked, spans)
        return parcels, given - sum(len(parcel.lines) for parcel in parcels) // LINE.size

    def _pack(self, origin: bytes, spans: list[bytes]) -> Iterator[Parcel]:
        parts: dict[tuple[bytes, int], list[tuple[_Packed, list[bytes]]]] = defaultdict(list)
        for (trace_id, body), lines in _by_trace_and_body(spans).items():
            with _masking:
                if len(trace_id) == 16 and trace_id != _NO_TRACE and (packed := self._packed(origin, body)):
                    parts[trace_id, packed.mark].append((packed, lines))
        for (trace_id, mark), alike in parts.items():
            for share in _in_shares(alike):
                bodies = b"[%s]" % b",".join(packed.json for packed, _ in share)
                numbers = (number.to_bytes(4, "little") for number in range(len(share)))
                joined = b"".join(n.join(lines) + n for n, (_, lines) in zip(numbers, share, strict=True))
                weight = 3 * len(bodies) + sum(packed.weight * len(lines) for packed, lines in share)
                yield Parcel(trace_id, origin, mark, joined, bodies, weight)

    def _packed(self, origin: bytes, body: bytes) -> _Packed | None:
        try:
            message = trace_pb2.Span.FromString(body)
        except DecodeError:
            return None
        if len(message.attributes) + len(message.events) + len(message.links) > _MAX_PARTS:
            return None
        if noise := len(body) <= _MAX_REMEMBERED_BODY and self._noise(origin, message):
            return _Packed(to_json(noise, inf_nan_mode="constants"), FOREIGN, _LINE_WEIGHT)
        mark, masked = self._mask_body(origin, body)
        json = (
            b'"%s"' % b64encode(masked)
            if isinstance(masked, bytes)
            else to_json(masked, inf_nan_mode="constants")
        )
        return _Packed(
            json, mark, _LINE_WEIGHT + len(origin) + len(json) + (_SPAN_WEIGHT if mark == FOREIGN else 0)
        )

    def _noise(self, origin: bytes, message: trace_pb2.Span) -> Body | None:
        """The masked body, if the span is noise. Noise has many names, but the same attributes."""
        (scope, _, resource), name = read_origin(origin), message.name
        kind = KINDS[message.kind] if 0 <= message.kind < len(KINDS) else "internal"
        service = str(resource.get("service.name", "unknown"))
        if not scope or not cleaning.is_noisy_name(self._policy.rules, service, scope, name, kind):
            return None
        message.name = ""
        _, body = self._remembered_body(origin, message.SerializeToString())
        if isinstance(body, bytes) or not cleaning.TELLING_KEYS.isdisjoint(body.attributes):
            return None
        return body._replace(name=self._masked_name(name))

    def _mask_name(self, name: str) -> str:
        self._policy.mask(draft := Draft(name, {}, (), (), Status()))
        return draft.name

    def _mask_body(self, origin: bytes, body: bytes) -> tuple[int, Body | bytes]:
        """The span's mark, and its masked body."""
        span = from_message(message := trace_pb2.Span.FromString(body), *read_origin(origin))
        if not span.attributes.get(keys.RAW) and keys.FILTERED not in span.resource:
            span.scope = span.scope or fields.guess_scope(span)
            return FOREIGN, self._foreign(span)
        masked = self._passing(span, body, has_repeated_key=len(span.attributes) < len(message.attributes))
        return RAW if span.attributes.get(keys.RAW) else FILTERED, masked

    def _passing(self, span: Span, body: bytes, *, has_repeated_key: bool) -> bytes:
        """The body as it came, unless this process masks more than the one that sent it."""
        self._policy.mask(draft := cleaning.draft_of(span))
        masked: dict[str, Any] = cleaning.fields_of(span, draft) | {"size": span.size}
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
                fill_pairs(pairs, masked)
        return message.SerializeToString()


def _by_trace_and_body(spans: list[bytes]) -> dict[tuple[bytes, bytes], list[bytes]]:
    """The spans' lines, as yet without the number. All other work is done once for each entry.

    This loop runs for every span, and slicing takes a quarter of the time that parsing would.
    """
    found = defaultdict(list)
    is_usual, has_times = _USUAL_START.match, _USUAL_TIMES.match
    for data in spans:
        if is_usual(data) and has_times(data, at := 42 + data[39]):
            found[data[2:18], data[38:at] + data[at + 18 :]].append(data[20:38] + data[at : at + 18])
            continue
        try:
            head = Head.FromString(data)
        except DecodeError:
            continue
        if len(head.id) == 8 and head.id != _NO_SPAN and len(head.parent) in (0, 8):
            trace_id, line = head.trace_id, LINE.pack(head.id, head.parent, head.start, head.end, 0)[:-4]
            head.trace_id = head.id = head.parent = b""
            head.start = head.end = 0
            found[trace_id, head.SerializeToString()].append(line)
    return found


def _in_shares(alike: list[tuple[_Packed, list[bytes]]]) -> Iterator[list[tuple[_Packed, list[bytes]]]]:
    """Cut the spans into shares that are light enough for one parcel."""
    share: list[tuple[_Packed, list[bytes]]] = []
    weight = 0
    for packed, lines in alike:
        step = _MAX_PARCEL_WEIGHT // packed.weight + 1
        for first in range(0, len(lines), step):
            if weight > _MAX_PARCEL_WEIGHT:
                yield share
                share, weight = [], 0
            share.append((packed, lines[first : first + step]))
            weight += packed.weight * len(share[-1][1])
    yield share
