"""The server side of a hop: the HTTP span, renamed and annotated."""

import asyncio
from functools import partial

from opentelemetry import trace
from opentelemetry.instrumentation.starlette import StarletteInstrumentor
from opentelemetry.sdk.trace import TracerProvider
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.middleware import Middleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from onetree.tracing import keys, sessions
from onetree.tracing.hops.hop import MAX_BODY, Hop, is_a2a, parse_call, watching
from onetree.tracing.patches import fastapi
from onetree.tracing.processor import pass_on_early

_EXIT_MILLISECONDS = 1500


def add_middleware(app: Starlette) -> None:
    StarletteInstrumentor.instrument_app(app)
    if not any(middleware.cls is HopMiddleware for middleware in app.user_middleware):  # type: ignore[comparison-overlap]
        app.user_middleware.append(Middleware(HopMiddleware))  # As the last one, it is inside the HTTP span.


class HopMiddleware:
    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self.app(scope, receive, partial(_flush_before_exit, send))
        if scope["type"] != "http" or sessions.fallback():
            return await self.app(scope, receive, send)
        served, fallback = None, sessions.Fallback()
        with watching:
            span = trace.get_current_span()
            if not sessions.is_raw():
                fastapi.stop_tracing(scope)
                if scope["method"] == "POST" and span.is_recording():
                    served = _Served(Hop(span), fallback, scope, receive, send)
        with sessions.attached(sessions.with_fallback(fallback)):
            await (served.run(self.app, scope) if served else self.app(scope, receive, send))


async def _flush_before_exit(send: Send, message: Message) -> None:
    """uvicorn dies by the signal that stopped it, so nothing runs at exit."""
    provider = trace.get_tracer_provider()
    if message["type"].startswith("lifespan.shutdown.") and isinstance(provider, TracerProvider):
        await asyncio.to_thread(provider.force_flush, _EXIT_MILLISECONDS)
    await send(message)


class _Served:
    """One request. It only listens: every message is passed on unchanged."""

    def __init__(
        self, hop: Hop, fallback: sessions.Fallback, scope: Scope, receive: Receive, send: Send
    ) -> None:
        self._hop, self._fallback, self._receive, self._send = hop, fallback, receive, send
        self._body = bytearray()
        self._next_message: asyncio.Task[Message] | None = None
        self._read = self._hung_up = self._done = False
        if server := scope.get("server"):
            hop.span.set_attributes({"server.address": server[0], "server.port": server[1] or 0})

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
        message = await (asyncio.shield(self._next_message) if self._next_message else self._receive())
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
        elif len(self._body) <= MAX_BODY:
            self._body += message.get("body", b"")
            if not message.get("more_body"):
                # A broken or unknown call has no method to be named by, but its error should still show.
                self._read = True
                if (call := parse_call(self._body)) and is_a2a(call):
                    self._hop.request(call)
                    sessions.adopt(self._hop.context_id, self._fallback)
                self._body.clear()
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
            content_type = Headers(raw=message.get("headers", [])).get("content-type", "")
            self._hop.response(message["status"], content_type)
            # The request was refused before its body was read. Only peers send this baggage, so it was A2A.
            if not self._read and message["status"] >= 400 and sessions.TRACE_NAME in sessions.current():
                self._hop.finish()
            self._done = not self._hop.method and (message["status"] != 200 or "json" not in content_type)
        elif self._read and not self._done:
            self._hop.feed(message.get("body", b""))
            if self._hop.over or not message.get("more_body"):
                if not self._hung_up:
                    self._hop.closed()
                self._finish()
                # The span is stored before the last bytes leave, so a caller with the answer finds it.
                if self._hop.method:
                    pass_on_early(self._hop.span)

    @watching
    def _finish(self) -> None:
        if self._read and not self._done and self._hop.span.is_recording():
            self._done = True
            self._hop.finish(left_early=self._hung_up)
            sessions.adopt(self._hop.context_id, self._fallback)
            if session_id := sessions.current().get(keys.SESSION):
                self._hop.span.set_attribute(keys.SESSION, session_id)
