"""What the two sides of a hop on gRPC have in common."""

from collections.abc import Iterable
from typing import Any

from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message

from onetree.tracing.a2a_wire.errors import grpc_reason
from onetree.tracing.hops.hop import Hop

STATUS_CODE = "rpc.response.status_code"
_FAULTS = ("UNKNOWN", "INTERNAL", "UNAVAILABLE", "DEADLINE_EXCEEDED", "DATA_LOSS")
"""The codes that blame the agent or the network. Any other refuses the call."""


def describe(path: str) -> dict[str, Any]:
    return {"rpc.system.name": "grpc", "rpc.method": path.lstrip("/")}


def as_json(message: object) -> dict[str, Any] | None:
    """As JSON, gRPC's messages are those of HTTP+JSON. A proxy has only their bytes, which stay unread."""
    if not isinstance(message, Message):
        return None
    try:
        return MessageToDict(message)
    except (ValueError, TypeError):  # A peer may send what JSON cannot say, such as NaN in a data part.
        return None


def note_failure(hop: Hop, code: str, details: str, trailers: Iterable[tuple[str, Any]] | None) -> None:
    status = b"".join(value for key, value in trailers or () if key == "grpc-status-details-bin")
    hop.attributes[STATUS_CODE] = code
    hop.has_refusal = code not in _FAULTS
    hop.fail(grpc_reason(details, status) or code, details or code)
