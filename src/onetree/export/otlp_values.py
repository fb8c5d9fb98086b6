"""OTLP's attribute values as Python's."""

from collections.abc import Iterable
from sys import intern
from typing import Any

from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue


def from_pairs(pairs: Iterable[KeyValue]) -> dict[str, Any]:
    return {intern(pair.key): from_value(pair.value) for pair in pairs}


def from_value(value: AnyValue) -> Any:
    match value.WhichOneof("value"):
        case None:
            return None
        case "array_value":
            return [from_value(item) for item in value.array_value.values]
        case "kvlist_value":
            return from_pairs(value.kvlist_value.values)
        case kind:
            return getattr(value, kind)
