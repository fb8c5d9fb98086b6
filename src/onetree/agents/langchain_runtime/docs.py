"""A child's MCP server, as LangChain tools."""

import asyncio
import warnings
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import fastmcp
from fastmcp.client.transports import StdioTransport, StreamableHttpTransport
from langchain_core.tools import BaseTool

from onetree.agents.docs.client import STARTUP_SECONDS, DocsServer

with warnings.catch_warnings(action="ignore"):  # The module warns that it is in beta.
    from langchain.mcp import as_langchain_tool


class DocsTools(DocsServer):
    @asynccontextmanager
    async def opened(self) -> AsyncIterator[list[BaseTool]]:
        """Start the server and yield its tools. A call that finds it gone connects anew."""
        fastmcp.settings.telemetry_mode = "off"  # The MCP SDK under it traces the same call.
        to = self.target
        transport = (
            StreamableHttpTransport(to)
            if isinstance(to, str)
            else StdioTransport(to.command, to.args, to.env)
        )
        client = fastmcp.Client(transport)
        try:
            yield await self._list(client)
        finally:
            with suppress(Exception):  # Closing raises the error of a failed start once more.
                await client.close()  # type: ignore[no-untyped-call]

    async def _list(self, client: fastmcp.Client[StdioTransport | StreamableHttpTransport]) -> list[BaseTool]:
        try:
            async with asyncio.timeout(STARTUP_SECONDS), client:
                tools = [await as_langchain_tool(tool, client) for tool in await client.list_tools()]
        except Exception as error:
            raise self.did_not_start(error) from error
        for tool in tools:
            tool.handle_tool_error = False  # If the tool handled an error itself, its span would look fine.
        return tools
