"""aiohttp's instrumentor cannot tell an agent from any other host, so it sends no session."""

from collections.abc import Callable
from typing import Any

from onetree.tracing.host.headers import add_trace_headers
from onetree.tracing.host.patch import MoreHeaders, Patch

SESSIONS = Patch("the trace and the session in A2A calls through aiohttp", "aiohttp", "aiohttp.client_reqrep")


def add_headers(headers_for: MoreHeaders) -> None:
    """A `ClientRequest` is below the instrumentor, and each redirect gets a new one."""

    def send(stock: Callable[..., Any], request: Any, args: Any, kwargs: Any) -> Any:
        with SESSIONS:
            body = getattr(request.body, "_value", None)
            if not isinstance(body, bytes | bytearray):
                body = b""
            headers = headers_for(request.method, str(request.url), request.headers, body)
            add_trace_headers(request.headers, headers)
        return stock(*args, **kwargs)

    SESSIONS.wrap("ClientRequest.send", send)
