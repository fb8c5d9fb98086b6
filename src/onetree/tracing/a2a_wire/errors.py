"""A2A's errors: their codes in JSON-RPC, their reasons in 1.0, and their statuses in HTTP+JSON."""

import re
from http.client import responses as STATUS_PHRASES
from typing import NamedTuple

from onetree.tracing.a2a_wire.methods import HTTP_JSON
from onetree.tracing.a2a_wire.shapes import Json

TASK_NOT_FOUND = -32001
NOT_CANCELABLE = -32002
UNSUPPORTED = -32004
WRONG_CONTENT_TYPE = -32005
WRONG_VERSION = -32009
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL = -32603
NOT_JSON = -32700


class _Kind(NamedTuple):
    reason: str
    http_status: int
    rpc_status: str


# The statuses are those of specification 1.0.1.
_A2A_KINDS = {
    TASK_NOT_FOUND: _Kind("TASK_NOT_FOUND", 404, "NOT_FOUND"),
    NOT_CANCELABLE: _Kind("TASK_NOT_CANCELABLE", 400, "FAILED_PRECONDITION"),
    -32003: _Kind("PUSH_NOTIFICATION_NOT_SUPPORTED", 400, "FAILED_PRECONDITION"),
    UNSUPPORTED: _Kind("UNSUPPORTED_OPERATION", 400, "FAILED_PRECONDITION"),
    WRONG_CONTENT_TYPE: _Kind("CONTENT_TYPE_NOT_SUPPORTED", 400, "INVALID_ARGUMENT"),
    -32006: _Kind("INVALID_AGENT_RESPONSE", 500, "INTERNAL"),
    -32007: _Kind("EXTENDED_AGENT_CARD_NOT_CONFIGURED", 400, "FAILED_PRECONDITION"),
    -32008: _Kind("EXTENSION_SUPPORT_REQUIRED", 400, "FAILED_PRECONDITION"),
    WRONG_VERSION: _Kind("VERSION_NOT_SUPPORTED", 400, "FAILED_PRECONDITION"),
}
_KINDS = _A2A_KINDS | {
    NOT_JSON: _Kind("INVALID_REQUEST", 400, "INVALID_ARGUMENT"),
    INVALID_REQUEST: _Kind("INVALID_REQUEST", 400, "INVALID_ARGUMENT"),
    METHOD_NOT_FOUND: _Kind("METHOD_NOT_FOUND", 404, "NOT_FOUND"),
    INVALID_PARAMS: _Kind("INVALID_PARAMS", 400, "INVALID_ARGUMENT"),
    INTERNAL: _Kind("INTERNAL_ERROR", 500, "INTERNAL"),
}
_CODES = {kind.reason: code for code, kind in _KINDS.items()}

# These statuses come from HTTP itself or from a proxy, whatever the method was.
_HTTP_REFUSALS = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    413: "RESOURCE_EXHAUSTED",
    429: "RESOURCE_EXHAUSTED",
    503: "UNAVAILABLE",
}
# In the HTTP+JSON of 0.3, only the status tells one error from another.
_CODES_BY_STATUS = {
    400: INVALID_REQUEST,
    404: TASK_NOT_FOUND,
    409: NOT_CANCELABLE,
    415: WRONG_CONTENT_TYPE,
    422: INVALID_PARAMS,
    500: INTERNAL,
    501: UNSUPPORTED,
}


class CallError(Exception):
    """An agent, or a gateway before it, said no: with an HTTP status, an error code, or both."""

    def __init__(self, message: str, code: int | None = None, status: int | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.status = status
        """None if HTTP did not report an error."""
        self.reason: str | None = _A2A_KINDS[code].reason if code in _A2A_KINDS else None
        """A2A's own word for the error, such as TASK_NOT_FOUND, if the response names one."""

    def for_json_rpc(self) -> Json:
        """The `error` of a reply in 1.0."""
        error: Json = {"code": self.code or INTERNAL, "message": str(self)}
        if self.code in _KINDS:
            error["data"] = self._details()
        return error

    def for_http_json(self) -> Json:
        """The body of a response in 1.0. It holds a `google.rpc.Status`, whose `code` is the HTTP status."""
        kind = _KINDS.get(self.code or INTERNAL, _KINDS[INTERNAL])
        status = self.status or kind.http_status
        name = _HTTP_REFUSALS.get(status, kind.rpc_status)
        return {"error": {"code": status, "status": name, "message": str(self), "details": self._details()}}

    def _details(self) -> list[Json]:
        if self.code not in _KINDS:
            return []
        info = {"@type": "type.googleapis.com/google.rpc.ErrorInfo", "domain": "a2a-protocol.org"}
        return [info | {"reason": _KINDS[self.code].reason}]


def read_error(body: object, status: int | None, binding: str) -> CallError:
    """The error that a response or an event reports. `status` is None if HTTP reported none."""
    match body:
        case {"error": {"message": message, **more}, **rest} if binding != HTTP_JSON or "jsonrpc" in rest:
            code = more.get("code")
            message = f"{message}{_first_fault(more.get('data'))}"
            return CallError(message, code if isinstance(code, int) else None, status)
        case {"error": {"message": message, **more}}:
            return _http_json_error(str(message), more.get("details"), status)
        case {"message": message} if binding == HTTP_JSON:
            return _http_json_error(str(message), None, status)
        case {"message": message} | {"Message": message} | {"detail": message} | {"error": message}:
            # These are the shapes of gateways and web frameworks.
            return CallError(str(message), None, status)
    return CallError(STATUS_PHRASES.get(status or 500, f"HTTP {status}"), None, status)


def grpc_reason(details: str, status_details: bytes) -> str | None:
    """1.0 gives A2A's reason in a trailer. 0.3 starts the text with a name such as `TaskNotFoundError`."""
    class_name = details.partition("Error:")[0][:80]
    named = re.sub(r"\B(?=[A-Z])", "_", class_name).upper()
    for kind in _A2A_KINDS.values():
        if kind.reason == named or kind.reason.encode() in status_details:
            return kind.reason
    return None


def _http_json_error(message: str, details: object, status: int | None) -> CallError:
    if status in _HTTP_REFUSALS:
        return CallError(message, None, status)
    if isinstance(details, list):
        for detail in details:
            if isinstance(detail, dict) and str(detail.get("reason")) in _CODES:
                return CallError(message, _CODES[detail["reason"]], status)
    error = CallError(message, _CODES_BY_STATUS.get(status or 500), status)
    error.reason = None  # The code is only inferred from the status.
    return error


def _first_fault(data: object) -> str:
    """a2a-sdk attaches pydantic's list of faults, which says more than its message."""
    match data:
        case [{"loc": [_, *place], "msg": str(fault)}, *_]:
            return f": {'.'.join(map(str, place)) or 'params'}: {fault}"
    return ""
