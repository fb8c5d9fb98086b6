"""An MCP server that dies or fails when it is told to. With a port, it serves HTTP."""

import os
import pathlib
import sys

if pathlib.Path("broken").exists():
    sys.exit()
from mcp.server.mcpserver import MCPServer  # Only now, so that a broken start is quick.

server = MCPServer("other", log_level="INFO" if sys.argv[1:] else "CRITICAL")


@server.tool(structured_output=False)
def search_docs(query: str) -> str:
    if "fatal" in query:
        os._exit(1)
    if "wrong" in query:
        raise ValueError("No index.")
    return f"pid {os.getpid()}"


server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1])) if sys.argv[1:] else server.run()
