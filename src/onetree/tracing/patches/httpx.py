"""httpx and its fork httpx2 have no hook that sees a request, its error and its whole response."""

from collections.abc import Callable
from functools import partial
from inspect import iscoroutinefunction, signature, unwrap
from typing import Any

from wrapt import wrap_function_wrapper

from onetree.tracing.hops.client import ClientHops
from onetree.tracing.hops.httpx_client import HttpxHops
from onetree.tracing.patches.guard import Patch

HOPS = Patch("hop spans for calls through httpx", "httpx", "httpx")
HOPS_2 = Patch("hop spans for calls through httpx2", "httpx2", "httpx2")


def wrap_requests(hops: ClientHops) -> None:
    """Show the hops each request of every client.

    `_send_single_request` is the one place that is above the stock instrumentor and below redirects.
    """
    for patch in (HOPS, HOPS_2):
        patch.when_imported(partial(_apply, HttpxHops(hops, partial(_is_in_process, patch))))


def _apply(hops: HttpxHops, httpx: Any) -> None:
    clients: dict[Any, Callable[..., Any]] = {httpx.AsyncClient: hops.send_async, httpx.Client: hops.send}
    for client, around in clients.items():
        stock = unwrap(client._send_single_request)
        is_same_kind = iscoroutinefunction(stock) == iscoroutinefunction(around)
        if not is_same_kind or "request" not in signature(stock).parameters:
            raise TypeError("_send_single_request no longer takes a request and gives its response")
    for client, around in clients.items():
        wrap_function_wrapper(client, "_send_single_request", partial(_send, around, httpx.Request))


def _send(
    around: Callable[..., Any], request_type: type, send: Any, client: Any, args: Any, kwargs: Any
) -> Any:
    for given in (*args, *kwargs.values()):
        if isinstance(given, request_type):
            return around(client, given, partial(send, *args, **kwargs))
    return send(*args, **kwargs)


def _is_in_process(patch: Patch, client: Any, url: Any) -> bool:
    """`ASGITransport` and the transport of Starlette's `TestClient` hold the app that they call."""
    with patch.guard():
        return hasattr(client._transport_for_url(url), "app")
    return False
