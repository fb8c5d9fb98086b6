"""Splits an OTLP request into spans, and frames spans as requests, without decoding any attribute.

It leans on two rules of protobuf. Fields that a message class does not know are carried along as bytes. And
where a class expects one message but finds several, it merges them, which joins their lists.
"""

import json
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError, EncodeError
from opentelemetry.proto.trace.v1 import trace_pb2

from onetree.analysis.formats import otlp_json
from onetree.analysis.text import label
from onetree.export.otlp import fill_message, fill_origin

MAX_SPANS = 50_000
"""In one request."""
_MAX_JSON_OBJECTS = 700_000
_MALFORMED = (AttributeError, EncodeError, LookupError, OverflowError, RecursionError, TypeError, ValueError)

Group = tuple[bytes, list[bytes]]
"""An origin, and serialised spans. An origin is a `ResourceSpans` with one scope and no spans."""


class Refusal(Exception):
    """The answer to a request that is not taken. Exporters send it again only after a 503."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


_pool = descriptor_pool.DescriptorPool()


def _message_class(name: str, **fields: tuple[int, str]) -> Any:
    """Each field has a number and a type, which is a list if it ends in []."""
    file = descriptor_pb2.FileDescriptorProto(name=name, syntax="proto3")
    described = file.message_type.add(name=name)
    for key, (number, kind) in fields.items():
        field = described.field.add(name=key, number=number)
        field.label = field.LABEL_REPEATED if kind.endswith("[]") else field.LABEL_OPTIONAL
        if (kind := kind.removesuffix("[]")).islower():
            field.type = field.Type.Value(f"TYPE_{kind.upper()}")
        else:
            field.type, field.type_name = field.TYPE_MESSAGE, f".{kind}"
            file.dependency.append(kind)
    _pool.Add(file)
    return message_factory.GetMessageClass(_pool.FindMessageTypeByName(name))


_Request = _message_class("Request", inner=(1, "bytes[]"))
# `ResourceSpans` and `ScopeSpans` both hold what they contain in field 2.
_Layer = _message_class("Layer", inner=(2, "bytes[]"))

# Read as this, a request is one list of all its spans.
_message_class("AllResources", scopes=(2, "Layer"))
_AllSpans = _message_class("AllSpans", resources=(1, "AllResources"))

# Read as this, and without the unknown fields, a request has an empty mark in place of each span.
_message_class("Mark")
_message_class("ScopeOutline", scope=(1, "bytes"), spans=(2, "Mark[]"), schema=(3, "bytes"))
_message_class("ResourceOutline", resource=(1, "bytes"), scopes=(2, "ScopeOutline[]"), schema=(3, "bytes"))
_Outline = _message_class("Outline", resources=(1, "ResourceOutline[]"))

Head = _message_class(
    "Head",
    trace_id=(1, "bytes"),
    id=(2, "bytes"),
    parent=(4, "bytes"),
    start=(7, "fixed64"),
    end=(8, "fixed64"),
)
"""The ids and times of a span. All the rest is the span's body, and head and body joined are the span."""


def from_protobuf(data: bytes) -> list[Group]:
    groups: dict[bytes, list[bytes]] = {}
    # onetree's library repeats the resource for every span, so each distinct outline is read only once.
    known: dict[bytes, list[tuple[list[bytes], int]]] = {}
    try:
        _check_count(len(_Request.FromString(data).inner))
        found = _AllSpans.FromString(data).resources.scopes.inner
        _check_count(len(found))
        spans, done = found[:], 0
        (outlines := _Outline.FromString(data)).DiscardUnknownFields()
        for outline in _Request.FromString(outlines.SerializeToString()).inner[:]:
            if outline not in known:
                known[outline] = [
                    (groups.setdefault(origin, []), count) for origin, count in _origins(outline)
                ]
            for group, count in known[outline]:
                group += spans[done : done + count]
                done += count
    except DecodeError:
        raise Refusal(400, "The body is not OTLP protobuf, or is truncated.") from None
    return list(groups.items())


def _origins(outline: bytes) -> Iterator[tuple[bytes, int]]:
    """Each with the number of its spans."""
    resource, scopes = _opened(outline)
    _check_origins(len(resource), len(scopes))
    for scope, marks in map(_opened, scopes):
        yield resource + _field(2, scope), len(marks)


def from_json(data: bytes) -> list[Group]:
    if data.count(b"{") > _MAX_JSON_OBJECTS:
        raise Refusal(413, f"The request has over {_MAX_JSON_OBJECTS:,} objects. Send smaller batches.")
    try:
        return list(_json_groups(json.loads(data, object_hook=otlp_json.span_or_object)))
    except _MALFORMED as error:
        raise Refusal(400, f"The body is not OTLP/JSON: {label(error, 120)}.") from None


def _json_groups(request: dict[str, Any]) -> Iterator[Group]:
    count = 0
    for group in request.get("resourceSpans") or request.get("resource_spans") or ():
        scopes: dict[tuple[str, str], Group] = {}
        for span in otlp_json.resource_spans(group):
            count += 1
            _check_count(count)
            if (scope := (span.scope, span.scope_version)) not in scopes:
                origin = trace_pb2.ResourceSpans()
                fill_origin(origin, span)
                scopes[scope] = origin.SerializeToString(), []
                _check_origins(len(scopes[scope][0]), len(scopes))
            scopes[scope][1].append(fill_message(trace_pb2.Span(), span).SerializeToString())
        yield from scopes.values()


def request_of(origin: bytes, span: bytes) -> bytes:
    """A serialised request that holds this span alone."""
    return _opening(origin, len(span)) + span


@lru_cache(maxsize=256)
def _opening(origin: bytes, size: int) -> bytes:
    resource, (scope,) = _opened(origin)
    return _field(1, resource + _field(2, scope + _field(2, bytes(size))))[:-size]


def _opened(data: bytes) -> tuple[bytes, list[bytes]]:
    """A layer without what it contains, and what it contains."""
    layer = _Layer.FromString(data)
    _check_count(len(layer.inner))
    inner = layer.inner[:]
    layer.ClearField("inner")
    return layer.SerializeToString(), inner


def _field(number: int, value: bytes) -> bytes:
    return bytes((_Request if number == 1 else _Layer)(inner=[value]).SerializeToString())


def _check_count(count: int) -> None:
    if count > MAX_SPANS:
        raise Refusal(413, f"The request has over {MAX_SPANS:,} spans. Send smaller batches.")


def _check_origins(size: int, count: int) -> None:
    """Each scope gets a copy of its resource."""
    if size * count > 4_000_000:
        raise Refusal(413, "The request has a resource that is too large for its number of scopes.")
