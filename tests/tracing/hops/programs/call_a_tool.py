"""Calls a tool of the MCP server at SERVER."""

import asyncio
import os

import mcp

import onetree

onetree.setup("caller")


async def main():
    async with mcp.Client(os.environ["SERVER"]) as client:
        with onetree.session("chat-1"):
            await client.call_tool("search", {})


asyncio.run(main())
