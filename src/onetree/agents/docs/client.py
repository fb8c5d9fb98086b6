"""Starts and stops a child's MCP server: the built-in one, or any other by URL or command."""

import os
import shlex
import sys
from functools import partial

from mcp import StdioServerParameters, stdio_client
from strands.tools.mcp import MCPAgentTool, MCPClient
from strands.types.exceptions import MCPClientInitializationError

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
        self.target = given if given and is_url else self._command(library, given)

    def did_not_start(self, error: BaseException) -> Problem:
        cause = error.__cause__ or error
        while isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
        reason = str(cause) or type(error).__name__
        return Problem(f"The MCP server did not start ({reason}). Check {self._setting}.")

    def _command(self, library: str, given: str | None) -> StdioServerParameters:
        if given is None:
            arguments = ["-P", "-m", "onetree.agents.docs.server", library]
            return StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ))
        try:
            program, *arguments = shlex.split(given)
        except ValueError as error:
            raise UsageProblem(f"{self._setting} is neither a URL nor a command: {error}.") from None
        # An outside command gets none of our keys.
        return StdioServerParameters(command=program, args=arguments)


class DocsClient(DocsServer):
    """The server's tools, for a Strands agent."""

    def __init__(self, library: str) -> None:
        super().__init__(library)
        if isinstance(self.target, str):
            self._client = MCPClient(url=self.target, auto_reconnect=True)
        else:
            start = partial(stdio_client, self.target)
            self._client = MCPClient(start, startup_timeout=STARTUP_SECONDS, auto_reconnect=True)

    def open(self) -> list[MCPAgentTool]:
        """Start the server and return its tools."""
        try:
            self._client.start()
            tools = list(page := self._client.list_tools_sync())
            while page.pagination_token:
                tools += (page := self._client.list_tools_sync(page.pagination_token))
        except MCPClientInitializationError as error:
            raise self.did_not_start(error) from error
        return tools

    def close(self) -> None:
        self._client.stop(None, None, None)
