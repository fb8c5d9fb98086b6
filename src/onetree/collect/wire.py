"""Splits an OTLP request into spans, and frames spans as requests, without decoding any attribute."""

import json
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from onetree.analysis.formats import otlp_export, otlp_json
from onetree.analysis.text import label

MAX_SPANS = 50_000
"""In one request."""
_MAX_JSON_OBJECTS = 700_000

Group = tuple[bytes, list[bytes]]
"""An origin, and serialised spans. An origin is a `ResourceSpans` with one scope and no spans."""


class Refusal(Exception):
    """The answer to a request that is not taken. Exporters send it again only after a 503."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def _message_class(name: str, **fields: tuple[int, str, str]) -> Any:
    """Each field has a number, a label and a type. Any other field of a message stays undecoded."""
    file = descriptor_pb2.FileDescriptorProto(name=name, syntax="proto3")
    described = file.message_type.add(name=name)
    for field, (number, how_many, kind) in fields.items():
        described.field.add(name=field, number=number, label=f"LABEL_{how_many}", type=f"TYPE_{kind}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))


_Request = _message_class("Request", inner=(1, "REPEATED", "BYTES"))
# `ResourceSpans` and `ScopeSpans` both hold what they contain in field 2.
_Layer = _message_class("Layer", inner=(2, "REPEATED", "BYTES"))
Head = _message_class(
    "Head",
    trace_id=(1, "OPTIONAL", "BYTES"),
    id=(2, "OPTIONAL", "BYTES"),
    parent=(4, "OPTIONAL", "BYTES"),
    start=(7, "OPTIONAL", "FIXED64"),
    end=(8, "OPTIONAL", "FIXED64"),
)
"""The ids and times of a span. All the rest is the span's body, and head and body joined are the span."""


def from_protobuf(data: bytes) -> list[Group]:
    groups: dict[bytes, list[bytes]] = {}
    count = 0
    try:
        for resource_spans in _Request.FromString(data).inner:
            resource, scopes = _opened(resource_spans)
            for scope, spans in map(_opened, scopes):
                _check_count(count := count + max(len(spans), 1))
                groups.setdefault(resource + _field(2, scope), []).extend(spans)
    except DecodeError:
        raise Refusal(400, "The body is not OTLP protobuf, or is truncated.") from None
    return list(groups.items())


def from_json(data: bytes) -> list[Group]:
    if data.count(b"{") > _MAX_JSON_OBJECTS:
        raise Refusal(413, f"The request has over {_MAX_JSON_OBJECTS:,} objects. Send smaller batches.")
    try:
        return list(_json_groups(json.loads(data, object_hook=otlp_json.span_or_object)))
    except (AttributeError, LookupError, OverflowError, RecursionError, TypeError, ValueError) as error:
        raise Refusal(400, f"The body is not OTLP/JSON: {label(error, 120)}.") from None


def _json_groups(request: dict[str, Any]) -> Iterator[Group]:
    count = 0
    for group in request.get("resourceSpans") or request.get("resource_spans") or ():
        scopes: dict[tuple[str, str], Group] = {}
        for span in otlp_json.resource_spans(group):
            _check_count(count := count + 1)
            if (scope := (span.scope, span.scope_version)) not in scopes:
                scopes[scope] = otlp_export.origin(span).SerializeToString(), []
            scopes[scope][1].append(otlp_export.message(span).SerializeToString())
        yield from scopes.values()


def request_of(origin: bytes, span: bytes) -> bytes:
    """A serialised request that holds this span alone."""
    return _opening(origin, len(span)) + span


@lru_cache(maxsize=256)
def _opening(origin: bytes, size: int) -> bytes:
    resource, (scope,) = _opened(origin)
    return _field(1, resource + _field(2, scope + _field(2, bytes(size))))[:-size]


def _opened(data: bytes) -> tuple[bytes, Any]:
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
