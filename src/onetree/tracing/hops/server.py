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
from onetree.tracing.hops import bindings
from onetree.tracing.hops.bindings import MAX_BODY, Call
from onetree.tracing.hops.hop import Hop, watching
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
        self._bases = bindings.Bases()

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
                if span.is_recording() and (
                    (call := self._http_json_call(scope)) or scope["method"] == "POST"
                ):
                    served = _Served(Hop(span), call, self._bases, fallback, scope, receive, send)
        with sessions.attached(sessions.with_fallback(fallback)):
            await (served.run(self.app, scope) if served else self.app(scope, receive, send))

    def _http_json_call(self, scope: Scope) -> Call | None:
        """A path such as `/tasks/7` is A2A only if the caller says so, or if messages are sent beside it."""
        if not (call := bindings.http_json_call(scope["method"], scope["path"])):
            return None
        version = Headers(scope=scope).get(bindings.VERSION_HEADER)
        is_from_peer = call.version == "0.3" and sessions.TRACE_NAME in sessions.current()
        is_a2a = call.is_certain or version or is_from_peer or call.base in self._bases
        return bindings.with_version(call, version) if is_a2a else None


async def _flush_before_exit(send: Send, message: Message) -> None:
    """uvicorn dies by the signal that stopped it, so nothing runs at exit."""
    provider = trace.get_tracer_provider()
    if message["type"].startswith("lifespan.shutdown.") and isinstance(provider, TracerProvider):
        await asyncio.to_thread(provider.force_flush, _EXIT_MILLISECONDS)
    await send(message)


class _Served:
    """One request. It only listens: every message is passed on unchanged."""

    def __init__(
        self,
        hop: Hop,
        call: Call | None,
        bases: bindings.Bases,
        fallback: sessions.Fallback,
        scope: Scope,
        receive: Receive,
        send: Send,
    ) -> None:
        """`call` is given for HTTP+JSON, where the path names the method. JSON-RPC names it in the body."""
        self._call, self._bases = call, bases
        self._hop, self._fallback, self._receive, self._send = hop, fallback, receive, send
        self._body = bytearray()
        self._next_message: asyncio.Task[Message] | None = None
        self._read = self._hung_up = self._done = False
        self._attributes = _describe(scope)
        if call:  # The app need not read the body of such a call.
            self._read = True
            hop.request(call)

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
                if call := self._call_in(self._body):
                    self._hop.request(call)
                    sessions.adopt(self._hop.context_id, self._fallback)
                self._body.clear()
                if self._hop.method == "SendMessage":
                    self._next_message = asyncio.get_running_loop().create_task(self._watch_for_hang_up())

    def _call_in(self, body: bytearray) -> Call | None:
        if self._call:
            return self._call._replace(params=bindings.json_object(body))
        return bindings.json_rpc_call(bindings.json_rpc_request(body))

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
            self._attributes["http.response.status_code"] = message["status"]
            if self._call and self._call.is_certain and message["status"] == 200:
                self._bases.add(self._call.base)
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
            self._hop.finish_served(self._fallback, left_early=self._hung_up)
            if self._hop.method:
                self._hop.span.set_attributes(self._attributes)


def _describe(scope: Scope) -> dict[str, Any]:
    """By default the stock instrumentor writes only the old names of what the conventions require."""
    found = {
        "http.request.method": scope["method"],
        "url.path": scope["path"],
        "url.scheme": scope.get("scheme", "http"),
    }
    if server := scope.get("server"):
        found |= {"server.address": server[0], "server.port": server[1] or 0}
    return found
