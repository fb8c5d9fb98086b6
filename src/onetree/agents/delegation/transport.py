"""The parent's calls. They are worded in the JSON-RPC of 0.3, and translated for any other interface."""

import asyncio
from collections.abc import AsyncGenerator

import httpx

from onetree.agents.delegation.connection import respond
from onetree.agents.translation import client
from onetree.tracing import keys
from onetree.tracing.a2a_wire.cards import Interface
from onetree.tracing.a2a_wire.methods import METHODS, Call
from onetree.tracing.a2a_wire.responses import ResponseReader
from onetree.tracing.a2a_wire.shapes import Json, read_result


class Transport:
    def __init__(self, http: httpx.AsyncClient, interface: Interface) -> None:
        self._http = http
        self._interface = interface

    async def call(
        self, method: str, params: Json, deadline: asyncio.Timeout | None = None
    ) -> AsyncGenerator[Json]:
        """The results, as plain JSON: the SDK's types would refuse a whole answer for one missing field."""
        binding = self._interface.binding
        call = Call(METHODS[method][0], self._interface.version, binding)
        request = client.request_for(self._interface, method, params)
        request["extensions"] = {keys.DEADLINE_EXTENSION: deadline}
        async with respond(self._http, binding=binding, **request) as response:
            content_type = response.headers.get("content-type", "")
            reader = ResponseReader(binding, response.status_code, content_type)
            async for piece in response.aiter_bytes():
                for result in reader.feed(piece):
                    yield read_result(result, is_protobuf_0_3=call.is_protobuf_0_3)
            for result in reader.close():
                yield read_result(result, is_protobuf_0_3=call.is_protobuf_0_3)

    async def perform(self, method: str, params: Json) -> None:
        """A call whose result is of no interest."""
        async for _ in self.call(method, params):
            pass
