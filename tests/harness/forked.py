"""Starts `onetree` as a fork of a process that has imported its libraries, which saves seconds each time.

It is a real process all the same. To start a new interpreter, use `World.start` or `World.execute`.
"""

import atexit
import multiprocessing
import os
import subprocess
import sys

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(
    [
        "onetree.agents.commands.asking",
        "onetree.agents.serving.server",
        "onetree.agents.docs.client",
        "strands.multiagent.a2a",
        "strands.models.openai",
        "openai.resources.chat",
        "pytest",
    ]
)


class Forked:
    """As much of `subprocess.Popen` as the tests use. `streams` are the paths of its three standard ones."""

    def __init__(self, arguments, cwd, env, streams):
        self._process = _context.Process(target=_run, args=(list(map(str, arguments)), cwd, env, streams))
        self._process.start()
        self.pid, self.terminate, self.kill = self._process.pid, self._process.terminate, self._process.kill

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired("onetree", timeout)
        return self.poll()

    def send_signal(self, number):
        os.kill(self.pid, number)


def _run(arguments, cwd, env, streams):
    from onetree.cli import main

    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    for number, path in enumerate(streams):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT if number else os.O_RDONLY), number)
    sys.stdin = os.fdopen(0, closefd=False)
    sys.stdout.reconfigure(line_buffering=True)
    try:
        main(arguments)
    finally:
        atexit._run_exitfuncs()  # multiprocessing leaves without
