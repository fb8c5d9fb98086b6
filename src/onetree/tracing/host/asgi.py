"""Starts every request from a clean context, whichever ASGI server runs the app.

asyncio remembers the context in which a socket was last told to go on reading. After a large body that is the
context of the request which read it, and the server starts the connection's next request in a copy of it. The
instrumentation then finds an open span, ignores `traceparent`, and adds one user's work to another's trace.

A middleware would come too late, because FastAPI starts its own span before any middleware runs.
"""

from collections.abc import MutableMapping
from contextvars import ContextVar
from functools import wraps
from typing import Any

from opentelemetry import context, trace

from onetree.tracing.host.patch import Patch

CLEAN_REQUESTS = Patch("a clean context for every request", "starlette", "starlette.applications")

_MARK = "onetree.clean"
"""Marks the apps that asked for this, the `__call__` that does it, and the scope of a request that had it."""
_in_request = ContextVar("onetree-in-request", default=False)


def start_requests_clean(app: object) -> None:
    """Python looks for `__call__` on the class, so it is wrapped there. Other apps are left as they are."""
    with CLEAN_REQUESTS:
        vars(app)[_MARK] = True
        stock = type(app).__call__
        if not getattr(stock, _MARK, False):
            type(app).__call__ = _cleaning(stock)  # type: ignore[method-assign]


def _cleaning(stock: Any) -> Any:
    @wraps(stock)
    async def call(self: object, scope: MutableMapping[str, Any], *args: Any, **kwargs: Any) -> Any:
        if _MARK in scope or _MARK not in vars(self) or scope["type"] == "lifespan":
            return await stock(self, scope, *args, **kwargs)
        scope[_MARK] = True
        outer = context.attach(context.get_current() if _is_traced_from_outside() else context.Context())
        entered = _in_request.set(True)
        try:
            return await stock(self, scope, *args, **kwargs)
        finally:
            _in_request.reset(entered)
            context.detach(outer)
            scope.pop(_MARK, None)

    setattr(call, _MARK, True)
    return call


def _is_traced_from_outside() -> bool:
    """Whether a wrapper around the app has opened a server span for this very request."""
    span = trace.get_current_span()
    is_server = getattr(span, "kind", None) is trace.SpanKind.SERVER
    return is_server and span.is_recording() and not _in_request.get()
