"""Starts both agents on free ports, and then the page. Ctrl-C stops all three."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import typer

from onetree.cli import logs, main
from onetree.cli.agent_commands import Host, Port
from onetree.errors import Problem
from onetree.settings import load_settings

HERE = Path(__file__).parent


def run(host: Host = "127.0.0.1", port: Port = None) -> None:
    """Run the voice example, by default at http://127.0.0.1:9010."""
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
    with suppress(KeyboardInterrupt), ExitStack() as running:
        agents = {}
        for file, free in ports.items():
            agent = running.enter_context(subprocess.Popen([sys.executable, HERE / file, f"--port={free}"]))
            running.callback(agent.terminate)
            agents[f"http://127.0.0.1:{free}"] = agent
        for url, agent in agents.items():
            _wait_until_ready(url, agent)
        os.environ["ONETREE_AGENT_URLS"] = ",".join(agents)
        load_settings.cache_clear()
        options = [f"--host={host}", *([] if port is None else [f"--port={port}"])]
        main(["child", str(HERE / "page_server.py"), *options])


def _wait_until_ready(url: str, agent: subprocess.Popen[bytes]) -> None:
    with httpx.Client(trust_env=False) as http:
        while (code := agent.poll()) is None:
            with suppress(httpx.TransportError):
                if http.get(f"{url}/ping").is_success:
                    return
            time.sleep(0.1)
    # The agent has already said why it stopped.
    raise typer.Exit(code)


if __name__ == "__main__":
    typer.run(run)
