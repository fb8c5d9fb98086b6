"""Runs onetree as people do: real processes, with a home folder and settings of their own."""

import json
import os
import socket
import subprocess
import sys
from contextlib import closing, suppress
from itertools import count
from pathlib import Path

import httpx

from onetree.export.store import Store
from onetree.testing import from_otlp
from tests.harness.forked import Forked
from tests.harness.waiting import eventually

ROOT = Path(__file__).parents[2]
HELD_AGENT = ROOT / "tests" / "harness" / "held_agent.py"
"""A child with no model and no MCP server, which starts quickly."""
ONETREE = (sys.executable, "-m", "onetree")
http = httpx.Client(trust_env=False, timeout=60, limits=httpx.Limits(max_keepalive_connections=0))
_handed_out = set()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    if port in _handed_out:
        return free_port()
    _handed_out.add(port)
    return port


class Process:
    """A running process, used like `subprocess.Popen`. Its standard output and error are in `log`."""

    def __init__(self, process, log_path, port=None):
        self._process, self._log_path = process, log_path
        self.port, self.url = port, f"http://127.0.0.1:{port}"

    def __getattr__(self, name):
        return getattr(self._process, name)

    @property
    def log(self):
        return self._log_path.read_text(errors="replace")

    def ready(self, path="/ping"):
        def answers():
            assert self.poll() is None, self.log
            with suppress(httpx.TransportError):
                return http.get(self.url + path, timeout=1).is_success

        eventually(answers, f"{self.url}{path}", 90)
        return self


class World:
    """One machine's worth of onetree. `env` holds the settings of every process started from now on."""

    def __init__(self, folder, indexes=None, **env):
        self.folder, self.home, self.processes = folder, folder / "home", []
        self.env = {
            "ONETREE_HOME": str(self.home),
            "ONETREE_AGENT_URLS": f"http://127.0.0.1:{free_port()}",
            **env,
        }
        self._numbers = count()
        if indexes:  # building the documentation indexes once is enough
            self.home.mkdir(mode=0o700)
            (self.home / "indexes").symlink_to(indexes)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.terminate()
        for process in self.processes:
            with suppress(subprocess.TimeoutExpired):
                process.wait(5)
            process.kill()

    def environment(self, **env):
        return {
            name: str(value) for name, value in {**os.environ, **self.env, **env}.items() if value is not None
        }

    def start(self, *command, port=None, stdin=subprocess.DEVNULL, **env):
        """Start any program."""
        with (path := self._file()).open("ab") as log:
            options = {
                "cwd": self.folder,
                "env": self.environment(**env),
                "stdin": stdin,
                "stdout": log,
                "stderr": log,
            }
            return self._keep(subprocess.Popen(list(map(str, command)), **options), path, port)

    def launch(self, *arguments, port=None, **env):
        """Start `onetree ARGUMENTS`."""
        log = self._file()
        return self._keep(
            Forked(arguments, self.folder, self.environment(**env), (os.devnull, log, log)), log, port
        )

    def serve(self, *arguments, port=None, **env):
        """Start `onetree ARGUMENTS --port PORT`. Call `ready()` on the result."""
        port = port or free_port()
        return self.launch(*arguments, "--port", port, port=port, **env)

    def children(self, *names, **env):
        """Start children, wait for them, and make them the parent's."""
        started = [self.serve("child", name, **env) for name in names]
        self.env["ONETREE_AGENT_URLS"] = ",".join(child.url for child in started)
        return [child.ready() for child in started]

    def execute(self, *command, stdin="", **env):
        options = {"cwd": self.folder, "env": self.environment(**env), "input": stdin, "timeout": 180}
        return subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)

    def run(self, *arguments, stdin="", **env):
        """Run `onetree ARGUMENTS` to its end."""
        _, out, err = streams = self._file(stdin), self._file(), self._file()
        code = self._keep(Forked(arguments, self.folder, self.environment(**env), streams), err).wait(180)
        return subprocess.CompletedProcess(arguments, code, out.read_text(), err.read_text())

    def python(self, file, *arguments, **options):
        """Run a program from one of the tests' `programs` folders."""
        return self.execute(sys.executable, file, *arguments, **options)

    def ask(self, question, *arguments, code=0, **env):
        """`onetree parent --json`, with its standard error added as `stderr`."""
        done = self.run("parent", "--json", *arguments, "--", question, **env)
        assert done.returncode == code, done.stderr
        return {**json.loads(done.stdout), "stderr": done.stderr}

    def stored(self, trace_id):
        """What the store holds of a trace at this moment."""
        with closing(Store(self.home)) as store:
            return from_otlp(store.trace(trace_id))

    def _file(self, text=""):
        (path := self.folder / f"{next(self._numbers)}.log").write_bytes(text.encode())
        return path

    def _keep(self, *arguments):
        self.processes.append(process := Process(*arguments))
        return process
