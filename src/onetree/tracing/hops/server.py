"""The server side of a hop: the HTTP span, renamed and annotated."""

import asyncio
from functools import partial
from typing import Any

from opentelemetry import trace
from opentelemetry.instrumentation.starlette import StarletteInstrumentor
from opentelemetry.sdk.trace import TracerProvider
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.middleware import Middleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from onetree.tracing import sessions
from onetree.tracing.a2a_wire import routes
from onetree.tracing.a2a_wire.methods import VERSION_HEADER, json_rpc_call
from onetree.tracing.a2a_wire.responses import MAX_BODY, json_object, json_rpc_request
from onetree.tracing.hops.hop import Hop, watching
from onetree.tracing.host import fastapi
from onetree.tracing.processor import pass_on_early

_EXIT_MILLISECONDS = 3000


def add_middleware(app: Starlette) -> None:
    StarletteInstrumentor.instrument_app(app)
    if not any(middleware.cls is HopMiddleware for middleware in app.user_middleware):  # type: ignore[comparison-overlap]
        app.user_middleware.append(Middleware(HopMiddleware))  # As the last one, it is inside the HTTP span.


class HopMiddleware:
    def __init__(self, app: ASGIApp) -> None:
        self.app = app
        self._bases = routes.KnownBases()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self.app(scope, receive, partial(_flush_before_exit, send))
        if scope["type"] != "http" or sessions.request_session():
            return await self.app(scope, receive, send)
        session = sessions.RequestSession()
        served = self._watch(scope, receive, send, session)
        with sessions.attached(sessions.begin_request(session)):
            if served:
                await served.run(self.app, scope)
            else:
                await self.app(scope, receive, send)

    @watching
    def _watch(
        self, scope: Scope, receive: Receive, send: Send, session: sessions.RequestSession
    ) -> "_ServedRequest | None":
        """None for a request that cannot be an A2A call, or whose span stays as it is."""
        if sessions.is_raw():
            return None
        fastapi.stop_tracing(scope)
        span = trace.get_current_span()
        route = self._a2a_route(scope)
        if not span.is_recording() or not (route or scope["method"] == "POST"):
            return None
        return _ServedRequest(Hop(span), route, self._bases, session, scope, receive, send)

    def _a2a_route(self, scope: Scope) -> routes.RouteMatch | None:
        """A path such as `/tasks/7` is A2A only if the caller says so, or if messages are sent beside it."""
        found = routes.match(scope["method"], scope["path"])
        if not found:
            return None
        names_version = VERSION_HEADER in Headers(scope=scope)
        is_from_peer = found.call(None).version == "0.3" and sessions.TRACE_NAME in sessions.current()
        if found.route.is_only_a2a or names_version or is_from_peer or found.base in self._bases:
            return found
        return None


async def _flush_before_exit(send: Send, message: Message) -> None:
    """uvicorn dies by the signal that stopped it, so nothing runs at exit."""
    provider = trace.get_tracer_provider()
    if message["type"].startswith("lifespan.shutdown.") and isinstance(provider, TracerProvider):
        await asyncio.to_thread(provider.force_flush, _EXIT_MILLISECONDS)
    await send(message)


class _ServedRequest:
    """One request. It only listens: every message is passed on unchanged."""

    def __init__(
        self,
        hop: Hop,
        route: routes.RouteMatch | None,
        bases: routes.KnownBases,
        session: sessions.RequestSession,
        scope: Scope,
        receive: Receive,
        send: Send,
    ) -> None:
        """`route` is given for HTTP+JSON, where the path names the method. JSON-RPC names it in the body."""
        self._hop = hop
        self._route = route
        self._bases = bases
        self._session = session
        self._receive = receive
        self._send = send
        self._attributes = _describe(scope)
        self._body = bytearray()
        self._next_message: asyncio.Task[Message] | None = None
        self._is_compressed = False
        self._hung_up = False
        self._done = False
        self._has_request = bool(route)  # The app need not read the body of a call that its path names.
        if route:
            hop.on_request(route.call(Headers(scope=scope).get(VERSION_HEADER)))

    async def run(self, app: ASGIApp, scope: Scope) -> None:
        try:
            await app(scope, self.receive, self.send)
        except asyncio.CancelledError:
            self._hung_up = True
            raise
        except Exception as error:
            with watching:
                self._hop.fail(type(error).__name__, str(error))
            raise
        finally:
            self._finish()
            if self._next_message:
                self._next_message.cancel()

    async def receive(self) -> Message:
        if self._next_message:
            message = await asyncio.shield(self._next_message)
        else:
            message = await self._receive()
        with watching:
            self._note_request(message)
        return message

    async def send(self, message: Message) -> None:
        with watching:
            self._note_response(message)
        await self._send(message)

    def _note_request(self, message: Message) -> None:
        if message["type"] == "http.disconnect":
            self._hung_up = True
            return
        if len(self._body) > MAX_BODY:
            return
        self._body += message.get("body", b"")
        if message.get("more_body"):
            return

        self._has_request = True
        if self._route and self._hop.call:
            self._hop.on_request(self._hop.call._replace(params=json_object(self._body) | self._route.params))
        else:
            call = json_rpc_call(json_rpc_request(self._body))
            if call:
                self._hop.on_request(call)
        self._body.clear()
        sessions.adopt(self._hop.context_id, self._session)
        if self._hop.method == "SendMessage":
            self._next_message = asyncio.get_running_loop().create_task(self._watch_for_hang_up())

    async def _watch_for_hang_up(self) -> Message:
        """While an app works on a whole answer, nothing else would notice that the caller has left."""
        message = await self._receive()
        if message["type"] == "http.disconnect" and not self._done:
            self._hung_up = True
            self._finish()
            pass_on_early(self._hop.span)
        return message

    def _note_response(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self._note_headers(message["status"], Headers(raw=message.get("headers", [])))
            return
        if not self._has_request or self._done:
            return
        self._hop.on_piece(message.get("body", b""), is_compressed=self._is_compressed)
        if message.get("more_body") and not self._hop.is_over:
            return
        if not self._hung_up:
            self._hop.on_body_end()
        self._finish()
        # The span is stored before the last bytes leave, so a caller with the answer finds it.
        if self._hop.method:
            pass_on_early(self._hop.span)

    def _note_headers(self, status: int, headers: Headers) -> None:
        content_type = headers.get("content-type", "")
        self._is_compressed = "content-encoding" in headers
        self._hop.on_headers(status, content_type)
        self._attributes["http.response.status_code"] = status
        if self._route and self._route.route.is_only_a2a and status == 200:
            self._bases.add(self._route.base)
        # The request was refused before its body was read. Only peers send this baggage, so it was A2A.
        if not self._has_request and status >= 400 and sessions.TRACE_NAME in sessions.current():
            self._hop.finish()
        may_be_json_rpc = status == 200 and "json" in content_type
        self._done = not self._hop.method and not may_be_json_rpc

    @watching
    def _finish(self) -> None:
        if self._has_request and not self._done and self._hop.span.is_recording():
            self._done = True
            self._hop.finish_served(self._session, left_early=self._hung_up)
            if self._hop.method:
                self._hop.span.set_attributes(self._attributes)


def _describe(scope: Scope) -> dict[str, Any]:
    """By default the stock instrumentor writes only the old names of what the conventions require."""
    found = {
        "http.request.method": scope["method"],
        "url.path": scope["path"],
        "url.scheme": scope.get("scheme", "http"),
    }
    server = scope.get("server")
    if server:
        found |= {"server.address": server[0], "server.port": server[1] or 0}
    return found
