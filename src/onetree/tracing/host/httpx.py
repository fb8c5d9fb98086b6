"""httpx and its fork httpx2 have no hook that sees a request, its error and its whole response.

Neither is imported here, as both are optional.
"""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, aclosing, closing
from functools import partial
from inspect import iscoroutinefunction, signature, unwrap
from typing import TYPE_CHECKING, Any, Protocol

from wrapt import wrap_function_wrapper

from onetree.tracing.host.patch import Patch, first_argument

if TYPE_CHECKING:
    from httpx import AsyncClient, Client, Request, Response

HOPS = Patch("hop spans for calls through httpx", "httpx", "httpx")
HOPS_2 = Patch("hop spans for calls through httpx2", "httpx2", "httpx2")


class ResponseListener(Protocol):
    def on_headers(self, status: int, content_type: str) -> None: ...

    def on_piece(self, piece: bytes, *, is_compressed: bool) -> None: ...

    def on_body_end(self) -> None: ...

    def end(self, error: BaseException | None = None, *, left_early: bool = False) -> None: ...


OnRequest = Callable[["AsyncClient | Client", "Request", bool, ExitStack], ResponseListener | None]
"""Takes the client, the request, whether that goes to an app in this process, and a stack that stays open
while it is sent. What it returns is told of the response."""


def watch_requests(on_request: OnRequest) -> None:
    """`_send_single_request` is the one place that is above the stock instrumentor and below redirects."""
    for patch in (HOPS, HOPS_2):
        patch.when_imported(partial(_apply, patch, on_request))


def _apply(patch: Patch, on_request: OnRequest, httpx: Any) -> None:
    def begin(client: Any, request: Any, sending: ExitStack) -> ResponseListener | None:
        return on_request(client, request, is_in_process(client, request), sending)

    def is_in_process(client: Any, request: Any) -> bool:
        """`ASGITransport` and the transport of Starlette's `TestClient` hold the app that they call."""
        with patch:
            return hasattr(client._transport_for_url(request.url), "app")
        return False

    async def send_async(stock: Callable[..., Any], client: Any, args: Any, kwargs: Any) -> Any:
        with ExitStack() as sending:
            listener = None
            with patch:
                args, kwargs = _with_copied_request(args, kwargs)
                listener = begin(client, first_argument(args, kwargs, "request"), sending)
            response = await stock(*args, **kwargs)
        if listener:
            with patch:
                _WatchedResponse(response, listener).watch("aiter_bytes", "aiter_raw", "aclose")
        return response

    def send(stock: Callable[..., Any], client: Any, args: Any, kwargs: Any) -> Any:
        with ExitStack() as sending:
            listener = None
            with patch:
                args, kwargs = _with_copied_request(args, kwargs)
                listener = begin(client, first_argument(args, kwargs, "request"), sending)
            response = stock(*args, **kwargs)
        if listener:
            with patch:
                _WatchedResponse(response, listener).watch("iter_bytes", "iter_raw", "close")
        return response

    wrappers: dict[Any, Callable[..., Any]] = {httpx.AsyncClient: send_async, httpx.Client: send}
    for client, wrapper in wrappers.items():
        stock = unwrap(client._send_single_request)
        is_same_kind = iscoroutinefunction(stock) == iscoroutinefunction(wrapper)
        if not is_same_kind or "request" not in signature(stock).parameters:
            raise TypeError("_send_single_request no longer takes a request and gives its response")
    for client, wrapper in wrappers.items():
        wrap_function_wrapper(client, "_send_single_request", wrapper)


def _with_copied_request(args: Any, kwargs: Any) -> tuple[Any, Any]:
    """Headers are added to a copy. A redirect takes the original's to any host, and a retry signs them."""
    request = first_argument(args, kwargs, "request")
    copy = object.__new__(type(request))  # `copy.copy` would leave out the body.
    vars(copy).update(vars(request), headers=request.headers.copy())
    if args:
        return (copy, *args[1:]), kwargs
    return args, kwargs | {"request": copy}


class _WatchedResponse:
    """Shows a listener each piece that the program reads from a response."""

    def __init__(self, response: "Response", listener: ResponseListener) -> None:
        self._response = response
        self._listener = listener
        self._reader_names: tuple[str, ...] = ()
        # httpx closes the response while it reads the end. That does not mean that the program has left.
        self._is_reading = False

    def watch(self, decoded: str, raw: str, close: str) -> None:
        """Replace the response's methods of these names."""
        response = self._response
        self._listener.on_headers(response.status_code, response.headers.get("content-type", ""))
        if response.is_closed:  # A transport for tests hands the response over already read.
            self._listener.on_piece(response.content, is_compressed=False)
            self._listener.on_body_end()
            return
        self._reader_names = (decoded, raw)
        read = self._read_async if close == "aclose" else self._read
        is_compressed = "content-encoding" in response.headers
        replacements = {
            decoded: partial(read, getattr(response, decoded), False),
            raw: partial(read, getattr(response, raw), is_compressed),
            close: partial(self._close, close),
        }
        vars(response).update(replacements)

    async def _read_async(
        self, read: Callable[..., Any], is_compressed: bool, *args: Any, **kwargs: Any
    ) -> AsyncIterator[bytes]:
        self._restore_readers()
        try:
            async with aclosing(read(*args, **kwargs)) as pieces:
                async for piece in pieces:
                    self._listener.on_piece(piece, is_compressed=is_compressed)
                    self._is_reading = False
                    yield piece
                    self._is_reading = True
        except BaseException as error:
            self._listener.end(error)
            raise
        self._listener.on_body_end()

    def _read(
        self, read: Callable[..., Any], is_compressed: bool, *args: Any, **kwargs: Any
    ) -> Iterator[bytes]:
        self._restore_readers()
        try:
            with closing(read(*args, **kwargs)) as pieces:
                for piece in pieces:
                    self._listener.on_piece(piece, is_compressed=is_compressed)
                    self._is_reading = False
                    yield piece
                    self._is_reading = True
        except BaseException as error:
            self._listener.end(error)
            raise
        self._listener.on_body_end()

    def _restore_readers(self) -> None:
        """One reader calls the other, and the listener must see each piece once."""
        self._is_reading = True
        for name in self._reader_names:
            vars(self._response).pop(name, None)

    def _close(self, name: str) -> Any:
        vars(self._response).pop(name, None)
        if not self._is_reading:
            self._restore_readers()
            self._listener.end(left_early=True)
        return getattr(self._response, name)()
