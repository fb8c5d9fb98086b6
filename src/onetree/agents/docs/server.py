"""The MCP server, on standard input and output: `python -m onetree.agents.docs.server strands`."""

import gc
import logging
import re
import sys

from mcp.server.mcpserver import MCPServer

import onetree
from onetree.agents import app_files
from onetree.agents.docs.index import Index
from onetree.agents.docs.passages import NOTHING, SOURCE, Passage
from onetree.settings import read_settings

_MAX_SHOWN = 1600


def serve(library: str) -> None:
    logging.disable()  # The child that started this server reports the same trouble with exports.
    onetree.setup(f"{library}-docs", role="child", rules=app_files.rules(), allow_raw=True, store=True)
    index = Index(library, read_settings().home)
    server = MCPServer(f"{library}-docs")

    @server.tool(structured_output=False)
    async def search_docs(query: str, skip: int = 0) -> str:
        """Search the documentation. Give a few English keywords. Returns passages, each with its source.

        To read on, `skip` the passages that you have seen.
        """
        found = index.search(query, max(skip, 0) + 3)[max(skip, 0) :]
        return "\n\n".join(map(_show, found)) or NOTHING

    server.run()


def _show(passage: Passage) -> str:
    text = passage.text
    if len(text) > _MAX_SHOWN:
        text = text[:_MAX_SHOWN].rpartition("\n")[0] + "\n…"
    # In a docstring, indentation carries meaning that Markdown would lose or take for code.
    lines = []
    fence = None
    for line in text.splitlines():
        indent = len(line) - len(line.lstrip())
        if line.lstrip().startswith("```"):
            if fence is None:
                fence = indent
            else:
                fence = None
            lines.append(line.strip())
        elif fence is not None:
            lines.append(line[min(fence, indent) :])
        else:
            is_argument = indent == 4 and re.match(r"\s*\*{0,2}\w+( \(.*\))?: ", line)
            lines.append(f"- {line.strip()}" if is_argument else line)
    if fence is not None:
        lines.append("```")
    return "\n".join([f"{SOURCE}`{passage.source}` ({passage.package})", "", *lines])


if __name__ == "__main__":
    gc.freeze()  # Otherwise the exit would search every imported module for garbage.
    serve(sys.argv[1])
