"""The server side of a hop on `grpc.aio`."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, aclosing, nullcontext
from inspect import isasyncgenfunction, iscoroutinefunction
from typing import Any

import grpc
from opentelemetry import propagate, trace
from opentelemetry.context import Context
from opentelemetry.instrumentation.utils import suppress_instrumentation

from onetree.tracing import keys, sessions
from onetree.tracing.a2a_wire.methods import Call, grpc_call
from onetree.tracing.hops import grpc_hop
from onetree.tracing.hops.hop import watching
from onetree.tracing.hops.server import ServedHop

_CODES = {key: code.name for code in grpc.StatusCode for key in (code, code.value[0])}


class HopInterceptor(grpc.aio.ServerInterceptor):  # type: ignore[misc]
    """The outermost interceptor. It leaves every service but A2A's alone."""

    def __init__(self, tracer: trace.Tracer) -> None:
        self._tracer = tracer

    async def intercept_service(self, continuation: Callable[[Any], Awaitable[Any]], details: Any) -> Any:
        served = None
        with watching:
            call = grpc_call(details.method)
            if call:
                served = _ServedRpc(self._tracer, call, details)
        # The stock instrumentor decides here whether to add a span of its own.
        with suppress_instrumentation() if served and not served.is_raw else nullcontext():
            handler = await continuation(details)
        with watching:
            if served and handler:
                return served.around(handler)
            return handler
        return handler


class _ServedRpc:
    """One call. It only listens: every message is passed on unchanged."""

    def __init__(self, tracer: trace.Tracer, call: Call, details: Any) -> None:
        self._tracer = tracer
        self._call = call
        self._path = details.method
        headers = {key: value for key, value in details.invocation_metadata or () if isinstance(value, str)}
        self._caller = propagate.extract(headers, Context())
        self.is_raw = sessions.is_raw(self._caller)
        self._session = sessions.RequestSession()
        self._hop: ServedHop | None = None

    def around(self, handler: Any) -> Any:
        self._method = handler.unary_unary or handler.unary_stream
        self._serialize = handler.response_serializer
        if not (iscoroutinefunction(self._method) or isasyncgenfunction(self._method)):
            return handler
        if handler.response_streaming:
            return grpc.unary_stream_rpc_method_handler(
                self._run, handler.request_deserializer, self._written
            )
        return grpc.unary_unary_rpc_method_handler(self._run, handler.request_deserializer, self._serialize)

    async def _run(self, request: object, rpc: Any) -> Any:
        with ExitStack() as serving:
            self._begin(request, serving)
            try:
                reply = await self._answer(request, rpc)
            except BaseException as error:
                self._end(rpc, error)
                raise
            self._note(reply)
            self._end(rpc)
            return reply

    async def _answer(self, request: object, rpc: Any) -> Any:
        """gRPC would leave a generator suspended when the caller hangs up, so the writing is done here."""
        if iscoroutinefunction(self._method):
            return await self._method(request, rpc)
        async with aclosing(self._method(request, rpc)) as messages:
            async for message in messages:
                await rpc.write(message)
        return None

    @watching
    def _begin(self, request: object, serving: ExitStack) -> None:
        serving.enter_context(sessions.attached(self._caller))
        serving.enter_context(sessions.attached(sessions.begin_request(self._session)))
        if self.is_raw:
            return
        attributes = {keys.METHOD: self._call.method, **grpc_hop.describe(self._path)}
        span = self._tracer.start_span(self._call.method, kind=trace.SpanKind.SERVER, attributes=attributes)
        serving.enter_context(sessions.attached(trace.set_span_in_context(span)))
        self._hop = ServedHop(self._session)
        self._hop.attributes |= attributes
        self._hop.on_request(self._call._replace(params=grpc_hop.as_json(request)))

    def _written(self, message: object) -> object:
        self._note(message)
        # The span is stored before the last message leaves, so that the caller finds it.
        if self._hop and self._hop.is_over:
            self._end(None)
        if self._serialize:
            return self._serialize(message)
        return message

    @watching
    def _note(self, message: object) -> None:
        if message is not None and self._hop and self._hop.is_watched:
            self._hop.on_message(grpc_hop.as_json(message))

    @watching
    def _end(self, rpc: Any, error: BaseException | None = None) -> None:
        hop = self._hop
        if not hop or not hop.is_watched:
            return
        if rpc:
            code = _CODES.get(rpc.code(), "OK")
        else:
            code = "OK"
        # Writing to a caller who has left raises an error of gRPC's own, if no cancellation comes first.
        left_early = code == "OK" and isinstance(error, asyncio.CancelledError | grpc.aio.BaseError)
        if code != "OK":
            grpc_hop.note_failure(hop, code, rpc.details() or "", rpc.trailing_metadata())
        elif isinstance(error, Exception) and not left_early:
            hop.attributes[grpc_hop.STATUS_CODE] = "UNKNOWN"
            hop.fail(type(error).__name__, str(error))
        else:
            hop.attributes[grpc_hop.STATUS_CODE] = "CANCELLED" if left_early else "OK"
            if not left_early:
                hop.on_body_end()
        hop.finish(left_early=left_early)
        hop.span.end()
