"""An MCP server that says which `_meta` it got. With a port, it serves HTTP."""

import sys

from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("other")


@server.tool()
def search_docs(query: str, context: Context) -> str:
    if "broken" in query:
        raise ValueError("No index.")
    return f"The other server got {context.request_context.meta}"


server.run("streamable-http", port=int(sys.argv[1])) if sys.argv[1:] else server.run()
