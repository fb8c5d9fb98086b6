"""Traces an ASGI app, in two layers with the app's own middleware between them.

`serve` is outermost, so that the request's span covers all. `HopMiddleware` is innermost, where a response is
not yet compressed, and where the span is open even if the app's own instrumentation makes it.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, MutableMapping
from functools import partial
from typing import Any

from opentelemetry import propagate, trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace import TracerProvider

from onetree.tracing import sessions
from onetree.tracing.a2a_wire.methods import VERSION_HEADER
from onetree.tracing.hops import request_span, server
from onetree.tracing.hops.request_span import RequestSpan, tracing_request
from onetree.tracing.host import apps, fastapi

Scope = MutableMapping[str, Any]
Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Scope, Receive, Send], Awaitable[None]]

_EXIT_MILLISECONDS = 3000
_ENTERED = "onetree.entered"
"""In the scope of a request that an outer app traces already."""


async def serve(app: object, call: App, scope: Scope, receive: Receive, send: Send) -> None:
    """Run `call`, which is the untraced `app`, from a clean context and inside a span.

    asyncio remembers the context in which a socket was last told to go on reading. After a large body that is
    the context of the request which read it, and the server starts the connection's next request in a copy of
    it. That would add one user's work to another's trace.
    """
    if not apps.has_middleware(app, HopMiddleware):
        call = HopMiddleware(call)
    if _ENTERED in scope or scope["type"] not in ("http", "websocket"):
        return await call(scope, receive, send)

    is_traced_from_outside = request_span.is_open_around() and not sessions.is_serving()
    scope[_ENTERED] = True
    try:
        with sessions.serving():
            if is_traced_from_outside:
                fastapi.stop_tracing(scope)
                return await call(scope, receive, send)
            return await _serve_from_clean_context(app, call, scope, receive, send)
    finally:
        scope.pop(_ENTERED, None)


async def _serve_from_clean_context(
    app: object, call: App, scope: Scope, receive: Receive, send: Send
) -> None:
    with sessions.attached(Context()):
        if apps.has_http_instrumentation(app):
            return await call(scope, receive, send)
        return await _serve_in_span(app, call, scope, receive, send)


async def _serve_in_span(app: object, call: App, scope: Scope, receive: Receive, send: Send) -> None:
    fastapi.stop_tracing(scope)
    caller = Context()
    span = None
    with tracing_request:
        caller = propagate.extract(_as_dict(scope.get("headers", ())))
        if sessions.is_raw(caller):  # The "before" picture is that of stock instrumentation.
            from opentelemetry.instrumentation.asgi import OpenTelemetryMiddleware

            call = OpenTelemetryMiddleware(call)
            caller = Context()
        elif scope["type"] == "http":
            described = _describe(scope)
            if request_span.is_wanted(described):
                span = RequestSpan(caller, described, apps.asgi_route(app, scope))
    if not span:
        with sessions.attached(caller):
            return await call(scope, receive, send)

    async def send_and_end(message: Message) -> None:
        if message["type"] == "http.response.start":
            span.status = message["status"]
        await send(message)
        # Background tasks are not part of the request. After a 500, its exception is still to come.
        if message["type"] == "http.response.body" and not message.get("more_body") and span.status < 500:
            span.end()

    with sessions.attached(span.inside):
        try:
            await call(scope, receive, send_and_end)
        except Exception as error:
            span.end(error)
            raise
        finally:
            span.end()


class HopMiddleware:
    def __init__(self, app: App) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self.app(scope, receive, partial(_flush_before_exit, send))
        if scope["type"] not in ("http", "websocket") or sessions.request_session():
            return await self.app(scope, receive, send)
        if not sessions.is_raw():
            fastapi.stop_tracing(scope)
        if scope["type"] == "websocket":
            with sessions.attached(request_span.for_websocket()):
                return await self.app(scope, receive, send)

        session = sessions.RequestSession()
        with sessions.attached(sessions.begin_request(session)):
            request = None
            if not sessions.is_raw():
                request = _watch(scope, session)
            if not request:
                return await self.app(scope, receive, send)
            return await _Listener(request, receive, send).run(self.app, scope)


async def _flush_before_exit(send: Send, message: Message) -> None:
    """uvicorn dies by the signal that stopped it, so nothing runs at exit."""
    provider = trace.get_tracer_provider()
    if message["type"].startswith("lifespan.shutdown.") and isinstance(provider, TracerProvider):
        await asyncio.to_thread(provider.force_flush, _EXIT_MILLISECONDS)
    await send(message)


@tracing_request
def _watch(scope: Scope, session: sessions.RequestSession) -> server.ServedRequest | None:
    version = _as_dict(scope.get("headers", ())).get(VERSION_HEADER)
    return server.watch(_describe(scope), version, session)


class _Listener:
    """Shows a request's messages to its hop. Every message is passed on unchanged."""

    def __init__(self, request: server.ServedRequest, receive: Receive, send: Send) -> None:
        self._request = request
        self._receive = receive
        self._send = send
        self._next_message: asyncio.Task[Message] | None = None

    async def run(self, app: App, scope: Scope) -> None:
        try:
            await app(scope, self.receive, self.send)
        except asyncio.CancelledError:
            self._request.has_hung_up = True
            raise
        except Exception as error:
            self._request.on_error(error)
            raise
        finally:
            self._request.finish()
            if self._next_message:
                self._next_message.cancel()

    async def receive(self) -> Message:
        request = self._request
        if self._next_message:
            return await asyncio.shield(self._next_message)
        message = await self._receive()
        if message["type"] == "http.disconnect":
            request.has_hung_up = True
            return message
        is_last = not message.get("more_body")
        request.on_request_piece(message.get("body", b""), is_last=is_last)
        if is_last and request.hop.method == "SendMessage" and not request.is_done:
            with tracing_request:
                self._next_message = asyncio.get_running_loop().create_task(self._watch_for_hang_up())
        return message

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            with tracing_request:
                self._request.on_headers(message["status"], _as_dict(message.get("headers", ())))
        else:
            self._request.on_response_piece(message.get("body", b""), is_last=not message.get("more_body"))
        await self._send(message)

    async def _watch_for_hang_up(self) -> Message:
        """While an app works on a whole answer, nothing else would notice that the caller has left."""
        message = await self._receive()
        if message["type"] == "http.disconnect" and not self._request.is_done:
            self._request.has_hung_up = True
            self._request.finish_early()
        return message


def _describe(scope: Scope) -> dict[str, Any]:
    return request_span.describe(
        scope["method"], scope.get("scheme", "http"), scope["path"], scope.get("server")
    )


def _as_dict(headers: Iterable[tuple[bytes, bytes]]) -> dict[str, str]:
    """A header that is repeated, as `baggage` may be, has its values joined by commas."""
    found: dict[str, str] = {}
    for raw_name, raw_value in headers:
        name = raw_name.decode("latin-1").lower()
        value = raw_value.decode("latin-1")
        if name in found:
            value = f"{found[name]},{value}"
        found[name] = value
    return found
