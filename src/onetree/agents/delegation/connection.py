"""HTTP to one child: the token, redirects, waiting while it is busy, limits of size, and its refusals."""

import asyncio
import json
import ssl
from codecs import BOM_UTF8
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager
from functools import cache
from typing import Any
from urllib.parse import urljoin

import httpx

from onetree.urls import is_loopback, origin

MAX_BODY = 32 << 20
"""Bytes in a response, or in one event of a stream."""
AGENTCORE_SESSION = "X-Amzn-Bedrock-AgentCore-Runtime-Session-Id"
_MAX_REDIRECTS, _MAX_ERROR_BODY, _MAX_REASON = 3, 64 << 10, 300
_KEEP_ALIVES = (b"ping", b"heartbeat", b"keepalive", b"keep-alive")


class TooLarge(ValueError):
    """The response was not read to its end."""


class Refusal(Exception):
    """The child, or a gateway before it, said no: with an HTTP status, a JSON-RPC error, or both."""

    def __init__(self, reason: object, status: int = 200, code: object = None) -> None:
        super().__init__(" ".join(str(reason).split())[:_MAX_REASON])
        self.status, self.code = status, code
        self.body: object = None
        """That of a response with an HTTP error."""

    @classmethod
    def of(cls, body: object, status: int = 200) -> "Refusal":
        match body:
            case {"error": {"message": reason} as error}:
                return cls(reason, status, error.get("code"))
            case {"message": reason} | {"Message": reason} | {"detail": reason} | {"error": reason}:
                return cls(reason, status)
        return cls(httpx.codes.get_reason_phrase(status), status)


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
    http: httpx.AsyncClient, method: str, url: str, *, patience: float = 30, **options: Any
) -> AsyncIterator[httpx.Response]:
    """A successful response, still unread. A child that is busy gets `patience` seconds in all."""
    waited = 0.0
    while True:
        async with http.stream(method, url, **options) as response:
            if response.is_success:
                yield response
                return
            refusal = await _refusal_in(response)
        pause = _pause_after(response, waited)
        if pause is None or waited + pause > patience:
            raise refusal
        await asyncio.sleep(pause)
        waited += pause


async def read_json(response: httpx.Response, limit: int = MAX_BODY) -> Any:
    body = bytearray()
    async for data in response.aiter_bytes():
        body += data
        _check_size(len(body), limit)
    return json.loads(body)


async def read_events(response: httpx.Response) -> AsyncGenerator[Any]:
    """The JSON of each server-sent event. A response that is no stream counts as one event."""
    if not response.headers.get("content-type", "").lower().startswith("text/event-stream"):
        yield await read_json(response)
        return
    name, event = b"", bytearray()
    async with aclosing(_lines(response)) as lines:
        async for line in lines:
            field, _, value = line.removeprefix(BOM_UTF8).partition(b":")
            if field == b"data":
                event += value
                _check_size(len(event), MAX_BODY)
            elif field == b"event":
                name = value.strip().lower()
            elif not line.strip():
                if name not in _KEEP_ALIVES and bytes(event.strip()) not in (b"", b"{}", b"[DONE]"):
                    yield json.loads(event)
                name, event = b"", bytearray()
    # Some servers leave out the blank line after the last event. Half an event means that the stream broke.
    try:
        last = json.loads(event)
    except ValueError:
        return
    yield last


async def _lines(response: httpx.Response) -> AsyncGenerator[bytes]:
    """httpx's own lines have no limit of size, and also end at characters that JSON may hold unescaped."""
    line, after_cr = bytearray(), False
    async for data in response.aiter_bytes():
        for piece in data.removeprefix(b"\n" if after_cr else b"").splitlines(keepends=True):
            line += piece
            if piece.endswith((b"\n", b"\r")):
                yield bytes(line).rstrip(b"\r\n")
                line.clear()
        after_cr = data.endswith(b"\r")
        _check_size(len(line), MAX_BODY)
    if line:
        yield bytes(line)


def is_broken(error: Exception) -> bool:
    """Whether the way to the child failed, so that the same request may work in a moment."""
    is_gateway = isinstance(error, Refusal) and error.status in (502, 503, 504)
    return is_gateway or isinstance(error, httpx.TransportError)


async def _check_redirect(response: httpx.Response) -> None:
    """The token and the question must not leave the configured origin."""
    if response.has_redirect_location:
        target = urljoin(str(response.url), response.headers["location"])
        if origin(target) != origin(str(response.url)):
            raise Refusal(f"It redirects to {target}", response.status_code)
        response.status_code = 307  # After a 301 or 302, httpx would turn the call into a GET.


def _pause_after(response: httpx.Response, waited: float) -> float | None:
    """How long to wait, if the request was turned away before any work began."""
    if response.status_code == 409 and AGENTCORE_SESSION in response.request.headers:
        return max(0.2, waited)  # AgentCore is still starting, or stopping, the session's machine.
    seconds = response.headers.get("retry-after", "")
    return (
        max(0.2, waited, int(seconds)) if response.status_code in (429, 503) and seconds.isdecimal() else None
    )


async def _refusal_in(response: httpx.Response) -> Refusal:
    try:
        body = await read_json(response, _MAX_ERROR_BODY)
    except (ValueError, RecursionError, httpx.HTTPError):
        body = None
    refusal = Refusal.of(body, response.status_code)
    refusal.body = body
    return refusal


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise TooLarge(f"It is larger than {limit >> 20} MB.")


@cache
def _tls() -> ssl.SSLContext:
    return httpx.create_ssl_context()
