"""Under `onetree run`: traces every web app, and tells when the program becomes a server."""

import socket
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import onetree
from onetree.tracing.host.patch import STANDARD_LIBRARY, Patch

_APPS = (
    ("starlette", "starlette.applications", "Starlette"),
    ("fastapi", "fastapi.applications", "FastAPI"),
    ("flask", "flask.app", "Flask"),
    ("django", "django.core.handlers.wsgi", "WSGIHandler"),
    ("django", "django.core.handlers.asgi", "ASGIHandler"),
)
_OWN_LISTENERS = (
    ("uvloop", "uvloop", "Loop.create_server"),
    ("uvloop", "uvloop", "Loop.create_unix_server"),
    ("gevent", "gevent.baseserver", "BaseServer.start"),
)
"""These start a server without the `listen` of Python's sockets."""
_LISTENING = Patch("telling that the program is a server", STANDARD_LIBRARY, "socket")


def instrument_apps() -> None:
    def instrument(init: Callable[..., None], app: Any, args: Any, kwargs: Any) -> None:
        init(*args, **kwargs)
        onetree.instrument_app(app)

    for library, module, name in _APPS:
        Patch(f"tracing every {name} app", library, module).wrap(f"{name}.__init__", instrument)


def when_serving(notify: Callable[[], None]) -> None:
    """A program that listens may serve many users, with a framework that onetree does not know."""
    stock = socket.socket.listen

    def listen(self: socket.socket, *backlog: int) -> None:
        stock(self, *backlog)
        with _LISTENING:
            if not _is_plumbing(sys._getframe(1)):
                notify()

    def start_server(start: Callable[..., Any], _: object, args: Any, kwargs: Any) -> Any:
        notify()
        return start(*args, **kwargs)

    socket.socket.listen = listen  # type: ignore[method-assign, assignment]
    for library, module, name in _OWN_LISTENERS:
        Patch(_LISTENING.job, library, module).wrap(name, start_server)


def _is_plumbing(caller: FrameType) -> bool:
    """Pools listen for their own workers. On Windows, every event loop listens to make a pair of sockets."""
    is_pool = caller.f_globals["__name__"].startswith("multiprocessing.")
    return is_pool or caller.f_code.co_name.endswith("socketpair")
