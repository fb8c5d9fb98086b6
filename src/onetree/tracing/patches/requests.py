"""requests' instrumentor cannot tell an agent from any other host, so it sends no session."""

from collections.abc import Callable
from typing import Any

from onetree.tracing.hops.client import ClientHops
from onetree.tracing.patches.guard import Patch

SESSIONS = Patch("the trace and the session in A2A calls through requests", "requests", "requests.adapters")


def wrap_requests(hops: ClientHops) -> None:
    """An adapter is below the instrumentor and below redirects."""

    def send(stock: Callable[..., Any], _: object, args: Any, kwargs: Any) -> Any:
        with SESSIONS.guard():
            request = args[0] if args else kwargs["request"]
            body = request.body.encode(errors="replace") if isinstance(request.body, str) else request.body
            body = body if isinstance(body, bytes) else b""
            if headers := hops.headers_for(request.method, request.url, request.headers, body):
                request = request.copy()  # A redirect copies the headers of the original, to any host.
                request.headers.update(headers)
                args, kwargs = (
                    ((request, *args[1:]), kwargs) if args else (args, kwargs | {"request": request})
                )
        return stock(*args, **kwargs)

    SESSIONS.wrap("HTTPAdapter.send", send)
