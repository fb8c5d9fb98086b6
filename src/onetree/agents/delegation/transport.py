"""The parent's calls. They are worded in the JSON-RPC of 0.3, and translated for any other interface."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

import httpx

from onetree.agents.delegation.connection import Refusal, read_events, respond
from onetree.agents.translation import client, errors
from onetree.agents.translation.interfaces import HTTP_JSON, Interface


class Transport:
    def __init__(self, http: httpx.AsyncClient, interface: Interface) -> None:
        self._http, self._interface = http, interface

    async def call(self, method: str, params: dict[str, Any]) -> AsyncGenerator[dict[str, Any]]:
        """The results, as plain JSON: the SDK's types would refuse a whole answer for one missing field."""
        request = client.request_for(self._interface, method, params)
        try:
            async with respond(self._http, **request) as response, aclosing(read_events(response)) as events:
                async for event in events:
                    match reply := client.reply_in(self._interface, event):
                        case {"result": dict(result)}:
                            yield result
                        case {"error": error} if error:
                            raise Refusal.of(reply)
                        case _:
                            raise ValueError("It is neither a result nor an error of JSON-RPC.")
        except Refusal as refusal:
            # Over HTTP+JSON, the agent's own errors have an HTTP status, like those of a proxy.
            if self._interface.binding == HTTP_JSON and (
                own := errors.from_http(refusal.status, refusal.body)
            ):
                raise Refusal.of(own) from None
            raise

    async def perform(self, method: str, params: dict[str, Any]) -> None:
        """A call whose result is of no interest."""
        async for _ in self.call(method, params):
            pass
