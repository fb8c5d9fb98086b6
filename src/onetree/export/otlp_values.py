"""OTLP's attribute values as Python's, and back."""

from collections.abc import Iterable, Mapping
from sys import intern
from typing import Any

from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue


def from_pairs(pairs: Iterable[KeyValue]) -> dict[str, Any]:
    return {intern(pair.key): from_value(pair.value) for pair in pairs}


def from_value(value: AnyValue) -> Any:
    if text := value.string_value:  # Most values are texts, and asking for the kind takes longer.
        return text
    match value.WhichOneof("value"):
        case None:
            return None
        case "array_value":
            return [from_value(item) for item in value.array_value.values]
        case "kvlist_value":
            return from_pairs(value.kvlist_value.values)
        case kind:
            return getattr(value, kind)


def fill_pairs(pairs: Any, attributes: Mapping[str, Any]) -> None:
    for key, value in attributes.items():
        _fill_value(pairs.add(key=encodable(key)).value, value)


def _fill_value(written: AnyValue, value: Any) -> None:
    match value:
        case str():
            written.string_value = encodable(value)
        case None:
            written.SetInParent()
        case bool():
            written.bool_value = value
        case int() if value.bit_length() < 64:
            written.int_value = value
        case float():
            written.double_value = value
        case bytes():
            written.bytes_value = value
        case list() | tuple():
            written.array_value.SetInParent()
            for item in value:
                _fill_value(written.array_value.values.add(), item)
        case dict():
            written.kvlist_value.SetInParent()
            fill_pairs(written.kvlist_value.values, value)
        case _:
            written.string_value = encodable(str(value))


def encodable(text: str) -> str:
    """JSON can hold half a surrogate pair. Protobuf and RE2 cannot."""
    return text if text.isascii() else text.encode(errors="replace").decode()
