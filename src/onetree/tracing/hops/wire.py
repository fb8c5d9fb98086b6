"""The A2A protocol's words, in versions 0.3 and 1.0. Spans use the 1.0 spellings."""

import json
from collections.abc import Iterator
from typing import Any

from onetree.tracing import content

_METHODS_0_3 = {
    "message/send": "SendMessage",
    "message/stream": "SendStreamingMessage",
    "tasks/get": "GetTask",
    "tasks/cancel": "CancelTask",
    "tasks/resubscribe": "SubscribeToTask",
    "tasks/pushNotificationConfig/set": "CreateTaskPushNotificationConfig",
    "tasks/pushNotificationConfig/get": "GetTaskPushNotificationConfig",
    "tasks/pushNotificationConfig/list": "ListTaskPushNotificationConfigs",
    "tasks/pushNotificationConfig/delete": "DeleteTaskPushNotificationConfig",
    "agent/getAuthenticatedExtendedCard": "GetExtendedAgentCard",
}
METHODS = {name: (spelled, "0.3") for name, spelled in _METHODS_0_3.items()} | {
    name: (name, "1.0") for name in (*_METHODS_0_3.values(), "ListTasks")
}
"""A method on the wire: its name in spans, and its protocol version."""
STREAMING = ("SendStreamingMessage", "SubscribeToTask")

CARD_METHOD = "GetAgentCard"
CARD_PATHS = ("/.well-known/agent-card.json", "/.well-known/agent.json")

ERROR_REASONS = {
    -32001: "TASK_NOT_FOUND",
    -32002: "TASK_NOT_CANCELABLE",
    -32003: "PUSH_NOTIFICATION_NOT_SUPPORTED",
    -32004: "UNSUPPORTED_OPERATION",
    -32005: "CONTENT_TYPE_NOT_SUPPORTED",
    -32006: "INVALID_AGENT_RESPONSE",
    -32007: "EXTENDED_AGENT_CARD_NOT_CONFIGURED",
    -32008: "EXTENSION_SUPPORT_REQUIRED",
    -32009: "VERSION_NOT_SUPPORTED",
}
REASONS = frozenset(ERROR_REASONS.values())

CANCELED = "TASK_STATE_CANCELED"
FAILED = frozenset({"TASK_STATE_FAILED", "TASK_STATE_REJECTED"})
RUNNING = frozenset({"TASK_STATE_SUBMITTED", "TASK_STATE_WORKING"})
_OLD_STATES = {"UNKNOWN": "UNSPECIFIED", "CANCELLED": "CANCELED"}


def state_name(state: str) -> str:
    name = state.upper().replace("-", "_").removeprefix("TASK_STATE_")
    return f"TASK_STATE_{_OLD_STATES.get(name, name)}"


def error_in(error: Any) -> tuple[str, str]:
    """The type and the message of a JSON-RPC or HTTP+JSON error. A2A's own reason is the best type."""
    if not isinstance(error, dict):
        return "error", str(error)
    code = error.get("code")
    reasons = (detail.get("reason") for detail in _objects(error.get("details")))
    reason = next((each for each in reasons if each in REASONS), None) or ERROR_REASONS.get(code or 0)
    return reason or str(code or "error"), str(error.get("message"))


def interfaces(card: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Each binding that a card offers, with its address."""
    for each in (
        card,
        *_objects(card.get("additionalInterfaces")),
        *_objects(card.get("supportedInterfaces")),
    ):
        binding = each.get("protocolBinding") or each.get("transport") or each.get("preferredTransport")
        if isinstance(url := each.get("url"), str):
            yield str(binding or "JSONRPC").upper(), url


def _objects(given: object) -> list[dict[str, Any]]:
    return [each for each in given if isinstance(each, dict)] if isinstance(given, list) else []


def unwrap(result: dict[str, Any]) -> dict[str, Any]:
    """1.0 wraps a result in an object with one key, where 0.3 has a `kind`."""
    for key in ("artifactUpdate", "statusUpdate", "task", "message"):
        if len(result) == 1 and key in result:
            return dict(result[key])
    return result


def text_of(holder: dict[str, Any], separator: str = "") -> str:
    """The parts of a message or an artifact as text. A file becomes a note of its type and size."""
    return separator.join(_part_text(part) for part in holder.get("parts") or ())


def _part_text(part: dict[str, Any]) -> str:
    if "text" in part:
        return str(part["text"])
    if "data" in part:
        return json.dumps(part["data"], ensure_ascii=False)
    file = part.get("file", part)
    kind = file.get("mimeType") or file.get("mediaType") or "file"
    if data := file.get("bytes") or file.get("raw"):
        return content.media_note(kind, len(data.rstrip("=")) * 3 // 4)
    return f"[{kind} at {file.get('uri') or file.get('url')}]"
