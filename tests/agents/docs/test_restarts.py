"""The order of calls and restarts, and what an outside MCP command gets of the environment."""

import asyncio
import os

import pytest

from onetree.agents.docs import restarts
from onetree.agents.docs.environment import for_outside_command
from onetree.agents.docs.restarts import Gone, Restarts
from onetree.errors import Problem
from onetree.settings import Settings

pytestmark = pytest.mark.fast


class Server:
    def __init__(self, state):
        self.state, self.starts, self.calls = state, 0, 0
        self.restarts = Restarts(lambda: asyncio.create_task(self._start()))

    async def call(self, is_fatal=False):
        async def attempt():
            self.calls += 1
            await (asyncio.Event().wait() if self.state == "frozen" else asyncio.sleep(0))
            if self.state == "dead" or is_fatal:
                raise Gone
            return "found"

        return await self.restarts.call("search", attempt)

    async def _start(self):
        await asyncio.sleep(0)
        self.state, self.starts = "running", self.starts + 1


@pytest.fixture(autouse=True)
def _settings(monkeypatch):
    monkeypatch.setattr(restarts, "load_settings", Settings)


def test_calls_that_lose_their_server_share_a_restart_and_are_made_again():
    async def three_calls():
        return await asyncio.gather(*(server.call() for _ in range(3)))

    server = Server("dead")
    assert (asyncio.run(three_calls()), server.starts) == (["found"] * 3, 1)


def test_a_call_that_kills_its_server_is_made_twice():
    server = Server("running")
    with pytest.raises(Problem, match="stopped twice"):
        asyncio.run(server.call(is_fatal=True))
    assert server.calls == 2


def test_a_call_that_times_out_is_made_once(monkeypatch):
    monkeypatch.setattr(restarts, "load_settings", lambda: Settings(mcp_timeout=0.01))
    server = Server("frozen")
    with pytest.raises(Problem, match=r"did not answer search within 0\.01 s"):
        asyncio.run(server.call())
    assert server.calls == 1


def test_an_outside_command_gets_the_way_to_the_network_and_no_keys(monkeypatch):
    needed = ["HTTPS_PROXY", "no_proxy", "SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "PIP_INDEX_URL"]
    needed += ["UV_DEFAULT_INDEX", "UV_INDEX_WORK_PASSWORD", "npm_config_registry"]
    private = ["OPENAI_API_KEY", "AWS_SECRET_ACCESS_KEY", "LANGFUSE_SECRET_KEY", "ONETREE_DATABASE_URL"]
    private += ["OTEL_EXPORTER_OTLP_HEADERS", "UV_PUBLISH_TOKEN", "UV_ENV_FILE", "NPM_TOKEN"]
    with monkeypatch.context() as patch:
        patch.setattr(os, "environ", dict.fromkeys(needed + private, "set"))
        passed = for_outside_command()
    assert passed == dict.fromkeys(needed, "set")
