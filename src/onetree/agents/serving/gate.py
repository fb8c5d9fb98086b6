"""What every request passes before it reaches the A2A app."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from email.utils import formatdate
from urllib.parse import unquote, urlsplit

from a2a.types import AgentCard
from starlette.authentication import SimpleUser
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from onetree.agents.request_body import AppWithBody, RequestBody
from onetree.agents.serving.address import Address
from onetree.agents.serving.auth import Admitted, Auth
from onetree.agents.serving.export_status import EXPORT_PATH, export_status
from onetree.agents.translation.card import for_both_versions
from onetree.agents.translation.server import Translator, call_in_1_0, named_version
from onetree.agents.translation.stored import StoredTasks
from onetree.settings import load_settings
from onetree.tracing.a2a_wire.cards import CARD_PATHS
from onetree.tracing.a2a_wire.errors import CallError
from onetree.urls import is_loopback, origin

MAX_BODY = 10 * 1024 * 1024
_CARD_SECONDS = 300


class Platform:
    """What the place where the agent runs adds to a request, and wants to hear from `/ping`."""

    def __init__(self, is_working: Callable[[], bool]) -> None:
        self._is_working = is_working

    def admit(self, request: Request) -> str | None:
        """The conversation of a message that names none."""
        return None

    async def is_busy(self) -> bool:
        return self._is_working()


class Gate:
    def __init__(
        self,
        app: AppWithBody,
        *,
        card: AgentCard,
        address: Address,
        auth: Auth,
        platform: Platform,
        stored: StoredTasks,
        origins: Sequence[str] = (),
    ) -> None:
        self._card = card
        self._address = address
        self._auth = auth
        self._platform = platform
        self._app = app
        self._translator = Translator(self._app, stored)
        self._started = formatdate(usegmt=True)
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
        response = await self._answer_early(request, path)
        if response:
            return await response(scope, receive, send)
        try:
            data = await _read(request)
        except ClientDisconnect:
            return None
        if data is None:
            too_large = _error(request, 413, f"The request is over {MAX_BODY >> 20} MB.")
            return await too_large(scope, receive, send)

        body = RequestBody.parse(data)
        new_call = call_in_1_0(request, body)
        if not new_call:
            return await self._app(body, scope, receive, send)
        request.auth.protocol_version = "1.0"
        return await self._translator.serve(new_call, scope, receive, send)

    async def _answer_early(self, request: Request, path: str) -> Response | None:
        if request.method in ("GET", "HEAD") and path == "/ping":
            return JSONResponse({"status": "HealthyBusy" if await self._platform.is_busy() else "Healthy"})
        if not self._is_from_here(request):
            return _error(
                request, 403, "Web pages and host names from elsewhere are refused. See ONETREE_PUBLIC_URL."
            )
        if request.method in ("GET", "HEAD") and path in CARD_PATHS:
            return self._card_response(request)
        caller = await self._auth.caller(request.headers.get("authorization", ""))
        if caller is None:
            return _error(request, 401, "A valid bearer token is needed.", {"WWW-Authenticate": "Bearer"})
        if request.method == "GET" and path == EXPORT_PATH:
            return JSONResponse(export_status(load_settings()))
        request.scope.update(user=SimpleUser(caller), auth=Admitted(self._platform.admit(request)))
        return None

    def _card_response(self, request: Request) -> Response:
        # AgentCore passes calls on only to `POST /`, so HTTP+JSON cannot be reached there.
        response = JSONResponse(for_both_versions(self._card, http_json=not self._address.agentcore))
        tag = f'"{hashlib.sha256(response.body).hexdigest()[:32]}"'
        caching = {"ETag": tag, "Cache-Control": f"max-age={_CARD_SECONDS}", "Last-Modified": self._started}
        if tag in request.headers.get("if-none-match", ""):
            return Response(status_code=304, headers=caching)
        response.headers.update(caching)
        return response

    def _is_from_here(self, request: Request) -> bool:
        """Any web page can post to loopback, and by DNS rebinding under a host name of its own."""
        with suppress(ValueError):
            page = request.headers.get("origin")
            host = origin(f"//{request.headers.get('host', 'localhost')}")[1]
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


def _error(request: Request, status: int, message: str, headers: dict[str, str] | None = None) -> Response:
    is_new = named_version(request).startswith("1")
    return JSONResponse(
        CallError(message, status=status).for_http_json() if is_new else {"error": message}, status, headers
    )
