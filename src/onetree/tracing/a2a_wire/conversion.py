"""Writes the JSON of one A2A version from that of the other, for an agent of 0.3 that serves 1.0 too."""

from onetree.tracing.a2a_wire.shapes import (
    PART_LABELS,
    WRAPPED_DATA,
    Json,
    Malformed,
    fields,
    read_object,
    read_role,
)

_EVENT_KEYS = {
    "task": "task",
    "message": "message",
    "status-update": "statusUpdate",
    "artifact-update": "artifactUpdate",
}


def set_fields(value: object, what: str) -> Json:
    """As `fields`, but also without empty texts. In protobuf, an empty text is an unset field."""
    return {key: each for key, each in fields(value, what).items() if each != ""}


def present(**values: object) -> Json:
    return {name: value for name, value in values.items() if value is not None}


def event_in_1_0(old: Json) -> Json:
    """A result of a send, or an event of a stream, under the one key that says what it is."""
    return {_EVENT_KEYS[old["kind"]]: _without(read_object(old), "final")}


def webhook_in_1_0(old: Json) -> Json:
    new = {"taskId": old["taskId"], **old["pushNotificationConfig"]}
    authentication = new.get("authentication")
    if authentication:
        scheme = next(iter(authentication["schemes"]), None)
        new["authentication"] = present(scheme=scheme, credentials=authentication.get("credentials"))
    return new


def message_in_0_3(new: object) -> Json:
    old = set_fields(new, "The message")
    parts = old.get("parts", [])
    if not isinstance(parts, list):
        raise Malformed("parts must be a list.")
    role = read_role(old.get("role")).removeprefix("ROLE_").lower()
    return old | {"kind": "message", "role": role, "parts": [_part_in_0_3(part) for part in parts]}


def webhook_in_0_3(new: object) -> Json:
    old = _without(set_fields(new, "A push notification config"), "taskId", "tenant")
    if "authentication" in old:
        authentication = set_fields(old["authentication"], "authentication")
        if "scheme" in authentication:
            schemes = [authentication["scheme"]]
        else:
            schemes = []
        old["authentication"] = present(schemes=schemes, credentials=authentication.get("credentials"))
    return old


def _part_in_0_3(new: object) -> Json:
    part = set_fields(new, "A part")
    assert isinstance(new, dict)
    if not all(isinstance(part.get(key, ""), str) for key in ("text", "raw", "url", "filename", "mediaType")):
        raise Malformed("A part's text, raw, url, filename and mediaType must be strings.")
    metadata = part.get("metadata", {})
    if not isinstance(metadata, dict):
        raise Malformed("A part's metadata must be an object.")

    old = present(metadata=part.get("metadata"))
    about_file = present(name=part.get("filename"), mimeType=part.get("mediaType"))
    if "raw" in part:
        return old | {"kind": "file", "file": {"bytes": _standard_base64(part["raw"]), **about_file}}
    if "url" in part:
        return old | {"kind": "file", "file": {"uri": part["url"], **about_file}}

    metadata = metadata | {key: part[field] for field, key in PART_LABELS.items() if field in part}
    old = present(metadata=metadata or None)
    if "text" in part or ("text" in new and "data" not in new):
        return old | {"kind": "text", "text": part.get("text", "")}
    if "data" not in new:
        raise Malformed("A part needs one of text, raw, url and data.")
    if isinstance(new["data"], dict):
        return old | {"kind": "data", "data": new["data"]}
    return {"kind": "data", "data": {"value": new["data"]}, "metadata": metadata | {WRAPPED_DATA: True}}


def _standard_base64(data: str) -> str:
    """Protobuf also takes the alphabet for URLs, and no padding."""
    data = "".join(data.split()).replace("-", "+").replace("_", "/")
    return data + "=" * (-len(data) % 4)


def _without(holder: Json, *keys: str) -> Json:
    return {key: value for key, value in holder.items() if key not in keys}
