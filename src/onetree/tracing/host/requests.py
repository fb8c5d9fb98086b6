"""requests' instrumentor cannot tell an agent from any other host, so it sends no session."""

from collections.abc import Callable
from typing import Any

from onetree.tracing.host.headers import add_trace_headers
from onetree.tracing.host.patch import MoreHeaders, Patch, first_argument

SESSIONS = Patch("the trace and the session in A2A calls through requests", "requests", "requests.adapters")


def add_headers(headers_for: MoreHeaders) -> None:
    """An adapter is below the instrumentor and below redirects."""

    def send(stock: Callable[..., Any], _: object, args: Any, kwargs: Any) -> Any:
        with SESSIONS:
            request = first_argument(args, kwargs, "request")
            headers = headers_for(request.method, request.url, request.headers, _body_of(request))
            if headers:
                request = request.copy()  # A redirect copies the headers of the original, to any host.
                add_trace_headers(request.headers, headers)
                args = (request, *args[1:])
                kwargs.pop("request", None)
        return stock(*args, **kwargs)

    SESSIONS.wrap("HTTPAdapter.send", send)


def _body_of(request: Any) -> bytes:
    """A file or a generator can be read only once, so it counts as empty."""
    if isinstance(request.body, str):
        return request.body.encode(errors="replace")
    if isinstance(request.body, bytes):
        return request.body
    return b""
