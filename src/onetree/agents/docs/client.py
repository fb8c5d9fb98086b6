"""Starts and stops a child's MCP server: the built-in one, or any other by URL or command."""

import asyncio
import os
import shlex
import sys
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

from mcp import StdioServerParameters, stdio_client
from strands.tools.mcp import MCPAgentTool, MCPClient
from strands.tools.mcp.mcp_types import MCPToolResult
from strands.types.exceptions import MCPClientInitializationError

from onetree.agents.docs.environment import for_outside_command
from onetree.agents.docs.restarts import Gone, Restart, Restarts
from onetree.agents.surrogates import mended
from onetree.errors import Problem, UsageProblem
from onetree.settings import load_settings

EXPERT_PROMPT = """You are the expert on {topic}.
Search the documentation before you answer, with English keywords, and answer only from what you find.
Name your sources. If you find nothing, say so. Be brief, and answer in the language of the question.
If you cannot tell what is being asked, call ask_user."""

STARTUP_SECONDS = 120
"""Enough to build an index, or for `uvx` to download a server."""


class DocsServer:
    """Which server a child uses, whatever client connects to it."""

    def __init__(self, library: str) -> None:
        self._setting = f"ONETREE_{library.upper()}_MCP"
        given: str | None = getattr(load_settings(), f"{library}_mcp")
        self.is_built_in = given is None
        is_url = given and given.lower().startswith(("http://", "https://"))
        self.target: str | StdioServerParameters
        if given and is_url:
            self.target = given
        else:
            self.target = self._command(library, given)

    def did_not_start(self, error: BaseException) -> Problem:
        cause = error.__cause__ or error
        while isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
        reason = str(cause) or type(cause).__name__
        return Problem(f"The MCP server did not start ({reason}). Check {self._setting}.")

    def _command(self, library: str, given: str | None) -> StdioServerParameters:
        if given is None:
            arguments = ["-P", "-m", "onetree.agents.docs.server", library]
            return StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ))
        try:
            program, *arguments = shlex.split(given)
        except ValueError as error:
            raise UsageProblem(f"{self._setting} is neither a URL nor a command: {error}.") from None
        return StdioServerParameters(command=program, args=arguments, env=for_outside_command())


class DocsClient(DocsServer):
    """The server's tools, for a Strands agent."""

    def __init__(self, library: str) -> None:
        super().__init__(library)
        self._client = _RestartingClient(self)

    def open(self) -> list[MCPAgentTool]:
        """Start the server and return its tools."""
        try:
            self._client.start()
            page = self._client.list_tools_sync()
            tools = list(page)
            while page.pagination_token:
                page = self._client.list_tools_sync(page.pagination_token)
                tools += page
        except MCPClientInitializationError as error:
            raise self.did_not_start(error) from error
        return tools

    def close(self) -> None:
        self._client.close()


class _RestartingClient(MCPClient):
    """Strands' own `auto_reconnect` does not restart a command, and its calls have no time limit."""

    def __init__(self, server: DocsServer) -> None:
        self._server = server
        self._restarts = Restarts(self._restart)
        self._is_closed = False
        self._is_starting = False
        if isinstance(server.target, str):
            super().__init__(url=server.target)
        else:
            super().__init__(partial(self._run_command, server.target), startup_timeout=STARTUP_SECONDS + 10)

    def start(self) -> MCPClient:
        self._is_starting = True
        try:
            return super().start()
        finally:
            self._is_starting = False

    def close(self) -> None:
        self._is_closed = True
        # Stopping would wait for the start. A server ends anyway when our exit closes its input.
        if not self._is_starting:
            self._disconnect()

    async def call_tool_async(self, tool_use_id: str, name: str, *args: Any, **options: Any) -> MCPToolResult:
        # Half an emoji in the model's arguments cannot be encoded, and that would end the connection.
        call = partial(super().call_tool_async, tool_use_id, name, *mended(list(args)), **mended(options))
        try:
            return await self._restarts.call(name, partial(self._attempt, call))
        except Problem as problem:
            return MCPToolResult(status="error", toolUseId=tool_use_id, content=[{"text": str(problem)}])

    async def _attempt(self, call: Callable[[], Awaitable[MCPToolResult]]) -> MCPToolResult:
        try:
            result = await call()
            # Strands turns a lost connection into an error like any other, so ask if the server is there.
            if result["status"] == "error" and not result.keys() & {"isError", "cancelled"}:
                await asyncio.to_thread(self.list_tools_sync)
        except Exception as error:
            raise Gone from error
        return result

    def _restart(self) -> Restart:
        """A new thread has no context, so the connection does not join the trace of the call that failed."""
        restart = Future[Problem | None]()
        threading.Thread(target=lambda: restart.set_result(self._start_anew()), daemon=True).start()
        return restart

    def _start_anew(self) -> Problem | None:
        self._disconnect()
        if self._is_closed:
            return Problem("The MCP client is closed.")
        try:
            self.start()
        except Exception as error:
            return self._server.did_not_start(error)
        return None

    def _disconnect(self) -> None:
        with suppress(RuntimeError):  # Stopping raises the error that ended the connection.
            self.stop(None, None, None)

    @asynccontextmanager
    async def _run_command(self, command: StdioServerParameters) -> AsyncIterator[Any]:
        """When Strands gives up on a start, it still waits for the handshake. So the limit is kept here."""

        def give_up() -> None:
            if self._is_starting:
                limit.reschedule(0)

        async with asyncio.timeout(None) as limit, stdio_client(command) as streams:
            asyncio.get_running_loop().call_later(STARTUP_SECONDS, give_up)
            yield streams
