"""httpx has no hook that sees a request, its error and its whole response."""

from collections.abc import Awaitable, Callable
from functools import partial
from inspect import iscoroutinefunction, signature, unwrap
from typing import Any

from wrapt import wrap_function_wrapper

from onetree.tracing.patches.guard import Patch

HOPS = Patch("hop spans for calls through httpx", "httpx", "httpx")

Around = Callable[[Any, Callable[[], Awaitable[Any]]], Awaitable[Any]]
"""Takes a request and the function that sends it, and returns the response."""


def wrap_requests(around: Callable[[], Around]) -> None:
    """Send each request of every `httpx.AsyncClient` through what `around()` returns.

    `_send_single_request` is the one place that is above the stock instrumentor and below redirects.
    """

    def apply(httpx: Any) -> None:
        stock = unwrap(httpx.AsyncClient._send_single_request)
        if not iscoroutinefunction(stock) or "request" not in signature(stock).parameters:
            raise TypeError("_send_single_request is no longer a coroutine that takes a request")
        handle, request_type = around(), httpx.Request

        def wrapper(send: Callable[..., Awaitable[Any]], _: object, args: Any, kwargs: Any) -> Awaitable[Any]:
            for given in (*args, *kwargs.values()):
                if isinstance(given, request_type):
                    return handle(given, partial(send, *args, **kwargs))
            return send(*args, **kwargs)

        wrap_function_wrapper(httpx, "AsyncClient._send_single_request", wrapper)

    HOPS.when_imported(apply)
