"""The body of a served request. It is parsed once, for all the layers in front of a2a-sdk."""

import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Self

from pydantic_core import from_json
from starlette.types import Message, Receive, Scope, Send


@dataclass(frozen=True)
class RequestBody:
    data: bytes
    document: Any = None
    fault: str | None = None
    """Why it is not JSON, if it is not."""

    @classmethod
    def parse(cls, data: bytes) -> Self:
        try:
            # This parser also refuses nesting deeper than 200 levels.
            return cls(data, from_json(data, allow_inf_nan=False))
        except ValueError as error:
            return cls(data, fault=f"Invalid JSON: {error}")

    @classmethod
    def of(cls, document: Any) -> Self:
        return cls(json.dumps(document).encode(), document)

    def replayed(self, receive: Receive) -> Receive:
        """A `receive` that first gives this body, which has been read from it."""
        unread: list[Message] = [{"type": "http.request", "body": self.data}]

        async def replay() -> Message:
            if unread:
                return unread.pop()
            return await receive()

        return replay


AppWithBody = Callable[[RequestBody, Scope, Receive, Send], Awaitable[None]]
"""An ASGI app for a request whose body has been read."""
