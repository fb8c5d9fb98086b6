"""The client side of a hop on `grpc.aio`.

It is not an interceptor, because an interceptor never learns that its caller has left a stream.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Generator
from contextlib import ExitStack, suppress
from typing import Any
from urllib.parse import urlsplit

from opentelemetry.instrumentation.utils import is_instrumentation_enabled, suppress_instrumentation
from wrapt import ObjectProxy

from onetree.tracing import sessions
from onetree.tracing.hops import grpc_hop
from onetree.tracing.hops.bindings import Call
from onetree.tracing.hops.client import Called, ClientHops, grpc_url
from onetree.tracing.hops.hop import watching


class GrpcMethod(ObjectProxy):  # type: ignore[type-arg]
    """An A2A method of a stub. Each call of it is a hop."""

    def __init__(
        self, method: Any, hops: ClientHops, call: Call, path: str, target: str, eof: object
    ) -> None:
        super().__init__(method)
        self._self_hops, self._self_call, self._self_eof = hops, call, eof
        self._self_url = grpc_url(target)
        self._self_attributes = grpc_hop.describe(path)
        with suppress(ValueError):
            if (address := urlsplit(self._self_url)).hostname:
                self._self_attributes |= {
                    "server.address": address.hostname,
                    "server.port": address.port or 0,
                }

    def __call__(self, request: object, *args: Any, **options: Any) -> Any:
        with ExitStack() as sending:
            called = self._begin(request, options, sending)
            rpc = self.__wrapped__(request, *args, **options)
        return _Rpc(rpc, called, self._self_eof) if called else rpc

    @watching
    def _begin(self, request: object, options: dict[str, Any], sending: ExitStack) -> Called | None:
        if not is_instrumentation_enabled():
            return None
        hops, url, headers = self._self_hops, self._self_url, dict[str, str]()
        call, inside = self._self_call._replace(params=grpc_hop.as_json(request)), hops.context_for(url)
        called = hops.begin(call, url, headers, self._self_attributes, inside)
        theirs = (pair for pair in options.get("metadata") or () if pair[0] not in headers)
        options["metadata"] = (*theirs, *((key.lower(), value) for key, value in headers.items()))
        if not called:
            sending.enter_context(sessions.attached(inside))  # The stock instrumentor injects once more.
            return None
        sending.push(lambda _, error, __: error and called.end(error))
        sending.enter_context(suppress_instrumentation())
        return called if called.is_watched else None


class _Rpc(ObjectProxy):  # type: ignore[type-arg]
    """A call under way, which shows the hop what the program reads from it."""

    def __init__(self, rpc: Any, called: Called, eof: object) -> None:
        super().__init__(rpc)
        loop = asyncio.get_event_loop()
        self._self_called, self._self_eof, self._self_loop = called, eof, loop
        # A closing channel cancels its calls.
        rpc.add_done_callback(lambda done: done.cancelled() and loop.call_soon(_leave, called))

    def __await__(self) -> Generator[Any, None, Any]:
        return self._take(lambda: self.__wrapped__, is_last=True).__await__()

    def read(self) -> Awaitable[Any]:
        return self._take(self.__wrapped__.read)

    async def __aiter__(self) -> AsyncIterator[Any]:
        messages, eof = aiter(self.__wrapped__), self._self_eof
        while (message := await self._take(lambda: anext(messages, eof))) is not eof:
            yield message

    def __del__(self) -> None:
        """Neither SDK cancels a stream that its caller has left. They only let go of it."""
        if self._self_called.is_watched:
            with suppress(RuntimeError):  # If the loop is closed, the span is ended at exit.
                self._self_loop.call_soon_threadsafe(_leave, self._self_called)

    async def _take(self, receive: Callable[[], Awaitable[Any]], *, is_last: bool = False) -> Any:
        called, hop = self._self_called, self._self_called.hop
        try:
            message = await receive()
        except BaseException as error:
            _fail(called, error)
            raise
        is_last = is_last or message is self._self_eof
        with watching:
            if called.is_watched:
                hop.take(grpc_hop.as_json(message))
                if is_last:
                    hop.closed()
                if is_last or hop.over:
                    hop.span.set_attribute(grpc_hop.STATUS_CODE, "OK")
                    called.end()
        return message


def _leave(called: Called) -> None:
    called.end(left_early=True)


@watching
def _fail(called: Called, error: Any) -> None:
    if hasattr(error, "trailing_metadata") and called.is_watched:
        grpc_hop.note_failure(called.hop, error.code().name, error.details() or "", error.trailing_metadata())
    called.end(error)
