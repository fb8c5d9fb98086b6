"""Calls a tool of the MCP server at SERVER, through the MCP SDK and then through Strands."""

import asyncio
import os

import mcp
from opentelemetry import baggage, context
from strands.tools.mcp import MCPClient

import onetree

onetree.setup("caller")
context.attach(baggage.set_baggage("flow_inputs", "private"))


async def main():
    async with mcp.Client(os.environ["SERVER"]) as client:
        with onetree.session("chat-1"):
            await client.call_tool("search", {})


asyncio.run(main())
with MCPClient(url=os.environ["SERVER"]) as tools:
    tools.call_tool_sync("use-1", "search", {})
