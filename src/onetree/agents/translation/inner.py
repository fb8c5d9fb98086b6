"""Calls the 0.3 app behind the translator, within the process, on behalf of one request.

Every call goes through the app and not straight to its request handler, so it meets the same checks and the
same middleware as a call of 0.3.
"""

import asyncio
import logging
import sys
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from starlette.datastructures import Headers
from starlette.types import Message, Scope

from onetree.agents.request_body import AppWithBody, RequestBody
from onetree.tracing.a2a_wire.errors import INTERNAL, CallError
from onetree.tracing.a2a_wire.methods import JSON_RPC
from onetree.tracing.a2a_wire.responses import ResponseReader
from onetree.tracing.a2a_wire.shapes import Json, Malformed

log = logging.getLogger(__name__)

_DROPPED = (b"content-length", b"content-type", b"transfer-encoding", b"accept-encoding")


class Inner:
    def __init__(self, app: AppWithBody, scope: Scope) -> None:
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
        """The one result of a call, or each event of a stream. An error is raised as a `CallError`."""
        body = RequestBody.of({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
        async with aclosing(self._messages(body)) as messages:
            start = await anext(messages, None)
            if not start:
                raise CallError("Internal error", INTERNAL)
            headers = start.get("headers", [])
            self.headers = dict(Headers(raw=_renamed(headers, b"x-a2a-extensions", b"a2a-extensions")))
            content_type = Headers(raw=headers).get("content-type", "")
            # The app is our own, so its answer has no limit of size.
            reader = ResponseReader(JSON_RPC, start["status"], content_type, limit=sys.maxsize)
            try:
                async for message in messages:
                    for result in reader.feed(message.get("body", b"")):
                        yield result
                for result in reader.close():
                    yield result
            except Malformed:
                raise CallError("Internal error", INTERNAL) from None

    async def _messages(self, body: RequestBody) -> AsyncGenerator[Message]:
        """What the app sends. It runs in a task of its own, which ends when the reader leaves."""
        sent: asyncio.Queue[Message | None] = asyncio.Queue(1)
        nothing_more: asyncio.Queue[Message] = asyncio.Queue()

        async def run() -> None:
            try:
                await self._app(body, dict(self._scope), nothing_more.get, sent.put)
            except Exception:
                log.exception("A call of A2A 1.0 failed.")
            await sent.put(None)

        running = asyncio.create_task(run())
        try:
            while message := await sent.get():
                yield message
        finally:
            running.cancel()


def _renamed(headers: list[tuple[bytes, bytes]], old: bytes, new: bytes) -> list[tuple[bytes, bytes]]:
    return [(new if name == old else name, value) for name, value in headers if name not in _DROPPED]
