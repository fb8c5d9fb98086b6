"""Counts the messages that an agent has taken on, so that those past its limit can be refused as busy.

The refusal is made before a2a-sdk sees the request, because only there can it still be an HTTP status with
`Retry-After`. Calls of 1.0 are counted too, once they are translated.
"""

import asyncio
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

from starlette.responses import JSONResponse, Response

log = logging.getLogger(__name__)

_BUSY = -32000
"""A2A has no code for being busy. JSON-RPC leaves this one to the server."""
_RETRY_SECONDS = 5
_WARN_EVERY = 60


class Slots:
    """A message takes up a slot from its arrival until its task stops, even if its caller has left."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._holders: set[object] = set()
        self._warned_at = float("-inf")

    @property
    def are_full(self) -> bool:
        return len(self._holders) >= self._limit

    @contextmanager
    def held_by(self, request: object) -> Iterator[None]:
        self._holders.add(request)
        try:
            yield
        finally:
            self._holders.discard(request)

    def hand_over(self, request: object, run: asyncio.Task[None]) -> None:
        """Give a request's slot to the run that it has started."""
        self._holders.discard(request)
        self._holders.add(run)
        run.add_done_callback(self._holders.discard)

    def refusal(self, call_id: object) -> Response:
        if time.monotonic() > self._warned_at + _WARN_EVERY:
            self._warned_at = time.monotonic()
            log.warning(
                "Messages are refused as busy, because %d tasks are working or queued. "
                "Add a replica, or raise ONETREE_MAX_WORKING or ONETREE_MAX_QUEUED.",
                self._limit,
            )
        error = {"code": _BUSY, "message": f"The agent is busy. Try again in {_RETRY_SECONDS} s."}
        reply = {"jsonrpc": "2.0", "id": call_id, "error": error}
        return JSONResponse(reply, 503, {"Retry-After": str(_RETRY_SECONDS)})
