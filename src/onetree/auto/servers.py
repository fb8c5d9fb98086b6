"""Under `onetree run`: traces every web app, and keeps a server's users out of one shared session."""

import socket
import sys
from collections.abc import Callable
from typing import Any

import onetree
from onetree.tracing import sessions
from onetree.tracing.host.patch import STANDARD_LIBRARY, Patch

_APPS = (
    ("starlette", "starlette.applications", "Starlette"),
    ("fastapi", "fastapi.applications", "FastAPI"),
    ("flask", "flask.app", "Flask"),
    ("django", "django.core.handlers.wsgi", "WSGIHandler"),
    ("django", "django.core.handlers.asgi", "ASGIHandler"),
)
_LISTENING = Patch("telling that the program is a server", STANDARD_LIBRARY, "socket")


def instrument_apps() -> None:
    def instrument(init: Callable[..., None], app: Any, args: Any, kwargs: Any) -> None:
        init(*args, **kwargs)
        onetree.instrument_app(app)

    for library, module, name in _APPS:
        Patch(f"tracing every {name} app", library, module).wrap(f"{name}.__init__", instrument)


def end_default_session_in_servers() -> None:
    """A program that listens on a port may serve many users, with a framework that onetree does not know."""
    stock = socket.socket.listen

    def listen(self: socket.socket, *backlog: int) -> None:
        stock(self, *backlog)
        with _LISTENING:
            # On Windows, every event loop listens for a moment, to make its pair of sockets.
            is_pair = sys._getframe(1).f_code.co_name.endswith("socketpair")
            if self.family in (socket.AF_INET, socket.AF_INET6) and not is_pair:
                sessions.set_process_default(None)

    socket.socket.listen = listen  # type: ignore[method-assign, assignment]
