"""Runs the children as processes of their own."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import cycle

import httpx
from opentelemetry.instrumentation.utils import suppress_instrumentation
from rich.console import Console
from rich.text import Text

from onetree.agents.commands import roster
from onetree.analysis.text import printable
from onetree.errors import Problem, UsageProblem
from onetree.settings import PORTS_FILE, Settings, load_settings, read_settings

_COLOURS = ("green", "magenta", "cyan", "blue", "yellow")


class _Child:
    def __init__(self, name: str, port: int, runtime: str, show: Callable[[str, str], None]) -> None:
        self.name = roster.label(name)
        self.last_line = ""
        self.ready = False
        if name != "langchain":
            runtime = "strands"
        # If something listens there already, its answers are not this child's, which will fail and say why.
        if is_listening("127.0.0.1", port):
            self._ping = None
        else:
            self._ping = f"http://127.0.0.1:{port}/ping"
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
        code = self.process.poll()
        if code is not None:
            self._reader.join(1)
            if not self.ready:
                reason = f"did not start: {self.last_line}"
            else:
                reason = f"stopped (exit code {code})."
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


def run_children(names: Sequence[str], runtime: str, first_port: int | None) -> None:
    """`runtime` runs the LangChain expert."""
    load_settings()
    # These are the settings as the user gave them, without the ports that an earlier run left behind.
    settings = read_settings()
    console = Console(highlight=False, markup=False, soft_wrap=True)
    names = roster.choose(names)
    if len(names) > 1 and settings.public_url and "{name}" not in settings.public_url:
        raise UsageProblem("Several children cannot share one ONETREE_PUBLIC_URL. Put {name} in it.")
    if first_port is None:
        ports = roster.ports_for(len(names), settings.agent_urls)
    elif first_port:
        ports = [first_port + n for n in range(len(names))]
    else:
        ports = _free_ports(len(names))
    colours = dict(zip(map(roster.label, names), cycle(_COLOURS)))
    width = max(map(len, colours))

    def show(name: str, line: str) -> None:
        console.print(Text.assemble((f"{printable(name):>{width}} │ ", colours[name]), printable(line)))

    with (
        suppress(KeyboardInterrupt),
        _running(names, ports, show, settings.shutdown_seconds + 10, runtime) as children,
    ):
        _wait_until_ready(children)
        with _known_to_parent(ports, settings, console):
            ready = {1: "The child is", 2: "Both children are"}.get(
                len(names), f"All {len(names)} children are"
            )
            console.print(f"{ready} ready. Run `make run-parent` in another terminal. Ctrl-C stops them.")
            while True:
                time.sleep(0.2)
                for child in children:
                    child.check()


@contextmanager
def _known_to_parent(ports: Sequence[int], settings: Settings, console: Console) -> Iterator[None]:
    """Leave the ports where the parent reads them. If it has a list of its own, say what that lacks."""
    file = settings.home / PORTS_FILE
    text = " ".join(map(str, ports))
    is_written = False
    if "agent_urls" not in settings.model_fields_set:
        with suppress(OSError):
            settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
            is_written = bool(file.write_text(text, encoding="ascii"))
    named = [roster.own_port(url) for url in settings.agent_urls]
    lacking = ",".join(f"http://127.0.0.1:{port}" for port in ports if port not in named)
    if lacking and not (is_written or settings.public_url):
        console.print(
            f"The parent will not look at {lacking}. Add that to ONETREE_AGENT_URLS.", style="yellow"
        )
    try:
        yield
    finally:
        with suppress(OSError):
            if is_written and file.read_bytes() == text.encode():  # A later run may have replaced it.
                file.unlink()


@contextmanager
def on_free_ports() -> Iterator[Callable[[], None]]:
    """Start both experts, and point this process's settings at them. What it yields waits for them."""
    load_settings()
    ports = _free_ports(len(roster.EXPERTS))
    os.environ["ONETREE_AGENT_URLS"] = ",".join(f"http://127.0.0.1:{port}" for port in ports)
    load_settings.cache_clear()
    with _running(roster.EXPERTS, ports, lambda *_: None, 5) as children:
        yield lambda: _wait_until_ready(children)


def _free_ports(how_many: int) -> list[int]:
    with ExitStack() as held:
        listeners = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(how_many)]
        return [listener.getsockname()[1] for listener in listeners]


@contextmanager
def _running(
    names: Sequence[str],
    ports: Sequence[int],
    show: Callable[[str, str], None],
    timeout: float,
    runtime: str = "strands",
) -> Iterator[list[_Child]]:
    for number in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        signal.signal(number, signal.default_int_handler)
    children = [_Child(name, port, runtime, show) for name, port in zip(names, ports, strict=True)]
    try:
        yield children
    finally:
        for child in children:
            child.process.terminate()
        with suppress(subprocess.TimeoutExpired, KeyboardInterrupt):
            for child in children:
                child.process.wait(timeout)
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
