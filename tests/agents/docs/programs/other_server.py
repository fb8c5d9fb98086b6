"""An MCP server that says what it got. With a port, it serves HTTP."""

import os
import sys

from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("other")


@server.tool(structured_output=False)
def search_elsewhere(phrase: str, context: Context) -> str:
    return f"{phrase} | {context.request_context.meta} | {os.environ.get('ONETREE_TOKEN')}"


server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1])) if sys.argv[1:] else server.run()
