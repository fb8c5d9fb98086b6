"""HTTP to one child: the token, redirects, waiting while it is busy, limits of size, and its refusals."""

import asyncio
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import cache
from typing import Any
from urllib.parse import urljoin

import httpx

from onetree.retry_after import retry_after
from onetree.tracing.a2a_wire.errors import CallError, read_error
from onetree.tracing.a2a_wire.methods import JSON_RPC
from onetree.tracing.a2a_wire.responses import json_object
from onetree.tracing.a2a_wire.sse import TooLarge
from onetree.urls import is_loopback, origin

AGENTCORE_SESSION = "X-Amzn-Bedrock-AgentCore-Runtime-Session-Id"
_MAX_REDIRECTS = 3
_MAX_ERROR_BODY = 64 << 10
_MAX_REASON = 300
_SHORTEST_PAUSE = 0.2


def connect(url: str, token: str | None, session: str | None) -> httpx.AsyncClient:
    """It has no time limits of its own, since each use has one for the whole exchange."""
    headers = {"Authorization": token and f"Bearer {token}", AGENTCORE_SESSION: session}
    return httpx.AsyncClient(
        follow_redirects=True,
        max_redirects=_MAX_REDIRECTS,
        event_hooks={"response": [_check_redirect]},
        headers={name: value for name, value in headers.items() if value},
        timeout=None,
        verify=_tls(),
        # A proxy cannot reach our loopback.
        trust_env=not is_loopback(origin(url)[1]),
    )


@asynccontextmanager
async def respond(
    http: httpx.AsyncClient,
    method: str,
    url: str,
    *,
    binding: str = JSON_RPC,
    busy_timeout: float = 30,
    **options: Any,
) -> AsyncIterator[httpx.Response]:
    """A successful response, still unread. A child that is busy gets `busy_timeout` seconds in all."""
    waited = 0.0
    while True:
        async with http.stream(method, url, **options) as response:
            if response.is_success:
                yield response
                return
            body = b""
            with suppress(TooLarge, httpx.HTTPError):
                body = await read_body(response, _MAX_ERROR_BODY)
        pause = _pause_after(response, waited)
        if pause is None or waited + pause > busy_timeout:
            raise read_error(json_object(body), response.status_code, binding)
        await asyncio.sleep(pause)
        waited += pause


async def read_body(response: httpx.Response, limit: int) -> bytes:
    body = bytearray()
    async for piece in response.aiter_bytes():
        body += piece
        if len(body) > limit:
            raise TooLarge(limit)
    return bytes(body)


def reason_of(error: Exception) -> str:
    """What a child said of an error, as one short line."""
    return " ".join(str(error).split())[:_MAX_REASON]


def is_broken(error: Exception) -> bool:
    """Whether the way to the child failed, so that the same request may work in a moment."""
    is_gateway = isinstance(error, CallError) and error.status in (502, 503, 504)
    return is_gateway or isinstance(error, httpx.TransportError)


async def _check_redirect(response: httpx.Response) -> None:
    """The token and the question must not leave the configured origin."""
    if response.has_redirect_location:
        target = urljoin(str(response.url), response.headers["location"])
        if origin(target) != origin(str(response.url)):
            raise CallError(f"It redirects to {target}", status=response.status_code)
        response.status_code = 307  # After a 301 or 302, httpx would turn the call into a GET.


def _pause_after(response: httpx.Response, waited: float) -> float | None:
    """How long to wait, if the request was turned away before any work began."""
    if response.status_code == 409 and AGENTCORE_SESSION in response.request.headers:
        # AgentCore is still starting, or stopping, the session's machine.
        return max(_SHORTEST_PAUSE, waited)
    seconds = retry_after(response.headers.get("retry-after"))
    if response.status_code in (429, 503) and seconds is not None:
        return max(_SHORTEST_PAUSE, waited, seconds)
    return None


@cache
def _tls() -> ssl.SSLContext:
    return httpx.create_ssl_context()
