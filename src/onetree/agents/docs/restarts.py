"""Times a child's MCP calls out, and restarts a server that has died or frozen, in either runtime."""

import asyncio
import concurrent.futures
import logging
from collections.abc import Awaitable, Callable
from typing import TypeVar

from onetree.errors import Problem
from onetree.settings import load_settings

log = logging.getLogger(__name__)

Result = TypeVar("Result")
Restart = asyncio.Future[Problem | None] | concurrent.futures.Future[Problem | None]
"""Its result says why the server did not start, or is None."""


class Gone(Exception):
    """The server can no longer be reached on this connection."""


class Restarts:
    """All calls that notice the same fault share one restart, which goes on if they are canceled."""

    def __init__(self, restart: Callable[[], Restart]) -> None:
        self._restart = restart
        self._seconds = load_settings().mcp_timeout
        self._latest: Restart | None = None

    async def call(self, tool: str, attempt: Callable[[], Awaitable[Result]]) -> Result:
        """A call whose server has gone is made once more. One that timed out is not."""
        for _ in range(2):
            start = await self._until_started()
            try:
                async with asyncio.timeout(self._seconds):
                    return await attempt()
            except Gone:
                self._replace(start, "The MCP server has stopped.")
            except TimeoutError:
                fault = (
                    f"The MCP server did not answer {tool} within {self._seconds:g} s (ONETREE_MCP_TIMEOUT)."
                )
                self._replace(start, fault)
                raise Problem(fault) from None
        raise Problem(f"The MCP server stopped twice while it was answering {tool}.")

    async def _until_started(self) -> Restart | None:
        if self._latest and self._latest.done() and self._latest.result():
            self._replace(self._latest, "The MCP server is still down.")
        start = self._latest
        if start:
            if not start.done():
                await asyncio.wait([asyncio.wrap_future(start)], timeout=self._seconds)
            if not start.done():
                raise Problem("The MCP server is still starting. Try again later.")
            problem = start.result()
            if problem:
                raise Problem(str(problem))
        return start

    def _replace(self, start: Restart | None, fault: str) -> None:
        if self._latest is start:
            log.warning("%s Starting it again, or connecting anew.", fault)
            self._latest = self._restart()
            self._latest.add_done_callback(_report)


def _report(restart: Restart) -> None:
    if restart.cancelled():
        return
    problem = restart.result()
    if problem:
        log.warning("%s The next call tries again.", problem)
    else:
        log.info("The MCP server is back.")
