"""Traces a WSGI app, such as Flask's or Django's. Its work goes on while the server reads the response."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from opentelemetry import context, propagate
from opentelemetry.context import Context
from wrapt import ObjectProxy

from onetree.tracing import sessions
from onetree.tracing.a2a_wire.methods import VERSION_HEADER
from onetree.tracing.hops import request_span, server
from onetree.tracing.hops.request_span import RequestSpan, tracing_request
from onetree.tracing.host import apps

_ENTERED = "onetree.entered"
"""In the environment of a request that an outer app traces already."""


def serve(
    app: object, call: WSGIApplication, environ: WSGIEnvironment, start_response: StartResponse
) -> Iterable[bytes]:
    """Run `call`, which is the untraced `app`, from a clean context and inside a span."""
    is_mounted_in_asgi = request_span.is_open_around() and sessions.request_session()
    if _ENTERED in environ or is_mounted_in_asgi:
        return call(environ, start_response)

    response = _Response(start_response)
    with tracing_request, sessions.serving():
        response.begin(app, environ)
    environ[_ENTERED] = True
    try:
        with response.step():
            body = call(environ, response.start)
    finally:
        environ.pop(_ENTERED, None)

    # A server reads more from these than their bytes: a list's length, and a file's descriptor.
    is_file = type(body) is environ.get("wsgi.file_wrapper")
    if isinstance(body, list | tuple) or is_file:
        with response.step():
            response.end_with(() if is_file else body)
        return body
    response.body = body
    return response


class _Response:
    """Stands in for the app's response, and passes every piece on unchanged."""

    def __init__(self, start_response: StartResponse) -> None:
        self.body: Iterable[bytes] = ()
        self._start_response = start_response
        self._inside = Context()
        self._span: RequestSpan | None = None
        self._request: server.ServedRequest | None = None

    def begin(self, app: object, environ: WSGIEnvironment) -> None:
        headers = _headers_of(environ)
        if headers.get("upgrade", "").lower() == "websocket":
            with sessions.attached(propagate.extract(headers, Context())):
                self._inside = request_span.for_websocket()
            return

        described = _describe(environ)
        if request_span.is_open_around():
            self._inside = context.get_current()
        else:
            self._inside = propagate.extract(headers, Context())
            if request_span.is_wanted(described):
                self._span = RequestSpan(self._inside, described, apps.wsgi_route(app, environ))
                self._inside = self._span.inside

        session = sessions.RequestSession()
        with sessions.attached(self._inside):
            self._inside = sessions.begin_request(session)
        with sessions.attached(self._inside):
            if not sessions.is_raw():
                self._request = server.watch(described, headers.get(VERSION_HEADER), session)
        if self._request:
            environ["wsgi.input"] = _Input(environ, self._request)

    @contextmanager
    def step(self) -> Iterator[None]:
        """Run the app for a while. A generator goes on in the context in which it last yielded."""
        with sessions.attached(self._inside):
            try:
                yield
            except BaseException as error:
                self._end(error)
                raise
            finally:
                self._inside = context.get_current()

    def start(self, status: str, headers: list[tuple[str, str]], *error: Any, **named: Any) -> Any:
        with tracing_request:
            code = int(status[:3])
            if self._span:
                self._span.status = code
            if self._request:
                self._request.on_headers(code, {name.lower(): value for name, value in headers})
        write = self._start_response(status, headers, *error, **named)

        def note_and_write(piece: bytes) -> object:
            self._note(piece)
            return write(piece)

        return note_and_write

    def __iter__(self) -> Iterator[bytes]:
        with self.step():
            pieces = iter(self.body)
        while True:
            with self.step():
                piece = next(pieces, None)
                if piece is None:
                    return self.end_with(())
                self._note(piece)
            yield piece

    def close(self) -> None:
        with self.step():
            if hasattr(self.body, "close"):
                self.body.close()
            self._end(GeneratorExit())

    def end_with(self, pieces: Iterable[bytes]) -> None:
        for piece in pieces:
            self._note(piece)
        if self._request:
            self._request.on_response_piece(b"", is_last=True)
        self._end(None)

    def _note(self, piece: bytes) -> None:
        if self._request:
            self._request.on_response_piece(piece, is_last=False)

    def _end(self, error: BaseException | None) -> None:
        """Only the first call counts. What is no `Exception` means that the response was cut short."""
        failure = error if isinstance(error, Exception) else None
        if self._request:
            if failure:
                self._request.on_error(failure)
            self._request.has_hung_up = error is not failure
            self._request.finish()
        if self._span:
            self._span.end(failure)


class _Input(ObjectProxy):  # type: ignore[type-arg]
    """The request's body, which the hop sees as the app reads it. wrapt keeps only `_self_` names here."""

    def __init__(self, environ: WSGIEnvironment, request: server.ServedRequest) -> None:
        super().__init__(environ["wsgi.input"])
        self._self_request: server.ServedRequest | None = request
        length = str(environ.get("CONTENT_LENGTH"))
        self._self_left = int(length) if length.isdecimal() else float("inf")

    def read(self, *args: int | None, **kwargs: int | None) -> bytes:
        """The size is passed on as it was given. To some servers -1 does not mean "all", and they hang."""
        piece: bytes = self.__wrapped__.read(*args, **kwargs)
        size = next(chain(args, kwargs.values()), None)
        if size != 0:
            self._note(piece, is_last=not piece or size is None or size < 0)
        return piece

    def readline(self, *args: int | None, **kwargs: int | None) -> bytes:
        line: bytes = self.__wrapped__.readline(*args, **kwargs)
        self._note(line, is_last=not line)
        return line

    def readlines(self, hint: int | None = None) -> list[bytes]:
        """WSGI allows the hint to be ignored."""
        return list(self)

    @property
    def readinto(self) -> Callable[[Any], int]:
        """Werkzeug asks whether a stream has this method, and not all have."""
        read_into = self.__wrapped__.readinto

        def read_and_note(buffer: Any) -> int:
            size: int = read_into(buffer)
            self._note(bytes(buffer[:size]), is_last=not size)
            return size

        return read_and_note

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.readline, b"")

    def _note(self, piece: bytes, *, is_last: bool) -> None:
        self._self_left -= len(piece)
        is_last = is_last or self._self_left <= 0
        if self._self_request:
            self._self_request.on_request_piece(piece, is_last=is_last)
        if is_last:
            self._self_request = None


def _headers_of(environ: WSGIEnvironment) -> dict[str, str]:
    given = (key for key in environ if key.startswith("HTTP_"))
    return {key.removeprefix("HTTP_").replace("_", "-").lower(): environ[key] for key in given}


def _describe(environ: WSGIEnvironment) -> dict[str, Any]:
    path = environ.get("SCRIPT_NAME", "") + environ.get("PATH_INFO", "")
    port = str(environ.get("SERVER_PORT"))
    return request_span.describe(
        environ["REQUEST_METHOD"],
        environ.get("wsgi.url_scheme", "http"),
        path.encode("latin-1", "replace").decode(errors="replace"),  # WSGI gives UTF-8 as Latin-1.
        (environ.get("SERVER_NAME", ""), int(port) if port.isdecimal() else None),
    )
