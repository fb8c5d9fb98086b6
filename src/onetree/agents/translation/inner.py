"""Calls the 0.3 app behind the translator, within the process, on behalf of one request.

Every call goes through the app and not straight to its request handler, so it meets the same checks and the
same middleware as a call of 0.3.
"""

import asyncio
import json
import logging
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from contextvars import ContextVar
from typing import Any

import httpx
from httpx_sse import EventSource
from starlette.types import ASGIApp, Message, Scope

from onetree.agents.translation.errors import INTERNAL, Failure
from onetree.agents.translation.shapes import Json

log = logging.getLogger(__name__)

callers_version: ContextVar[str] = ContextVar("callers_version", default="0.3")
"""The version in which the current request came, before any translation."""

_DROPPED = (b"content-length", b"content-type", b"transfer-encoding", b"accept-encoding")


class Inner:
    def __init__(self, app: ASGIApp, scope: Scope) -> None:
        self._app = app
        headers = _renamed(scope["headers"], b"a2a-extensions", b"x-a2a-extensions")
        path = scope.get("root_path", "") + "/"
        self._scope = {
            **scope,
            "method": "POST",
            "path": path,
            "raw_path": path.encode(),
            "headers": [*headers, (b"content-type", b"application/json")],
        }
        self.headers: dict[str, str] = {}
        """Those of the latest response that are for the caller too, such as `Retry-After`."""

    async def result(self, method: str, params: Json) -> Any:
        [result] = [each async for each in self.results(method, params)]
        return result

    async def results(self, method: str, params: Json) -> AsyncGenerator[Any]:
        """The one result of a call, or each event of a stream. An error is raised as a `Failure`."""
        body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode()
        async with aclosing(self._messages(body)) as messages:
            if not (start := await anext(messages, None)):
                raise Failure(INTERNAL, "Internal error")
            headers = start.get("headers", [])
            response = httpx.Response(start["status"], headers=headers, content=_chunks(messages))
            passed = _renamed(headers, b"x-a2a-extensions", b"a2a-extensions")
            self.headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in passed}
            if "text/event-stream" in response.headers.get("content-type", ""):
                async for event in EventSource(response).aiter_sse():
                    if event.data:
                        yield _result_in(event.data, response)
            else:
                yield _result_in(await response.aread(), response)

    async def _messages(self, body: bytes) -> AsyncGenerator[Message]:
        """What the app sends. It runs in a task of its own, which ends when the reader leaves."""
        sent: asyncio.Queue[Message | None] = asyncio.Queue(1)
        received: asyncio.Queue[Message] = asyncio.Queue()
        received.put_nowait({"type": "http.request", "body": body})

        async def run() -> None:
            callers_version.set("1.0")
            try:
                await self._app(dict(self._scope), received.get, sent.put)
            except Exception:
                log.exception("A call of A2A 1.0 failed.")
            await sent.put(None)

        running = asyncio.create_task(run())
        try:
            while message := await sent.get():
                yield message
        finally:
            running.cancel()


async def _chunks(messages: AsyncIterator[Message]) -> AsyncIterator[bytes]:
    async for message in messages:
        yield message.get("body", b"")


def _result_in(body: str | bytes, response: httpx.Response) -> Any:
    try:
        reply = json.loads(body)
    except ValueError:
        reply = None
    status = None if response.is_success else response.status_code
    match reply:
        case {"error": {"code": int(code), "message": str(message), **more}}:
            raise Failure(code, message + _first_fault(more.get("data")), status)
        case {"result": result}:
            return result
        case {"error": str(message)} | {"detail": str(message)}:
            raise Failure(None, message, status)
    raise Failure(None, response.reason_phrase if status else "Internal error", status)


def _first_fault(data: object) -> str:
    """a2a-sdk attaches pydantic's list of faults, where 1.0 has no place for it."""
    match data:
        case [{"loc": [_, *place], "msg": str(fault)}, *_]:
            return f": {'.'.join(map(str, place)) or 'params'}: {fault}"
    return ""


def _renamed(headers: list[tuple[bytes, bytes]], old: bytes, new: bytes) -> list[tuple[bytes, bytes]]:
    return [(new if name == old else name, value) for name, value in headers if name not in _DROPPED]
