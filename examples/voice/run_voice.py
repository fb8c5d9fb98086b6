"""Starts both agents on free ports, and then the page. An agent that stops is started again."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx
import typer

from onetree.cli import logs
from onetree.cli.agent_commands import Host, Port
from onetree.errors import Problem
from onetree.settings import load_settings

HERE = Path(__file__).parent


def run(host: Host = "127.0.0.1", port: Port = None) -> None:
    """Run the voice example, by default at http://127.0.0.1:9010. Ctrl-C stops it."""
    try:
        # The settings are checked here, or each agent would report the same fault.
        load_settings()
    except Problem as problem:
        logs.complain(str(problem))
        raise typer.Exit(problem.exit_code) from None
    for number in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        signal.signal(number, signal.default_int_handler)
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
        ports = {"comment_agent.py": one.getsockname()[1], "speech_agent.py": other.getsockname()[1]}
    os.environ["ONETREE_AGENT_URLS"] = ",".join(f"http://127.0.0.1:{free}" for free in ports.values())
    running: dict[str, subprocess.Popen[bytes]] = {}

    def start(file: str, *options: str) -> subprocess.Popen[bytes]:
        running[file] = subprocess.Popen([sys.executable, HERE / file, *options])
        return running[file]

    try:
        for file, free in ports.items():
            start(file, f"--port={free}")
        for file, free in ports.items():
            _wait_until_ready(file, free, running[file])
        page = start("page_server.py", f"--host={host}", *([] if port is None else [f"--port={port}"]))
        while page.poll() is None:
            for file, free in ports.items():
                code = running[file].poll()
                if code is not None:
                    logs.complain(f"{file} stopped (exit code {code}), and is being started again.")
                    _wait_until_ready(file, free, start(file, f"--port={free}"))
            time.sleep(0.2)
        raise _given_up("page_server.py", page.returncode)
    except KeyboardInterrupt:
        pass
    finally:
        for process in running.values():
            process.terminate()
        with suppress(KeyboardInterrupt):
            for process in running.values():
                process.wait()


def _wait_until_ready(file: str, port: int, agent: subprocess.Popen[bytes]) -> None:
    with httpx.Client(trust_env=False) as http:
        while (code := agent.poll()) is None:
            with suppress(httpx.TransportError):
                if http.get(f"http://127.0.0.1:{port}/ping").is_success:
                    return
            time.sleep(0.1)
    raise _given_up(file, code)


def _given_up(file: str, code: int) -> typer.Exit:
    if code in (1, 2):  # With these codes, the process has said why it stopped.
        return typer.Exit(code)
    logs.complain(f"{file} stopped (exit code {code}). Run `make run-voice` again.")
    return typer.Exit(1)


if __name__ == "__main__":
    typer.run(run)
