"""A child's MCP server, as LangChain tools."""

import asyncio
import warnings
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from contextvars import Context
from functools import partial
from typing import Any

import fastmcp
from fastmcp.client.transports import StdioTransport, StreamableHttpTransport
from langchain_core.tools import BaseTool, StructuredTool

from onetree.agents.docs.client import STARTUP_SECONDS, DocsServer
from onetree.agents.docs.restarts import Gone, Restart, Restarts
from onetree.agents.surrogates import mended
from onetree.errors import Problem

with warnings.catch_warnings(action="ignore"):  # The module warns that it is in beta.
    from langchain.mcp import as_langchain_tool


class DocsTools(DocsServer):
    @asynccontextmanager
    async def opened(self) -> AsyncIterator[list[BaseTool]]:
        """Start the server and yield its tools."""
        fastmcp.settings.telemetry_mode = "off"  # The MCP SDK under it traces the same call.
        to = self.target
        transport: StreamableHttpTransport | StdioTransport
        if isinstance(to, str):
            transport = StreamableHttpTransport(to)
        else:
            transport = StdioTransport(to.command, to.args, to.env)
        self._client = fastmcp.Client(transport)
        self._restarts = Restarts(self._restart)
        self._restarting: asyncio.Task[Problem | None] | None = None
        try:
            yield await self._list()
        finally:
            if self._restarting:
                self._restarting.cancel()
                await asyncio.wait([self._restarting])
            await self._disconnect()

    async def _list(self) -> list[BaseTool]:
        try:
            async with asyncio.timeout(STARTUP_SECONDS):
                await self._connect()
                tools = [
                    await as_langchain_tool(each, self._client) for each in await self._client.list_tools()
                ]
        except Exception as error:
            raise self.did_not_start(error) from error
        for tool in tools:
            assert isinstance(tool, StructuredTool) and tool.coroutine
            tool.coroutine = self._restarted(tool.name, tool.coroutine)
            tool.handle_tool_error = False  # If the tool handled an error itself, its span would look fine.
        return tools

    def _restarted(self, name: str, call: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
        async def restarted(**arguments: Any) -> Any:
            # Half an emoji in the model's arguments cannot be encoded, and that would end the connection.
            mended_call = partial(call, **mended(arguments))
            return await self._restarts.call(name, partial(self._attempt, mended_call))

        return restarted

    async def _attempt(self, call: Callable[[], Awaitable[Any]]) -> Any:
        try:
            return await call()
        except Exception:
            # LangChain turns a lost connection into an error like any other, so ask if the server is there.
            try:
                await self._client.list_tools(cache_mode="bypass")
            except Exception as error:
                raise Gone from error
            raise

    def _restart(self) -> Restart:
        """With a context of its own, the connection does not join the trace of the call that failed."""
        self._restarting = asyncio.create_task(self._start_anew(), context=Context())
        return self._restarting

    async def _start_anew(self) -> Problem | None:
        await self._disconnect()
        try:
            async with asyncio.timeout(STARTUP_SECONDS):
                await self._connect()
        except Exception as error:
            return self.did_not_start(error)
        return None

    async def _connect(self) -> None:
        """The session stays open. Otherwise FastMCP would restart a command by itself, without a word."""
        await self._client.__aenter__()  # type: ignore[no-untyped-call]

    async def _disconnect(self) -> None:
        with suppress(Exception):  # Closing raises the error of a failed start once more.
            await self._client.close()  # type: ignore[no-untyped-call]
