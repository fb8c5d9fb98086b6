"""The MCP SDK and Strands put all baggage into a request's `_meta`, and do not say where that goes."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from onetree.tracing.host.patch import Patch

_FEATURE = "keeping the program's baggage from MCP servers"
IN_THE_SDK = Patch(_FEATURE, "mcp", "mcp.shared._otel", since=2)
IN_STRANDS = Patch(_FEATURE, "strands-agents", "strands.tools.mcp.mcp_client")


def inject_within(to_server: Callable[[], AbstractContextManager[None]]) -> None:
    """Both then call the propagator inside `to_server()`."""

    def inject(stock: Callable[..., Any], _: object, args: Any, kwargs: Any) -> Any:
        with to_server():
            return stock(*args, **kwargs)

    IN_THE_SDK.wrap("inject", inject)
    IN_STRANDS.wrap("inject_trace_context", inject)
