"""The parent's calls, in the JSON-RPC of 0.3. The HTTP client translates them for any other interface."""

import uuid
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

import httpx

from onetree.agents.delegation.connection import Refusal, read_events, respond


class Transport:
    def __init__(self, http: httpx.AsyncClient, url: str) -> None:
        self._http, self._url = http, url

    async def call(self, method: str, params: dict[str, Any]) -> AsyncGenerator[dict[str, Any]]:
        """The results, as plain JSON: the SDK's types would refuse a whole answer for one missing field."""
        body = {"jsonrpc": "2.0", "id": uuid.uuid4().hex, "method": method, "params": params}
        streams = method in ("message/stream", "tasks/resubscribe")
        headers = {"Accept": "text/event-stream" if streams else "application/json"}
        async with (
            respond(self._http, "POST", self._url, json=body, headers=headers) as response,
            aclosing(read_events(response)) as events,
        ):
            async for event in events:
                match event:
                    case {"result": dict(result)}:
                        yield result
                    case {"error": error} if error:
                        raise Refusal.of(event)
                    case _:
                        raise ValueError("It is neither a result nor an error of JSON-RPC.")

    async def perform(self, method: str, params: dict[str, Any]) -> None:
        """A call whose result is of no interest."""
        async for _ in self.call(method, params):
            pass
