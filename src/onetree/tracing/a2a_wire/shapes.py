"""Reads tasks, messages, updates and parts. Whatever their version and binding, they come out as in 1.0.

1.0 is protobuf's JSON: a field may be in snake case, an enum may be a number, and what is empty is left out.
JSON-RPC in 0.3 marks each object with a `kind`. HTTP+JSON and gRPC in 0.3 have a third set of names.
"""

import json
import re
from base64 import b64decode
from contextlib import suppress
from functools import partial
from typing import Any

from pydantic.alias_generators import to_camel

from onetree.tracing.a2a_wire.methods import Call
from onetree.tracing.a2a_wire.states import read_state
from onetree.tracing.content import media_note

Json = dict[str, Any]

WRAPPED_DATA = "data_part_compat"
"""The data of 0.3 must be an object. As in a2a-sdk 1.x, any other goes under `value`, with this mark."""
PART_LABELS = {"mediaType": "media_type_compat", "filename": "filename_compat"}
"""In 0.3 only a file has these fields. A text or data part keeps them in its metadata, under these keys."""

_ROLES = ("ROLE_UNSPECIFIED", "ROLE_USER", "ROLE_AGENT")
_WRAPPERS = ("artifactUpdate", "statusUpdate", "task", "message", "msg")
_FILE_FIELDS = {
    "bytes": "raw",
    "fileWithBytes": "raw",
    "uri": "url",
    "fileWithUri": "url",
    "name": "filename",
    "mimeType": "mediaType",
}
_MAX_DEPTH = 2
"""A task holds a status, which holds a message."""
_BASE64 = re.compile(rb"[A-Za-z0-9+/]+={0,2}")


class Malformed(ValueError):
    """JSON that has not the shape which its place demands."""


def fields(value: object, what: str) -> Json:
    """An object's own fields in camel case, without those that are null. What they hold stays as it is."""
    if not isinstance(value, dict):
        raise Malformed(f"{what} must be an object.")
    return {to_camel(key) if "_" in key else key: each for key, each in value.items() if each is not None}


def read_result(given: object, *, is_protobuf_0_3: bool = False) -> Json:
    """A result of a call, or an event of a stream, without the object of one key that may be around it."""
    result = fields(given, "A result")
    if len(result) == 1 and next(iter(result)) in _WRAPPERS:
        (given,) = result.values()
    # Some servers of 0.3 send their JSON-RPC shapes, which have a `kind`, over HTTP+JSON as well.
    return read_object(given, is_protobuf_0_3=is_protobuf_0_3 and "kind" not in result)


def read_params(call: Call) -> Json:
    """A call's params, with the task that it names under `taskId`, and its message under `message`."""
    params = fields(call.params or {}, "params")
    if call.is_protobuf_0_3:
        # gRPC names a task `tasks/ID`, and what belongs to it `tasks/ID/...`.
        name = str(params.get("name") or params.get("parent") or "").split("/")
        if len(name) > 1:
            params.setdefault("taskId", name[1])
        params.setdefault("message", params.get("request"))
    message = read_object(params.get("message") or {}, is_protobuf_0_3=call.is_protobuf_0_3)
    task_id = message.get("taskId") or params.get("taskId") or params.get("id")
    return params | {"message": message, "taskId": task_id}


def read_object(given: object, *, is_protobuf_0_3: bool = False, depth: int = 0) -> Json:
    """A task, a status, a message, an artifact or an update, with all that it holds."""
    if depth > _MAX_DEPTH:
        raise Malformed("It is nested too deeply.")
    read_inner = partial(read_object, is_protobuf_0_3=is_protobuf_0_3, depth=depth + 1)
    found = fields(given, "A task, a message or an update")
    found.pop("kind", None)
    if is_protobuf_0_3 and "content" in found:
        found["parts"] = found.pop("content")
    for key, value in found.items():
        if key in ("artifact", "status", "message"):
            found[key] = read_inner(value)
        elif key == "artifacts":
            found[key] = [read_inner(each) for each in _list(value, key)]
        elif key == "history":
            found[key] = []
            for message in _list(value, key):
                with suppress(Malformed):  # An earlier message that cannot be read must not cost the answer.
                    found[key].append(read_inner(message))
        elif key == "parts":
            found[key] = [read_part(each, is_protobuf_0_3=is_protobuf_0_3) for each in _list(value, key)]
        elif key == "state":
            found[key] = read_state(value or 0)
        elif key == "role":
            found[key] = read_role(value)
        elif key == "timestamp":
            found[key] = str(value).replace("+00:00", "Z")
    return found


def read_role(given: object) -> str:
    if type(given) is int and 0 <= given < len(_ROLES):
        return _ROLES[given]
    return f"ROLE_{str(given).upper().removeprefix('ROLE_')}"


def read_part(given: object, *, is_protobuf_0_3: bool = False) -> Json:
    """A part with one of `text`, `data`, `raw` and `url`."""
    part = fields(given, "A part")
    part.pop("kind", None)
    if "file" in part:
        file = fields(part.pop("file"), "A file")
        if "fileWithBytes" in file:
            file["fileWithBytes"] = _encoded_once(str(file["fileWithBytes"]))
        part |= {_FILE_FIELDS.get(key, key): value for key, value in file.items()}
    elif "data" in part and is_protobuf_0_3:
        part["data"] = fields(part["data"], "A part's data").get("data", {})
    if isinstance(part.get("metadata"), dict):
        _restore_from_metadata(part)
    return part


def _restore_from_metadata(part: Json) -> None:
    """Put back what a part of 1.0 had to keep in its metadata while it was a part of 0.3."""
    metadata = dict(part.pop("metadata"))
    for field, key in PART_LABELS.items():
        if key in metadata:
            part[field] = metadata.pop(key)
    match part:
        case {"data": {"value": value, **others}} if not others and metadata.get(WRAPPED_DATA):
            part["data"] = value
            del metadata[WRAPPED_DATA]
    if metadata:
        part["metadata"] = metadata


def text_of(holder: Json, separator: str = "") -> str:
    """The parts of a message or an artifact as text. A file becomes a note of its type and size."""
    return separator.join(part_text(read_part(part)) for part in holder.get("parts") or ())


def part_text(part: Json) -> str:
    """The text of a part that `read_part` has read. It is empty if the part has no content."""
    if "text" in part:
        return str(part["text"])
    if "data" in part:
        return json.dumps(part["data"], ensure_ascii=False)
    media_type = part.get("mediaType") or "file"
    content = str(part.get("raw") or "")
    url = str(part.get("url") or "")
    if url.startswith("data:"):  # Such an address is the whole file.
        header, _, content = url.removeprefix("data:").partition(",")
        media_type = header.partition(";")[0]
    if content:
        return media_note(media_type, len(content.rstrip("=")) * 3 // 4)
    if url:
        return f"[{media_type} at {url}]"
    return ""


def _list(value: object, what: str) -> list[Any]:
    if not isinstance(value, list):
        raise Malformed(f"{what} must be a list.")
    return value


def _encoded_once(content: str) -> str:
    """In the protobuf of 0.3, both Python SDKs encode a file's bytes twice."""
    with suppress(ValueError):
        decoded = b64decode(content)
        if _BASE64.fullmatch(decoded):
            return decoded.decode()
    return content
