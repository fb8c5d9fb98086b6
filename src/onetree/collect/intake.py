"""Puts the spans of a request that are alike into groups, and masks each group."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1 import trace_pb2

from onetree.analysis import cleaning
from onetree.analysis.formats.fields import guess_scope
from onetree.analysis.monocle import in_usual_terms
from onetree.collect import groups, wire
from onetree.collect.groups import MEMBER, Body, Group, Siblings
from onetree.export.otlp import fill_pairs, from_message, from_pairs, kind_name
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
_NO_SPAN = bytes(8)
_masking = suppress_errors("mask a span, which is left out")


class Intake:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._masked_origin = lru_cache(maxsize=128)(self._mask_origin)

    def groups(self, request: ExportTraceServiceRequest) -> tuple[list[tuple[Group, Body]], int]:
        """The masked groups, and how many spans were left out. It takes the request apart."""
        found: list[tuple[Group, Body]] = []
        count = 0
        for (resource, scope), messages in _by_origin(request).items():
            count += len(messages)
            if len(resource) + len(scope) <= _MAX_ORIGIN:
                with _masking:
                    found += self._groups_of(self._masked_origin(resource, scope), messages)
        return found, count - sum(group.count_spans for group, _ in found)

    def _groups_of(self, origin: bytes, messages: Sequence[trace_pb2.Span]) -> Iterator[tuple[Group, Body]]:
        scope = groups.origin_from(origin).scope
        for first in range(0, len(messages), _MAX_MEMBERS):
            for message, siblings in self._alike(scope, messages[first : first + _MAX_MEMBERS]):
                with _masking:
                    if _is_allowed(message):
                        yield self._masked(origin, message, siblings)

    def _alike(
        self, scope: str, messages: Sequence[trace_pb2.Span]
    ) -> Iterator[tuple[trace_pb2.Span, list[Siblings]]]:
        """One message of each group, and the group's spans. Noise has many names, but the same attributes."""
        noise: dict[bytes, tuple[trace_pb2.Span, list[Siblings]]] = {}
        for message, members in _siblings(messages):
            parent_id = message.parent_span_id
            if len(parent_id) not in (0, 8):
                continue
            siblings = Siblings(message.name, groups.parent_id_from(parent_id), members)
            # Without a scope, the name is needed to guess one.
            if scope and self._policy.rules.drops_by_name(scope, siblings.name, kind_name(message.kind)):
                message.name = ""
                message.parent_span_id = b""
                _, alike = noise.setdefault(message.SerializeToString(), (message, []))
                alike.append(siblings)
            else:
                yield message, [siblings]
        yield from noise.values()

    def _masked(self, origin: bytes, message: trace_pb2.Span, siblings: list[Siblings]) -> tuple[Group, Body]:
        span = from_message(message, groups.origin_from(origin))
        span.name = siblings[0].name
        is_noise = False
        if groups.source_of(span) == "foreign":
            self._mask_foreign(span, message.ByteSize())
            is_noise = cleaning.is_noise(span, self._policy.rules)
        else:
            self._policy.mask(span)
        siblings = [
            Siblings(self._policy.mask_name(each.name), each.parent_id, each.members) for each in siblings
        ]
        return groups.to_group(span, siblings, message.flags, is_noise=is_noise), groups.to_body(origin, span)

    def _mask_foreign(self, span: Span, size: int) -> None:
        """`clean` masks last. Here masking comes first, so what needs the span unmasked is done now."""
        span.scope = span.scope or guess_scope(span)
        in_usual_terms(span)
        span.conditions_met = self._policy.rules.conditions_met(span)
        if size > MAX_VALUE:
            # Masking will cut this span's messages. An agent's question and answer are taken from them first.
            correct(span)
        self._policy.mask(span, sparing=_NEEDED_LATER)

    def _mask_origin(self, resource: bytes, scope: bytes) -> bytes:
        request = ExportTraceServiceRequest()
        resource_spans = request.resource_spans.add()
        resource_spans.MergeFromString(resource)
        scoped = resource_spans.scope_spans.add()
        scoped.MergeFromString(scope)
        request.DiscardUnknownFields()  # They cannot be masked.
        for pairs in (resource_spans.resource.attributes, scoped.scope.attributes):
            masked = self._policy.mask_attributes(from_pairs(pairs))
            del pairs[:]
            fill_pairs(pairs, masked)
        return request.SerializeToString()


def _by_origin(request: ExportTraceServiceRequest) -> dict[tuple[bytes, bytes], list[trace_pb2.Span]]:
    """The spans, by what is left of their `ResourceSpans` and their `ScopeSpans` without them."""
    found = defaultdict[tuple[bytes, bytes], list[trace_pb2.Span]](list)
    count = 0
    for resource_spans in request.resource_spans[:]:
        scopes = resource_spans.scope_spans[:]
        resource_spans.ClearField("scope_spans")
        resource = resource_spans.SerializeToString()
        for scoped in scopes:
            spans = scoped.spans
            count += len(spans)
            wire.check_limit(count, wire.MAX_SPANS, "spans")
            messages = spans[:]
            if messages:
                scoped.ClearField("spans")
                found[resource, scoped.SerializeToString()] += messages

    sizes = [(len(resource) + len(scope), len(messages)) for (resource, scope), messages in found.items()]
    wire.check_repeated_origins(sum(size * copies for size, copies in sizes if size <= _MAX_ORIGIN))
    return found


def _siblings(messages: Sequence[trace_pb2.Span]) -> list[tuple[trace_pb2.Span, list[bytes]]]:
    """One of the messages that differ only in their ids and times, with the `MEMBER` of each.

    This loop is all that runs for most noise spans.
    """
    found: dict[bytes, tuple[trace_pb2.Span, list[bytes]]] = {}
    for message in messages:
        span_id = message.span_id
        if len(span_id) != 8 or span_id == _NO_SPAN:
            continue
        member = MEMBER.pack(span_id, message.start_time_unix_nano, message.end_time_unix_nano)
        message.span_id = b""
        message.start_time_unix_nano = 0
        message.end_time_unix_nano = 0
        rest = message.SerializeToString()
        known = found.get(rest)
        if known:
            known[1].append(member)
        else:
            found[rest] = (message, [member])
    return list(found.values())


def _is_allowed(message: trace_pb2.Span) -> bool:
    trace_id = message.trace_id
    if len(trace_id) != 16 or not any(trace_id):
        return False
    return len(message.attributes) + len(message.events) + len(message.links) <= _MAX_PARTS
