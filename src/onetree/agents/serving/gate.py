"""What every request passes before it reaches the A2A app."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Protocol
from urllib.parse import unquote, urlsplit

from a2a.types import AgentCard
from starlette.authentication import SimpleUser
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from onetree.agents.serving.address import Address
from onetree.agents.serving.auth import Admitted, Auth
from onetree.agents.serving.validation import examine
from onetree.tracing.hops.wire import CARD_PATHS
from onetree.urls import is_loopback, origin

MAX_BODY = 10 * 1024 * 1024


class Platform(Protocol):
    """What the place where the agent runs adds to a request, and wants to hear from `/ping`."""

    def admit(self, request: Request) -> str | None:
        """The conversation of a message that names none."""

    async def is_busy(self) -> bool: ...


class Gate:
    def __init__(
        self,
        app: ASGIApp,
        *,
        card: AgentCard,
        address: Address,
        auth: Auth,
        platform: Platform,
        origins: Sequence[str] = (),
    ) -> None:
        self._app, self._card, self._address, self._auth, self._platform = app, card, address, auth, platform
        self._origins = {origin(url) for url in (card.url, *origins)}
        self._prefix = unquote(urlsplit(card.url).path).rstrip("/")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await send({"type": "websocket.close"})
        # A proxy may pass the public path's prefix on, or strip it.
        root = scope.get("root_path", "")
        path = scope["path"].removeprefix(root)
        if f"{path}/".startswith(f"{self._prefix}/"):
            path = path.removeprefix(self._prefix) or "/"
        scope = {**scope, "path": root + path}
        request = Request(scope, receive)
        if response := await self._answer_early(request, path):
            return await response(scope, receive, send)
        try:
            body = await _read(request)
        except ClientDisconnect:
            return None
        if body is None:
            return await _error(413, f"The request is over {MAX_BODY >> 20} MB.")(scope, receive, send)
        if request.method == "POST" and path == "/":
            if isinstance(verdict := examine(body, self._card), dict):
                return await JSONResponse(verdict)(scope, receive, send)
            if verdict == "tasks/pushNotificationConfig/delete":
                send = _with_null_result(scope, receive, send)
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        return await self._app(scope, replay, send)

    async def _answer_early(self, request: Request, path: str) -> Response | None:
        if request.method in ("GET", "HEAD") and path == "/ping":
            return JSONResponse({"status": "HealthyBusy" if await self._platform.is_busy() else "Healthy"})
        if not self._is_from_here(request):
            return _error(403, "Web pages and host names from elsewhere are refused. See ONETREE_PUBLIC_URL.")
        if request.method in ("GET", "HEAD") and path in CARD_PATHS:
            return JSONResponse(self._card.model_dump(mode="json", exclude_none=True))
        caller = await self._auth.caller(request.headers.get("authorization", ""))
        if caller is None:
            return _error(401, "A valid bearer token is needed.", {"WWW-Authenticate": "Bearer"})
        request.scope.update(user=SimpleUser(caller), auth=Admitted(self._platform.admit(request)))
        return None

    def _is_from_here(self, request: Request) -> bool:
        """Any web page can post to loopback, and by DNS rebinding under a host name of its own."""
        with suppress(ValueError):
            page, host = (
                request.headers.get("origin"),
                origin(f"//{request.headers.get('host', 'localhost')}")[1],
            )
            known_host = is_loopback(host) or host == origin(self._card.url)[1] or not self._address.is_local
            return known_host and (page is None or origin(page) in self._origins)
        return False


async def _read(request: Request) -> bytes | None:
    """The body, or None as soon as it is known to be too large."""
    if int(request.headers.get("content-length", 0)) > MAX_BODY:
        return None
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY:
            return None
    return bytes(body)


def _with_null_result(scope: Scope, receive: Receive, send: Send) -> Send:
    """a2a-sdk leaves out a `result` that is null, and JSON-RPC demands it."""

    async def mended(message: Message) -> None:
        if message["type"] == "http.response.body":
            reply = json.loads(message["body"])
            await JSONResponse(reply if "error" in reply else {**reply, "result": None})(scope, receive, send)

    return mended


def _error(status: int, message: str, headers: dict[str, str] | None = None) -> Response:
    return JSONResponse({"error": message}, status, headers)
