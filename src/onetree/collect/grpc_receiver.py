"""OTLP over gRPC."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import grpc

from onetree.collect import wire
from onetree.collect.receiver import MAX_BODY, READ_SECONDS, Receiver, too_slow
from onetree.collect.wire import Refusal

_SERVICES = "opentelemetry.proto.collector"
_CODES = {
    400: grpc.StatusCode.INVALID_ARGUMENT,
    401: grpc.StatusCode.UNAUTHENTICATED,
    413: grpc.StatusCode.RESOURCE_EXHAUSTED,
    503: grpc.StatusCode.UNAVAILABLE,
}
_OPTIONS = (
    ("grpc.max_receive_message_length", MAX_BODY),
    # Otherwise two collectors would share the port in silence, and each get half of a trace.
    ("grpc.so_reuseport", 0),
)
_READ_AT_ONCE = 4
"""A message's size is known only once all of it is in memory."""


class GrpcReceiver:
    def __init__(self, receiver: Receiver) -> None:
        self._receiver = receiver
        self._reading = asyncio.Semaphore(_READ_AT_ONCE)
        self._server = grpc.aio.server(options=_OPTIONS)
        self._add("trace.v1.TraceService", self._take_spans)
        self._add("metrics.v1.MetricsService", _throw_away)
        self._add("logs.v1.LogsService", _throw_away)

    async def start(self, address: str) -> int:
        """Returns the port. It raises RuntimeError if the address cannot be bound."""
        port: int = self._server.add_insecure_port(address)
        await self._server.start()
        return port

    async def stop(self, grace: float) -> None:
        await self._server.stop(grace)

    def _add(self, service: str, take: Callable[[bytes], Awaitable[bytes]]) -> None:
        async def export(_: object, context: Any) -> bytes:
            try:
                return await self._answer(context, take)
            except Refusal as refusal:
                code = _CODES[refusal.status]
                self._receiver.tell(refusal.status, f"A request got gRPC's {code.name}. {refusal}")
                await context.abort(code, str(refusal))
                raise

        # A unary call is a stream of one message. Taken as a stream, it is read only after the token's check.
        methods = {"Export": grpc.stream_unary_rpc_method_handler(export)}
        handler = grpc.method_handlers_generic_handler(f"{_SERVICES}.{service}", methods)
        self._server.add_generic_rpc_handlers([handler])

    async def _answer(self, context: Any, take: Callable[[bytes], Awaitable[bytes]]) -> bytes:
        metadata = dict(context.invocation_metadata())
        self._receiver.check_token(metadata.get("authorization", ""))
        try:
            async with asyncio.timeout(READ_SECONDS), self._reading:
                data = await context.read()
        except TimeoutError:
            raise too_slow() from None
        if data is grpc.aio.EOF:
            raise Refusal(413, f"The request has no message, or one of over {MAX_BODY >> 20} MB.")
        with self._receiver.buffer() as count:
            count(len(data))
            return await take(data)

    async def _take_spans(self, data: bytes) -> bytes:
        answer = await self._receiver.take(partial(wire.from_protobuf, data))
        return answer.SerializeToString()


async def _throw_away(data: bytes) -> bytes:
    """Metrics and logs are not kept. An empty answer means success for every signal."""
    return b""
