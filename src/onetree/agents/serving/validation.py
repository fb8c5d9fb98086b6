"""The bad requests that a2a-sdk lets through, or answers with the wrong JSON-RPC error."""

import base64
import json
from fnmatch import fnmatchcase
from typing import Any

from a2a import types
from pydantic import BaseModel
from pydantic.alias_generators import to_camel
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from onetree.agents.request_body import RequestBody
from onetree.agents.serving.slots import Slots
from onetree.tracing.a2a_wire.methods import METHODS

_MAX_ID = 200
_MAX_PARTS = 100
_CAMEL = {
    name: to_camel(name)
    for name in (
        "task_id",
        "context_id",
        "history_length",
        "mime_type",
        "push_notification_config",
        "push_notification_config_id",
    )
}


class Examined:
    """An app that gets only the calls which pass `examine`, and only the messages that have a slot."""

    def __init__(self, app: ASGIApp, card: types.AgentCard, slots: Slots) -> None:
        self._app = app
        self._card = card
        self._slots = slots

    async def __call__(self, body: RequestBody, scope: Scope, receive: Receive, send: Send) -> None:
        receive = body.replayed(receive)
        if scope["method"] != "POST" or scope["path"].removeprefix(scope.get("root_path", "")) != "/":
            return await self._app(scope, receive, send)
        refusal = examine(body, self._card)
        if refusal:
            return await JSONResponse(refusal)(scope, receive, send)

        method = body.document["method"]
        if method == "tasks/pushNotificationConfig/delete":
            return await self._app(scope, receive, _with_null_result(scope, receive, send))
        if method not in ("message/send", "message/stream"):
            return await self._app(scope, receive, send)
        if self._slots.are_full:
            return await self._slots.refusal(body.document.get("id"))(scope, receive, send)
        with self._slots.held_by(scope["auth"]):
            return await self._app(scope, receive, send)


def _with_null_result(scope: Scope, receive: Receive, send: Send) -> Send:
    """a2a-sdk leaves out a `result` that is null, and JSON-RPC demands it."""

    async def mended(message: Message) -> None:
        if message["type"] == "http.response.body":
            reply = json.loads(message["body"])
            await JSONResponse(reply if "error" in reply else {**reply, "result": None})(scope, receive, send)

    return mended


def examine(body: RequestBody, card: types.AgentCard) -> dict[str, Any] | None:
    """The JSON-RPC response that refuses the request, or None if it may pass."""
    if body.fault:
        return _response(None, types.JSONParseError(message=body.fault))
    call = body.document
    if not isinstance(call, dict):
        return _response(None, types.InvalidRequestError(message="The request must be one JSON object."))
    fault = _fault(call, card)
    if not fault:
        return None
    return _response(call.get("id"), fault)


def _response(call_id: object, error: BaseModel) -> dict[str, Any]:
    if type(call_id) not in (str, int):
        call_id = None
    return {"jsonrpc": "2.0", "id": call_id, "error": error.model_dump(exclude_none=True)}


def _fault(call: dict[str, Any], card: types.AgentCard) -> BaseModel | None:
    method = call.get("method")
    params = _object(call.get("params"))
    options = _object(params.get("configuration"))
    if call.get("jsonrpc") != "2.0" or not isinstance(method, str):
        return types.InvalidRequestError(message='The request needs "jsonrpc": "2.0" and a method.')
    if call.get("id") is not None and type(call["id"]) not in (str, int):
        return types.InvalidRequestError(message="The request's id must be a string or a whole number.")
    if method not in METHODS:
        # a2a-sdk answers this case with the right error itself.
        return None
    if method == "agent/getAuthenticatedExtendedCard":
        return types.AuthenticatedExtendedCardNotConfiguredError()
    wants_push = method.startswith("tasks/pushNotificationConfig/") or options.get("pushNotificationConfig")
    if wants_push and not card.capabilities.push_notifications:
        return types.PushNotificationNotSupportedError()
    reason = _bad_params(params, options)
    if not reason and method in ("message/send", "message/stream") and "message" in params:
        parts = _object(params["message"]).get("parts")
        reason = _bad_parts(parts)
        if not reason:
            return _unreadable(list(map(_object, parts or ())), card.default_input_modes)
    if not reason:
        return None
    return types.InvalidParamsError(message=reason)


def _bad_params(params: dict[str, Any], options: dict[str, Any]) -> str | None:
    for length in (params.get("historyLength"), options.get("historyLength")):
        if length is not None and not (isinstance(length, int) and length >= 0):
            return "historyLength must be a whole number that is not negative."
    message = _object(params.get("message"))
    hooks = [_object(each.get("pushNotificationConfig")) for each in (params, options)]
    for holder in (params, message, *hooks):
        for value in map(holder.get, ("id", "taskId", "contextId", "pushNotificationConfigId")):
            if isinstance(value, str) and not (0 < len(value) <= _MAX_ID and "\0" not in value):
                return f"An id must have 1 to {_MAX_ID} characters, none of them NUL."
    return None


def _bad_parts(parts: object) -> str | None:
    if not (isinstance(parts, list) and 0 < len(parts) <= _MAX_PARTS):
        return f"The message needs 1 to {_MAX_PARTS} parts."
    for part in map(_object, parts):
        kind = part.get("kind", part.get("type"))  # `type` is the older name
        if kind not in (None, "text", "file", "data"):
            return "A part's kind must be text, file or data."
        data = _object(part.get("file")).get("bytes")
        if isinstance(data, str) and not _is_base64(data):
            return "A file's bytes must be base64, and not empty."
        if _object(part.get("file")).get("uri") == "":
            return "A file's uri must not be empty."
    texts = [_object(part).get("text") for part in parts]
    if all(isinstance(text, str) and not text.strip() for text in texts):
        return "The message is blank."
    return None


def _is_base64(data: str) -> bool:
    try:
        return bool(base64.b64decode(data))
    except ValueError:
        return False


def _unreadable(parts: list[dict[str, Any]], modes: list[str]) -> BaseModel | None:
    """Any file may come with a question. A message of files alone needs one of a type on the card."""
    for part in parts:
        kind = str(_object(part.get("file")).get("mimeType") or "").partition(";")[0].strip().lower()
        if not kind or any(fnmatchcase(kind, mode) for mode in modes):
            return None
    return types.ContentTypeNotSupportedError(message=f"This agent takes {', '.join(modes)}.")


def _object(value: object) -> dict[str, Any]:
    """a2a-sdk takes `task_id` for `taskId` too, and prefers the latter."""
    if not isinstance(value, dict):
        return {}
    return {_CAMEL[key]: value[key] for key in _CAMEL if key in value} | value
