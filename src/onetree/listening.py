"""What the agents' server and the collector's have in common."""

import errno
import signal
import socket
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn

from onetree.errors import Problem, UsageProblem


class Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Unlike uvicorn, do not die by the signal afterwards: the last spans are still to be sent."""
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self.handle_exit)
        yield


def bind(host: str, port: int, option: str = "--port") -> socket.socket:
    """`option` is the one that chooses the port, for the error's remedy."""
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise Problem(
                f"Port {port} is in use. Stop what runs there, or choose another with {option}."
            ) from error
        raise UsageProblem(
            f"Cannot listen on {host}:{port} ({error.strerror}). Check --host and {option}."
        ) from error
    # Without this option, each small chunk waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
