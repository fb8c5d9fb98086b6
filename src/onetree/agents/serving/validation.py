"""The bad requests that a2a-sdk lets through, or answers with the wrong JSON-RPC error.

The params are read by a2a-sdk's own types, so what is checked here is exactly what the handler will get.
"""

import base64
import json
from fnmatch import fnmatchcase
from typing import Any

from a2a import types
from a2a.server.apps import JSONRPCApplication
from pydantic import BaseModel, ValidationError
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from onetree.agents.request_body import RequestBody
from onetree.agents.serving.slots import Slots

_Part = types.TextPart | types.FilePart | types.DataPart

_REQUESTS: dict[str, Any] = JSONRPCApplication.METHOD_TO_MODEL
_MAX_ID = 200
_MAX_PARTS = 100
_MAX_FAULTS = 100
_IDS = ("id", "task_id", "context_id", "push_notification_config_id")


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
    if call.get("jsonrpc") != "2.0" or not isinstance(method, str):
        return types.InvalidRequestError(message='The request needs "jsonrpc": "2.0" and a method.')
    if call.get("id") is not None and type(call["id"]) not in (str, int):
        return types.InvalidRequestError(message="The request's id must be a string or a whole number.")
    if method == "agent/getAuthenticatedExtendedCard":
        return types.AuthenticatedExtendedCardNotConfiguredError()
    takes_webhooks = card.capabilities.push_notifications
    if method.startswith("tasks/pushNotificationConfig/") and method in _REQUESTS and not takes_webhooks:
        return types.PushNotificationNotSupportedError()
    # a2a-sdk answers an unknown method and a wrong shape with the right errors itself.
    if method not in _REQUESTS:
        return None
    reason = _bad_raw_parts(call)
    if reason:
        return _invalid(reason)
    try:
        params = _REQUESTS[method].model_validate(call).params
    except ValidationError as error:
        # Its answer lists every fault, and so can be a hundred times as large as the request.
        if error.error_count() > _MAX_FAULTS:
            return _invalid(f"The params have {error.error_count():,} faults.")
        return None
    if not isinstance(params, types.MessageSendParams):
        return _invalid(_bad_values(params))

    options = params.configuration or types.MessageSendConfiguration()
    if options.push_notification_config and not takes_webhooks:
        return types.PushNotificationNotSupportedError()
    parts = [part.root for part in params.message.parts]
    reason = _bad_values(options) or _bad_values(params.message) or _bad_parts(parts)
    return _invalid(reason) or _unreadable(parts, card.default_input_modes)


def _invalid(reason: str | None) -> BaseModel | None:
    if not reason:
        return None
    return types.InvalidParamsError(message=reason)


def _bad_values(holder: BaseModel) -> str | None:
    values = dict(holder)
    if (values.get("history_length") or 0) < 0:
        return "historyLength must be a whole number that is not negative."
    for value in map(values.get, _IDS):
        if value is not None and not (0 < len(value) <= _MAX_ID and "\0" not in value):
            return f"An id must have 1 to {_MAX_ID} characters, none of them NUL."
    webhook = values.get("push_notification_config")
    if webhook:
        return _bad_values(webhook)
    return None


def _bad_parts(parts: list[_Part]) -> str | None:
    for part in parts:
        match part:
            case types.FilePart(file=types.FileWithBytes(bytes=data)) if not _is_base64(data):
                return "A file's bytes must be base64, and not empty."
            case types.FilePart(file=types.FileWithUri(uri="")):
                return "A file's uri must not be empty."
    if all(isinstance(part, types.TextPart) and not part.text.strip() for part in parts):
        return "The message is blank."
    return None


def _bad_raw_parts(call: dict[str, Any]) -> str | None:
    """a2a-sdk's types take seconds to read a flood of parts, and drop `type`, the old name of `kind`."""
    match call:
        case {"params": {"message": {"parts": list(parts)}}}:
            if not 0 < len(parts) <= _MAX_PARTS:
                return f"The message needs 1 to {_MAX_PARTS} parts."
            kinds = [part.get("kind", part.get("type")) for part in parts if isinstance(part, dict)]
            if any(kind not in (None, "text", "file", "data") for kind in kinds):
                return "A part's kind must be text, file or data."
    return None


def _is_base64(data: str) -> bool:
    try:
        return bool(base64.b64decode(data))
    except ValueError:
        return False


def _unreadable(parts: list[_Part], modes: list[str]) -> BaseModel | None:
    """Any file may come with a question. A message of files alone needs one of a type on the card."""
    for part in parts:
        if not isinstance(part, types.FilePart):
            return None
        kind = (part.file.mime_type or "").partition(";")[0].strip().lower()
        if not kind or any(fnmatchcase(kind, mode) for mode in modes):
            return None
    return types.ContentTypeNotSupportedError(message=f"This agent takes {', '.join(modes)}.")
