"""What the two sides of a hop on gRPC have in common. grpcio is optional, so only patches import it."""

import re
from collections.abc import Iterable
from typing import Any

from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message

from onetree.tracing.hops import wire
from onetree.tracing.hops.hop import Hop

STATUS_CODE = "rpc.response.status_code"


def describe(path: str) -> dict[str, Any]:
    return {"rpc.system.name": "grpc", "rpc.method": path.lstrip("/")}


def as_json(message: object) -> dict[str, Any]:
    """As JSON, gRPC's messages are those of HTTP+JSON. A proxy has only their bytes, which stay unread."""
    try:
        return MessageToDict(message) if isinstance(message, Message) else {}
    except (ValueError, TypeError):  # A peer may send what JSON cannot say, such as NaN in a data part.
        return {}


def note_failure(hop: Hop, code: str, details: str, trailers: Iterable[tuple[str, Any]] | None) -> None:
    """1.0 gives A2A's reason in a trailer. 0.3 starts the text with a name such as `TaskNotFoundError`."""
    status = b"".join(value for key, value in trailers or () if key == "grpc-status-details-bin")
    named = re.sub(r"\B(?=[A-Z])", "_", details.partition("Error:")[0][:80]).upper()
    reason = next((each for each in wire.REASONS if each == named or each.encode() in status), code)
    hop.span.set_attribute(STATUS_CODE, code)
    hop.fail(reason, details or code)
