"""On HTTP+JSON and gRPC, A2A 0.3 has shapes of its own. These functions give them the shapes of 1.0."""

import re
from base64 import b64decode
from typing import Any

from onetree.tracing.hops import wire

_BASE64 = re.compile(rb"[A-Za-z0-9+/]+={0,2}")


def params(given: dict[str, Any]) -> dict[str, Any]:
    """gRPC names a task `tasks/ID`, and what belongs to it `tasks/ID/...`."""
    name = str(given.get("name") or given.get("parent") or "").split("/")
    message = given.get("message") or given.get("request")
    return {"taskId": name[1] if name[1:] else None, "message": message and _holder(message)}


def result(given: dict[str, Any]) -> dict[str, Any]:
    return _holder(given.get("msg") or wire.unwrap(given))


def _holder(given: dict[str, Any]) -> dict[str, Any]:
    """A task, a status, a message, an artifact or an update, with all that it holds."""
    found = dict(given)
    if parts := given.get("content") or given.get("parts"):
        found["parts"] = [_part(part) for part in parts]
    for key in ("artifact", "status", "message"):
        if key in given:
            found[key] = _holder(given[key])
    for key in ("artifacts", "history"):
        if key in given:
            found[key] = [_holder(each) for each in given[key]]
    return found


def _part(part: dict[str, Any]) -> dict[str, Any]:
    if "data" in part:
        return {**part, "data": part["data"].get("data", {})}
    if file := part.get("file"):
        raw = file.get("fileWithBytes")
        if raw and _BASE64.fullmatch(once := b64decode(raw)):  # Both Python SDKs encode a file twice.
            raw = once.decode()
        url, kind = file.get("fileWithUri"), file.get("mimeType")
        return {"raw": raw, "url": url, "mediaType": kind, "filename": file.get("name")}
    return part
