"""Masks the spans of a request, and packs them into parcels."""

import re
from base64 import b64encode
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from google.protobuf.message import DecodeError
from opentelemetry.proto.trace.v1 import trace_pb2
from pydantic_core import to_json

from onetree.analysis import cleaning
from onetree.analysis.formats import fields
from onetree.analysis.monocle import in_usual_terms
from onetree.collect.parcels import FILTERED, FOREIGN, LINE, RAW, Body, Parcel, Untidy, read_origin
from onetree.collect.wire import Group, Head
from onetree.export.otlp import fill_message, fill_pairs, from_message, from_pairs, kind_name
from onetree.tracing import keys
from onetree.tracing.guard import suppress_errors
from onetree.tracing.policy import Policy
from onetree.tracing.policy.corrections import correct
from onetree.tracing.span import Span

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
_NEEDED_LATER = cleaning.PROTECTING_KEYS.union(*cleaning.IDENTITY.values())
_MASKED_FIELDS = ("name", "attributes", "events", "links", "error")
_masking = suppress_errors("mask a span, which is left out")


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
        self._masked_name = lru_cache(maxsize=1024)(policy.mask_name)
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
        scope = read_origin(origin).scoped.scope.name
        name = message.name
        if not scope or not self._policy.rules.drops_by_name(scope, name, kind_name(message.kind)):
            return None
        message.name = ""
        _, body = self._remembered_body(origin, message.SerializeToString())
        if isinstance(body, bytes) or not cleaning.PROTECTING_KEYS.isdisjoint(body.attributes):
            return None
        return body._replace(name=self._masked_name(name))

    def _mask_body(self, origin: bytes, body: bytes) -> tuple[int, Body | bytes]:
        """The span's mark, and its masked body."""
        message = trace_pb2.Span.FromString(body)
        span = from_message(message, *read_origin(origin))
        if not span.attributes.get(keys.RAW) and keys.FILTERED not in span.resource:
            span.scope = span.scope or fields.guess_scope(span)
            return FOREIGN, self._foreign(in_usual_terms(span))
        masked = self._passing(span, body, has_repeated_key=len(span.attributes) < len(message.attributes))
        return RAW if span.attributes.get(keys.RAW) else FILTERED, masked

    def _passing(self, span: Span, body: bytes, *, has_repeated_key: bool) -> bytes:
        """The body as it came, unless this process masks more than the one that sent it."""
        masked = span.copy()
        self._policy.mask(masked)
        is_same = all(getattr(span, field) == getattr(masked, field) for field in _MASKED_FIELDS)
        if is_same and not has_repeated_key:
            return body
        message = fill_message(trace_pb2.Span(), masked)
        message.trace_id = message.span_id = b""
        return message.SerializeToString()

    def _foreign(self, span: Span) -> Body:
        """`clean` corrects a span before it masks it, so that much of the cleaning is done here."""
        policy = self._policy
        copy = span.copy()
        correct(copy)
        untidy = None
        if copy.attributes != span.attributes:
            removed = {key: value for key, value in span.attributes.items() if key not in copy.attributes}
            before = replace(span, attributes=removed, events=(), links=())
            policy.mask(before)
            added = [key for key in copy.attributes if key not in span.attributes]
            untidy = Untidy(removed=before.attributes, added=added, error=before.error)
        policy.mask(copy, sparing=_NEEDED_LATER)
        masked = {field: getattr(copy, field) for field in _MASKED_FIELDS}
        met = policy.rules.conditions_met(span)
        return Body(kind=span.kind, scope=span.scope, ok=span.ok, met=met, untidy=untidy, **masked)

    def _mask_origin(self, origin: bytes) -> bytes | None:
        try:
            message = trace_pb2.ResourceSpans.FromString(origin)
        except DecodeError:
            return None
        for pairs in (message.resource.attributes, message.scope_spans[0].scope.attributes):
            given = from_pairs(pairs)
            if (masked := self._policy.mask_attributes(given)) != given or len(given) < len(pairs):
                del pairs[:]
                fill_pairs(pairs, masked)
        return message.SerializeToString()


def _by_trace_and_body(spans: list[bytes]) -> dict[tuple[bytes, bytes], list[bytes]]:
    """Group spans that differ only in their ids and times, so that each body is masked only once.

    Each span becomes a `LINE`, which still lacks its last field, the number of its body.

    This loop runs for every span, and slicing takes a quarter of the time that parsing would.
    """
    found = defaultdict(list)
    is_usual, has_times = _USUAL_START.match, _USUAL_TIMES.match
    for data in spans:
        if is_usual(data):
            times_start = 42 + data[39]  # That byte is the length of the name.
            times_end = times_start + 18
            if has_times(data, times_start):
                trace_id = data[2:18]
                ids = data[20:38]
                body = data[38:times_start] + data[times_end:]
                found[trace_id, body].append(ids + data[times_start:times_end])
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
