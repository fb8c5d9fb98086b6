"""Messages, tasks and events as JSON. `new_*` makes the shape of 1.0, and `old_*` that of 0.3.

1.0 is protobuf JSON: a field may be in snake case, an enum may be a number, and what is empty is left out.
"""

from typing import Any

from pydantic.alias_generators import to_camel

from onetree.tracing.hops.wire import state_name

Json = dict[str, Any]

# Both are in the order of their numbers in protobuf.
_ROLES = ("unspecified", "user", "agent")
_STATES = (
    "unknown",
    "submitted",
    "working",
    "completed",
    "failed",
    "canceled",
    "input-required",
    "rejected",
    "auth-required",
)
ENDED = ("completed", "failed", "canceled", "rejected")
WAITING = ("input-required", "auth-required")
_WRAPPED = "data_part_compat"
"""The data of 0.3 must be an object. As in a2a-sdk 1.x, any other goes under `value`, with this mark."""
_EVENT_KEYS = {
    "task": "task",
    "message": "message",
    "status-update": "statusUpdate",
    "artifact-update": "artifactUpdate",
}


class Malformed(ValueError):
    """JSON that has not the shape which its place demands."""


def fields(value: object, what: str) -> Json:
    """An object's own fields in camel case, without the unset ones. What they hold stays as it is."""
    if not isinstance(value, dict):
        raise Malformed(f"{what} must be an object.")
    return {
        to_camel(key) if "_" in key else key: each for key, each in value.items() if each not in (None, "")
    }


def present(**values: object) -> Json:
    return {name: value for name, value in values.items() if value is not None}


def new_event(old: Json) -> Json:
    """A result of a send, or an event of a stream, under the one key that says what it is."""
    convert = new_message if old["kind"] == "message" else new_task
    return {_EVENT_KEYS[old["kind"]]: convert(old)}


def new_task(old: Json) -> Json:
    """A task or an update of one."""
    new = _without(old, "kind", "final")
    if status := old.get("status"):
        new["status"] = present(
            state=state_name(status["state"]),
            message=status.get("message") and new_message(status["message"]),
            timestamp=status.get("timestamp") and status["timestamp"].replace("+00:00", "Z"),
        )
    if "artifact" in old:
        new["artifact"] = _with_new_parts(old["artifact"])
    if "artifacts" in old:
        new["artifacts"] = list(map(_with_new_parts, old["artifacts"]))
    if "history" in old:
        new["history"] = list(map(new_message, old["history"]))
    return new


def new_message(old: Json) -> Json:
    return _with_new_parts(_without(old, "kind")) | {"role": f"ROLE_{old['role'].upper()}"}


def new_webhook(old: Json) -> Json:
    new = {"taskId": old["taskId"], **old["pushNotificationConfig"]}
    if auth := new.get("authentication"):
        scheme = next(iter(auth["schemes"]), None)
        new["authentication"] = present(scheme=scheme, credentials=auth.get("credentials"))
    return new


def old_message(new: object) -> Json:
    old = fields(new, "The message")
    if not isinstance(parts := old.get("parts", []), list):
        raise Malformed("parts must be a list.")
    role = _by_number(old.get("role"), _ROLES) or str(old.get("role")).removeprefix("ROLE_").lower()
    return old | {"kind": "message", "role": role, "parts": list(map(_old_part, parts))}


def old_state(new: object) -> str | None:
    """None if it is no state."""
    name = state_name(str(new))
    return _by_number(new, _STATES) or next((each for each in _STATES if state_name(each) == name), None)


def old_webhook(new: object) -> Json:
    old = _without(fields(new, "A push notification config"), "taskId", "tenant")
    if "authentication" in old:
        auth = fields(old["authentication"], "authentication")
        schemes = [auth["scheme"]] if "scheme" in auth else []
        old["authentication"] = present(schemes=schemes, credentials=auth.get("credentials"))
    return old


def _with_new_parts(old: Json) -> Json:
    return old | {"parts": list(map(_new_part, old["parts"]))}


def _new_part(old: Json) -> Json:
    new = _without(old, "kind", "file")
    if file := old.get("file"):
        names = {"bytes": "raw", "uri": "url", "name": "filename", "mimeType": "mediaType"}
        return new | {names[key]: value for key, value in file.items()}
    if "data" in old and old.get("metadata", {}).get(_WRAPPED) and list(old["data"]) == ["value"]:
        return {"data": old["data"]["value"]} | present(metadata=_without(old["metadata"], _WRAPPED) or None)
    return new


def _old_part(new: object) -> Json:
    part = fields(new, "A part")
    assert isinstance(new, dict)
    if not all(isinstance(part.get(key, ""), str) for key in ("text", "raw", "url", "filename", "mediaType")):
        raise Malformed("A part's text, raw, url, filename and mediaType must be strings.")
    if not isinstance(metadata := part.get("metadata", {}), dict):
        raise Malformed("A part's metadata must be an object.")
    old = present(metadata=part.get("metadata"))
    if "raw" in part or "url" in part:
        content = {"bytes": _standard_base64(part["raw"])} if "raw" in part else {"uri": part["url"]}
        file = content | present(name=part.get("filename"), mimeType=part.get("mediaType"))
        return old | {"kind": "file", "file": file}
    if "text" in part or ("text" in new and "data" not in new):
        return old | {"kind": "text", "text": part.get("text", "")}
    if "data" not in new:
        raise Malformed("A part needs one of text, raw, url and data.")
    if isinstance(new["data"], dict):
        return old | {"kind": "data", "data": new["data"]}
    return {"kind": "data", "data": {"value": new["data"]}, "metadata": metadata | {_WRAPPED: True}}


def _standard_base64(data: str) -> str:
    """Protobuf also takes the alphabet for URLs, and no padding."""
    data = "".join(data.split()).replace("-", "+").replace("_", "/")
    return data + "=" * (-len(data) % 4)


def _by_number(value: object, names: tuple[str, ...]) -> str | None:
    return names[value] if type(value) is int and 0 <= value < len(names) else None


def _without(holder: Json, *keys: str) -> Json:
    return {key: value for key, value in holder.items() if key not in keys}
