"""Counts the messages that an agent has taken on, and refuses those past its limit as busy.

The refusal is made before a2a-sdk sees the request, because only there can it still be an HTTP status with
`Retry-After`. Calls of 1.0 pass here too, once they are translated.
"""

import asyncio
import logging
import time
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from pydantic_core import from_json
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from onetree.agents.serving.validation import replaying

log = logging.getLogger(__name__)

_BUSY = -32000
"""A2A has no code for being busy. JSON-RPC leaves this one to the server."""
_RETRY_SECONDS = 5
_WARN_EVERY = 60

_place_of_request: ContextVar[object] = ContextVar("place_of_request", default=None)


class Intake:
    """A message has a place from its arrival until its task stops, even if its caller has left by then."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._places: set[object] = set()
        self._warned_at = float("-inf")

    async def serve(self, app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
        """Pass the request on to `app`, unless it is a message and there is no place for it."""
        body = await Request(scope, receive).body()
        receive = replaying(body, receive)
        if not (call := _as_message(body)):
            return await app(scope, receive, send)
        if len(self._places) >= self._limit:
            return await self._refusal(call.get("id"))(scope, receive, send)
        self._places.add(place := object())
        before = _place_of_request.set(place)
        try:
            return await app(scope, receive, send)
        finally:
            _place_of_request.reset(before)
            self._places.discard(place)

    def hand_over(self, run: asyncio.Task[None]) -> None:
        """Give the current request's place to the run that it has started."""
        self._places.discard(_place_of_request.get())
        self._places.add(run)
        run.add_done_callback(self._places.discard)

    def _refusal(self, call_id: object) -> Response:
        if time.monotonic() > self._warned_at + _WARN_EVERY:
            self._warned_at = time.monotonic()
            log.warning(
                "Messages are refused as busy, because %d tasks are working or queued. "
                "Add a replica, or raise ONETREE_MAX_WORKING or ONETREE_MAX_QUEUED.",
                self._limit,
            )
        error = {"code": _BUSY, "message": f"The agent is busy. Try again in {_RETRY_SECONDS} s."}
        return JSONResponse(
            {"jsonrpc": "2.0", "id": call_id, "error": error}, 503, {"Retry-After": str(_RETRY_SECONDS)}
        )


def _as_message(body: bytes) -> dict[str, Any] | None:
    with suppress(ValueError):
        match from_json(body):
            case {"method": "message/send" | "message/stream"} as call:
                return dict(call)
    return None
