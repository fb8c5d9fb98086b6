"""A child's MCP server dies, freezes or does not come back, in both runtimes, as a command and at a URL."""

import os
import secrets
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from onetree.agents.docs import client
from onetree.errors import Problem
from onetree.settings import Settings
from tests.harness.client import Caller
from tests.harness.processes import World, free_port
from tests.harness.waiting import eventually

pytestmark = pytest.mark.slow

PROGRAMS = Path(__file__).with_name("programs")

SERVER = PROGRAMS / "faulty_server.py"
RUNTIMES = {"strands": ("child", "strands"), "langchain": ("child", "langchain", "--runtime", "langchain")}
TIMEOUT = 2


class Child:
    def __init__(self, world, models, runtime, target):
        self.world, self._models = world, models
        env = {f"ONETREE_{runtime.upper()}_MCP": target, "ONETREE_MCP_TIMEOUT": TIMEOUT, **models.env()}
        self.process = world.serve(*RUNTIMES[runtime], **env).ready()

    def search(self, words="", caller=None):
        """What the model was given as the tool's result."""
        marker = secrets.token_hex(4)
        task = (caller or Caller(self.process.url)).send(f"{marker} {words}")
        assert task["status"]["state"] == "completed"
        return self._models.about(marker)[-1].turn.results[0]

    def server(self):
        """The id of the process that answers, once there is one."""
        return int(eventually(lambda: self.search().partition("pid ")[2], "the server", 60))


@pytest.fixture(scope="module", params=RUNTIMES)
def child(request, tmp_path_factory, models):
    with World(tmp_path_factory.mktemp("mcp")) as world:
        (world.folder / "server.py").symlink_to(SERVER)
        yield Child(world, models, request.param, f"{sys.executable} server.py")


def test_a_server_that_died_is_started_once_for_all_who_notice(child):
    os.kill(dead := child.server(), signal.SIGKILL)
    logged = len(child.process.log)
    callers = [Caller(child.process.url, traced=True) for _ in range(4)]
    with ThreadPoolExecutor() as pool:
        results = set(pool.map(lambda caller: child.search(caller=caller), callers))
    new = child.server()
    assert all(result == f"pid {new}" or "still starting" in result for result in results), results
    assert [each.pid for each in psutil.Process(child.process.pid).children()] == [new] != [dead]
    assert child.process.log[logged:].splitlines() == [
        "The MCP server has stopped. Starting it again, or connecting anew.",
        "The MCP server is back.",
    ]
    child.search(caller=(later := Caller(child.process.url, traced=True)))
    spans = {span.id: span for span in child.world.stored(later.trace_id)}
    (call,) = (span for span in spans.values() if "MCP send tools/call" in span.name)
    assert spans[call.parent_id].operation == "execute_tool"


def test_a_frozen_server_is_timed_out_and_replaced(child):
    os.kill(frozen := child.server(), signal.SIGSTOP)
    caller = Caller(child.process.url, traced=True)
    said = f"The MCP server did not answer search_docs within {TIMEOUT} s (ONETREE_MCP_TIMEOUT)."
    assert said in child.search(caller=caller)
    assert said in child.process.log
    (tool,) = (span for span in child.world.stored(caller.trace_id) if span.operation == "execute_tool")
    assert tool.error is not None
    assert child.server() != frozen
    assert not psutil.pid_exists(frozen)


def test_a_tool_that_fails_costs_no_restart(child):
    before = child.server()
    assert "Error" in child.search("wrong")
    assert child.server() == before


def test_half_an_emoji_in_the_arguments_costs_no_restart(child):
    before = child.server()
    assert child.search(r'query="hooks\ud83d"') == f"pid {before}"


def test_a_question_that_kills_the_server_is_given_up(child):
    child.server()
    assert "The MCP server" in child.search("fatal")
    child.server()


def test_a_server_that_does_not_come_back_is_named_and_tried_again(child):
    running = child.server()
    (broken := child.world.folder / "broken").touch()
    os.kill(running, signal.SIGKILL)
    eventually(lambda: "The MCP server did not start" in child.search())
    eventually(lambda: "_MCP. The next call tries again." in child.process.log)
    broken.unlink()
    assert child.server() != running


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_a_server_at_a_url_is_connected_anew(world, models, runtime):
    def start():
        server = world.start(sys.executable, "server.py", port)
        eventually(lambda: "running on" in server.log)
        return server

    (world.folder / "server.py").symlink_to(SERVER)
    port = free_port()
    server = start()
    child = Child(world, models, runtime, f"http://127.0.0.1:{port}/mcp")
    server.send_signal(signal.SIGSTOP)
    assert "did not answer search_docs" in child.search()
    server.kill()
    eventually(lambda: "did not start" in child.search())
    server = start()
    assert child.server() == server.pid
    server.kill()
    server.wait(30)
    server = start()
    assert child.server() == server.pid
    child.process.terminate()
    assert child.process.wait(30) == 0


def test_a_command_that_never_answers_the_handshake_is_ended(monkeypatch):
    silent = f"{sys.executable} -c 'import sys; sys.stdin.read()'"
    monkeypatch.setattr(client, "load_settings", lambda: Settings(strands_mcp=silent))
    monkeypatch.setattr(client, "STARTUP_SECONDS", 0.2)
    before = psutil.Process().children()
    with pytest.raises(Problem, match=r"did not start \(TimeoutError\)"):
        client.DocsClient("strands").open()
    assert psutil.Process().children() == before
