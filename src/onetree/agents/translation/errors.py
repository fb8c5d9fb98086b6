"""Errors in 1.0: the codes of 0.3 with a reason in words, and over HTTP+JSON a status for each code."""

from onetree.agents.translation.shapes import Json, present
from onetree.tracing.hops.wire import ERROR_REASONS

TASK_NOT_FOUND, UNSUPPORTED, WRONG_CONTENT_TYPE, WRONG_VERSION = -32001, -32004, -32005, -32009
NOT_JSON, INVALID_REQUEST, INVALID_PARAMS, INTERNAL = -32700, -32600, -32602, -32603

_REASONS = ERROR_REASONS | {
    NOT_JSON: "INVALID_REQUEST",
    INVALID_REQUEST: "INVALID_REQUEST",
    -32601: "METHOD_NOT_FOUND",
    INVALID_PARAMS: "INVALID_PARAMS",
    INTERNAL: "INTERNAL_ERROR",
}
_CODES = {reason: code for code, reason in _REASONS.items()}
# These statuses are those of specification 1.0.1.
_STATUSES = {
    TASK_NOT_FOUND: (404, "NOT_FOUND"),
    -32601: (404, "NOT_FOUND"),
    **dict.fromkeys(
        (-32002, -32003, UNSUPPORTED, -32007, -32008, WRONG_VERSION), (400, "FAILED_PRECONDITION")
    ),
    **dict.fromkeys(
        (WRONG_CONTENT_TYPE, NOT_JSON, INVALID_REQUEST, INVALID_PARAMS), (400, "INVALID_ARGUMENT")
    ),
}
_STATUS_NAMES = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    413: "RESOURCE_EXHAUSTED",
    429: "RESOURCE_EXHAUSTED",
    503: "UNAVAILABLE",
}
# In the HTTP+JSON of 0.3, only the status tells one error from another.
_CODES_0_3 = {
    400: INVALID_REQUEST,
    404: TASK_NOT_FOUND,
    409: -32002,
    415: WRONG_CONTENT_TYPE,
    422: INVALID_PARAMS,
    500: INTERNAL,
    501: UNSUPPORTED,
}


class Failure(Exception):
    """Why a call of 1.0 failed. A refusal by HTTP itself has a status, and may have no code."""

    def __init__(self, code: int | None, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.code, self.status = code, status


def for_json_rpc(failure: Failure) -> Json:
    error = {"code": failure.code or INTERNAL, "message": str(failure)}
    return error | present(data=_details(failure.code) or None)


def for_http(failure: Failure) -> Json:
    """A `google.rpc.Status`, whose `code` is the HTTP status."""
    usual, name = _STATUSES.get(failure.code or INTERNAL, (500, "INTERNAL"))
    status = failure.status or usual
    error = {"code": status, "status": _STATUS_NAMES.get(status, name), "message": str(failure)}
    return {"error": error | {"details": _details(failure.code)}}


def from_http(status: int, body: object) -> Json | None:
    """The JSON-RPC reply for an error of HTTP+JSON. None for a refusal by HTTP itself, or by a proxy."""
    match body:
        case _ if status in _STATUS_NAMES:
            return None
        case {"error": {"message": str(message), **error}}:
            details = error.get("details")
            for detail in details if isinstance(details, list) else ():
                if isinstance(detail, dict) and (code := _CODES.get(str(detail.get("reason")))):
                    return {"error": {"code": code, "message": message}}
        case {"message": str(message)}:
            pass
        case _:
            return None
    return {"error": {"code": _CODES_0_3[status], "message": message}} if status in _CODES_0_3 else None


def _details(code: int | None) -> list[Json]:
    info = {"@type": "type.googleapis.com/google.rpc.ErrorInfo", "domain": "a2a-protocol.org"}
    return [info | {"reason": _REASONS[code]}] if code in _REASONS else []
