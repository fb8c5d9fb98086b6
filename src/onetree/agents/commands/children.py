"""Runs both children as processes of their own."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

import httpx
from opentelemetry.instrumentation.utils import suppress_instrumentation
from rich.console import Console
from rich.text import Text

from onetree.analysis.text import printable
from onetree.errors import Problem, UsageProblem
from onetree.settings import Settings, load_settings
from onetree.urls import is_loopback, origin

_COLOURS = {"strands": "green", "langchain": "magenta"}


class _Child:
    def __init__(self, name: str, port: int, runtime: str, show: Callable[[str, str], None]) -> None:
        self.name, self.last_line, self.ready = name, "", False
        # If something listens there already, its answers are not this child's, which will fail and say why.
        self._ping = None if is_listening("127.0.0.1", port) else f"http://127.0.0.1:{port}/ping"
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "onetree", "child", name, "--port", str(port), "--runtime", runtime],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        )
        self._reader = threading.Thread(target=self._read, args=(show,), daemon=True)
        self._reader.start()

    def check(self) -> None:
        """Raise what the child said last, if it has stopped."""
        if (code := self.process.poll()) is not None:
            self._reader.join(1)
            reason = f"did not start: {self.last_line}" if not self.ready else f"stopped (exit code {code})."
            raise (UsageProblem if code == 2 else Problem)(f"The {self.name} child {reason}")

    def ask_if_ready(self, http: httpx.Client) -> bool:
        if self._ping and not self.ready:
            with suppress(httpx.TransportError):
                self.ready = http.get(self._ping).is_success
        return self.ready

    def _read(self, show: Callable[[str, str], None]) -> None:
        for line in self.process.stdout or ():
            self.last_line = line.rstrip()
            show(self.name, self.last_line)


def run_both(runtime: str = "strands") -> None:
    """`runtime` runs the LangChain expert."""
    settings, console = load_settings(), Console(highlight=False, soft_wrap=True)
    if settings.public_url and "{name}" not in settings.public_url:
        raise UsageProblem("Two children cannot share one ONETREE_PUBLIC_URL. Put {name} in it.")

    def show(name: str, line: str) -> None:
        console.print(Text.assemble((f"{name:>9} │ ", _COLOURS[name]), printable(line)))

    with (
        suppress(KeyboardInterrupt),
        _running(_ports(settings), show, settings.shutdown_seconds + 10, runtime) as children,
    ):
        _wait_until_ready(children)
        console.print(
            "Both children are ready. Run `make run-parent` in another terminal. Ctrl-C stops them."
        )
        while True:
            time.sleep(0.2)
            for child in children:
                child.check()


@contextmanager
def on_free_ports() -> Iterator[Callable[[], None]]:
    """Start both children, and point this process's settings at them. What it yields waits for them."""
    load_settings()
    with ExitStack() as held:
        ports = [
            held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in _COLOURS
        ]
    os.environ["ONETREE_AGENT_URLS"] = ",".join(f"http://127.0.0.1:{port}" for port in ports)
    load_settings.cache_clear()
    with _running(ports, lambda *_: None, 5) as children:
        yield lambda: _wait_until_ready(children)


def _ports(settings: Settings) -> list[int]:
    """Where the parent will look for them, if that is on this machine."""
    places = [origin(url) for url in settings.agent_urls]
    ports = [port for _, host, port in places if is_loopback(host)]
    return ports if len(set(ports)) == len(places) == 2 else [9001, 9002]


@contextmanager
def _running(
    ports: Sequence[int], show: Callable[[str, str], None], patience: float, runtime: str = "strands"
) -> Iterator[list[_Child]]:
    for number in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        signal.signal(number, signal.default_int_handler)
    children = [_Child("strands", ports[0], "strands", show), _Child("langchain", ports[1], runtime, show)]
    try:
        yield children
    finally:
        for child in children:
            child.process.terminate()
        with suppress(subprocess.TimeoutExpired, KeyboardInterrupt):
            for child in children:
                child.process.wait(patience)
        for child in children:
            child.process.kill()


def _wait_until_ready(children: Sequence[_Child]) -> None:
    with suppress_instrumentation(), httpx.Client(trust_env=False, timeout=1) as http:
        while not all(child.ask_if_ready(http) for child in children):
            time.sleep(0.05)
            for child in children:
                child.check()


def is_listening(host: str, port: int) -> bool:
    try:
        socket.create_connection((host, port), timeout=1).close()
    except OSError:
        return False
    return True
