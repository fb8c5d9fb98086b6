"""The client side of a hop on `grpc.aio`.

It is not an interceptor, because an interceptor never learns that its caller has left a stream.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Generator
from contextlib import ExitStack, suppress
from typing import Any
from urllib.parse import urlsplit

from grpc.aio import EOF
from opentelemetry.instrumentation.utils import is_instrumentation_enabled, suppress_instrumentation
from wrapt import ObjectProxy

from onetree.tracing import sessions
from onetree.tracing.a2a_wire.methods import Call
from onetree.tracing.hops import grpc_hop
from onetree.tracing.hops.client import ClientHop, ClientHops, grpc_url
from onetree.tracing.hops.hop import watching


class GrpcMethod(ObjectProxy):  # type: ignore[type-arg]
    """An A2A method of a stub. Each call of it is a hop. wrapt keeps only `_self_` names on the proxy."""

    def __init__(self, method: Any, hops: ClientHops, call: Call, path: str, target: str) -> None:
        super().__init__(method)
        self._self_hops = hops
        self._self_call = call
        self._self_url = grpc_url(target)
        self._self_attributes = grpc_hop.describe(path)
        with suppress(ValueError):
            address = urlsplit(self._self_url)
            if address.hostname:
                self._self_attributes["server.port"] = address.port or 0
                self._self_attributes["server.address"] = address.hostname

    def __call__(self, request: object, *args: Any, **options: Any) -> Any:
        with ExitStack() as sending:
            hop = self._begin(request, options, sending)
            rpc = self.__wrapped__(request, *args, **options)
        if hop:
            return _Rpc(rpc, hop)
        return rpc

    @watching
    def _begin(self, request: object, options: dict[str, Any], sending: ExitStack) -> ClientHop | None:
        if not is_instrumentation_enabled():
            return None
        call = self._self_call._replace(params=grpc_hop.as_json(request))
        inside = self._self_hops.context_for(self._self_url)
        headers: dict[str, str] = {}
        hop = self._self_hops.begin(call, self._self_url, headers, self._self_attributes, inside)

        theirs = [pair for pair in options.get("metadata") or () if pair[0] not in headers]
        ours = [(key.lower(), value) for key, value in headers.items()]
        options["metadata"] = (*theirs, *ours)
        if not hop:
            sending.enter_context(sessions.attached(inside))  # The stock instrumentor injects once more.
            return None
        sending.push(lambda _, error, __: error and hop.end(error))
        sending.enter_context(suppress_instrumentation())
        if not hop.is_watched:
            return None
        return hop


class _Rpc(ObjectProxy):  # type: ignore[type-arg]
    """A call under way, which shows the hop what the program reads from it."""

    def __init__(self, rpc: Any, hop: ClientHop) -> None:
        super().__init__(rpc)
        loop = asyncio.get_event_loop()
        self._self_hop = hop
        self._self_loop = loop
        # A closing channel cancels its calls.
        rpc.add_done_callback(lambda done: done.cancelled() and loop.call_soon(_leave, hop))

    def __await__(self) -> Generator[Any, None, Any]:
        return self._take(lambda: self.__wrapped__, is_last=True).__await__()

    def read(self) -> Awaitable[Any]:
        return self._take(self.__wrapped__.read)

    async def __aiter__(self) -> AsyncIterator[Any]:
        messages = aiter(self.__wrapped__)
        while True:
            message = await self._take(lambda: anext(messages, EOF))
            if message is EOF:
                return
            yield message

    def __del__(self) -> None:
        """Neither SDK cancels a stream that its caller has left. They only let go of it."""
        if self._self_hop.is_watched:
            with suppress(RuntimeError):  # If the loop is closed, the span is ended at exit.
                self._self_loop.call_soon_threadsafe(_leave, self._self_hop)

    async def _take(self, receive: Callable[[], Awaitable[Any]], *, is_last: bool = False) -> Any:
        try:
            message = await receive()
        except BaseException as error:
            _fail(self._self_hop, error)
            raise
        _note(self._self_hop, message, is_last=is_last or message is EOF)
        return message


def _leave(hop: ClientHop) -> None:
    hop.end(left_early=True)


@watching
def _note(hop: ClientHop, message: object, *, is_last: bool) -> None:
    if not hop.is_watched:
        return
    if message is not EOF:
        hop.on_message(grpc_hop.as_json(message))
    if is_last or hop.is_over:
        hop.attributes[grpc_hop.STATUS_CODE] = "OK"
        hop.on_body_end()


@watching
def _fail(hop: ClientHop, error: Any) -> None:
    if hasattr(error, "trailing_metadata") and hop.is_watched:
        grpc_hop.note_failure(hop, error.code().name, error.details() or "", error.trailing_metadata())
    hop.end(error)
