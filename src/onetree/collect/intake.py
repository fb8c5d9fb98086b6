"""Masks the spans of a request, and puts those that are alike into groups."""

from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1 import trace_pb2

from onetree.analysis import cleaning
from onetree.analysis.monocle import in_usual_terms
from onetree.collect import groups, wire
from onetree.collect.groups import MEMBER, NO_PARENT, Body, Group, Named
from onetree.export.otlp import fill_pairs, from_pairs, kind_name
from onetree.tracing import keys
from onetree.tracing.guard import suppress_errors
from onetree.tracing.policy import Policy
from onetree.tracing.policy.content import MAX_VALUE
from onetree.tracing.policy.corrections import correct
from onetree.tracing.span import Span
from onetree.tracing.usage_sources import PROVIDER_NAMES

_MAX_ORIGIN = 64_000
_MAX_PARTS = 20_000
REJECTED = (
    "A span is left out if it is malformed, if an id is missing or has the wrong length, if it has over "
    f"{_MAX_PARTS:,} attributes, events and links, or if its resource is over {_MAX_ORIGIN // 1000} kB."
)
_MAX_MEMBERS = 1000
"""A group leaves at once, so it must stay small."""
_NEEDED_LATER = cleaning.PROTECTING_KEYS.union(*cleaning.IDENTITY.values(), [keys.ROOT], PROVIDER_NAMES)
"""The plan reads these, so with content off they go only when the span leaves."""
_masking = suppress_errors("mask a span, which is left out")

_GivenOrigin = tuple[bytes, bytes, str, str]
"""A resource and a scope as OTLP, and the schema URL of each."""
_Alike = tuple[trace_pb2.Span, list[bytes]]
"""A message without ids and times, and the members that have it."""


class _Unmasked(NamedTuple):
    trace_id: bytes
    message: trace_pb2.Span
    members: list[Named]


class Intake:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._masked_origin = lru_cache(maxsize=128)(self._mask_origin)

    def groups(self, request: ExportTraceServiceRequest) -> tuple[list[tuple[Group, Body]], int]:
        """The masked groups, and how many spans were left out. It takes the request apart."""
        by_origin, count = _sort(request)
        found = []
        for given, alike in by_origin.items():
            origin = None
            with _masking:
                origin = self._masked_origin(given)
            if origin is None:
                continue
            for trace_id, message, members in self._merge_noise(origin, alike):
                with _masking:
                    found += self._masked_groups(trace_id, origin, message, members)
        return found, count - sum(group.count_members() for group, _ in found)

    def _merge_noise(self, origin: bytes, alike: list[_Alike]) -> Iterator[_Unmasked]:
        """Noise has many names, but the same attributes. Spans with a bad trace id go."""
        scope = groups.origin_from(origin).scope
        noise: dict[bytes, _Unmasked] = {}
        for message, members in alike:
            trace_id = message.trace_id
            if len(trace_id) != 16 or not any(trace_id):
                continue
            name = message.name
            message.name = ""
            # Without a scope, the name is needed to guess one.
            if scope and self._policy.rules.drops_by_name(scope, name, kind_name(message.kind)):
                data = message.SerializeToString()
                if data not in noise:
                    noise[data] = _Unmasked(trace_id, message, [])
                noise[data].members.append((name, members))
            else:
                yield _Unmasked(trace_id, message, [(name, members)])
        yield from noise.values()

    def _masked_groups(
        self, trace_id: bytes, origin: bytes, message: trace_pb2.Span, members: list[Named]
    ) -> list[tuple[Group, Body]]:
        if len(message.attributes) + len(message.events) + len(message.links) > _MAX_PARTS:
            return []
        message.trace_id = b""
        if message.status.message and message.status.code != trace_pb2.Status.STATUS_CODE_ERROR:
            message.status.message = ""  # Only an error's text is read, and so only that is masked.
        body = Body(origin, message.SerializeToString())
        given = groups.read_span(message, origin, name=members[0][0])
        span = given.copy()
        is_noise = False
        if groups.source_of(span) == "foreign":
            self._mask_foreign(span, len(body.message))
            is_noise = cleaning.is_noise(span, self._policy.rules)
        else:
            self._policy.mask(span)
        if not _is_same(span, given) or _has_repeated_key(message, given):
            body = groups.to_body(body.origin, span)

        members = [(self._policy.mask_name(name), alike) for name, alike in members]
        return [(groups.describe(trace_id, some, span, is_noise=is_noise), body) for some in _split(members)]

    def _mask_foreign(self, span: Span, size: int) -> None:
        in_usual_terms(span)
        span.conditions_met = self._policy.rules.conditions_met(span)
        if size > MAX_VALUE:
            # Masking will cut this span's messages. An agent's question and answer are taken from them first.
            correct(span)
        self._policy.mask(span, sparing=_NEEDED_LATER)

    def _mask_origin(self, given: _GivenOrigin) -> bytes:
        resource, scope, resource_schema, scope_schema = given
        request = ExportTraceServiceRequest()
        resource_spans = request.resource_spans.add(schema_url=resource_schema)
        resource_spans.resource.MergeFromString(resource)
        scoped = resource_spans.scope_spans.add(schema_url=scope_schema)
        scoped.scope.MergeFromString(scope)
        for pairs in (resource_spans.resource.attributes, scoped.scope.attributes):
            masked = self._policy.mask_attributes(from_pairs(pairs))
            del pairs[:]
            fill_pairs(pairs, masked)
        return request.SerializeToString()


def _sort(request: ExportTraceServiceRequest) -> tuple[dict[_GivenOrigin, list[_Alike]], int]:
    """The spans by their origin, and how many the request has."""
    messages = defaultdict[_GivenOrigin, list[trace_pb2.Span]](list)
    count = 0
    for resource_spans in request.resource_spans[:]:
        resource = resource_spans.resource.SerializeToString()
        for scoped in resource_spans.scope_spans[:]:
            spans = scoped.spans
            count += len(spans)
            wire.check_limit(count, wire.MAX_SPANS, "spans")
            if spans:
                scope = scoped.scope.SerializeToString()
                messages[resource, scope, resource_spans.schema_url, scoped.schema_url] += spans[:]

    sizes = {origin: sum(map(len, origin)) for origin in messages}
    allowed = [origin for origin in messages if sizes[origin] <= _MAX_ORIGIN]
    wire.check_repeated_origins(sum(sizes[origin] * len(messages[origin]) for origin in allowed))
    return {origin: _by_body(messages[origin]) for origin in allowed}, count


def _by_body(messages: list[trace_pb2.Span]) -> list[_Alike]:
    """This loop is all that runs for most noise spans. One with a bad id is left out."""
    alike: dict[bytes, _Alike] = {}
    for message in messages:
        span_id = message.span_id
        parent_id = message.parent_span_id
        if len(span_id) != 8 or span_id == NO_PARENT or len(parent_id) not in (0, 8):
            continue
        member = MEMBER.pack(span_id, parent_id, message.start_time_unix_nano, message.end_time_unix_nano)
        message.span_id = message.parent_span_id = b""
        message.start_time_unix_nano = message.end_time_unix_nano = 0
        data = message.SerializeToString()
        found = alike.get(data)
        if found:
            found[1].append(member)
        else:
            alike[data] = (message, [member])
    return list(alike.values())


def _split(members: list[Named]) -> Iterator[list[Named]]:
    """Into the members of groups that are small enough."""
    if sum(len(alike) for _, alike in members) <= _MAX_MEMBERS:
        yield members
        return
    for name, alike in members:
        for first in range(0, len(alike), _MAX_MEMBERS):
            yield [(name, alike[first : first + _MAX_MEMBERS])]


def _is_same(masked: Span, given: Span) -> bool:
    return (
        masked.attributes == given.attributes
        and masked.events == given.events
        and masked.links == given.links
        and masked.error == given.error
    )


def _has_repeated_key(message: trace_pb2.Span, span: Span) -> bool:
    """Masking has seen only the last value of such a key, so the body must be written anew."""
    written = len(message.attributes)
    read = len(span.attributes)
    if span.events or span.links:
        written += sum(len(each.attributes) for each in message.events)
        written += sum(len(each.attributes) for each in message.links)
        read += sum(len(event.attributes) for event in span.events)
        read += sum(len(link.attributes) for link in span.links)
    return written > read
