"""Servers under `onetree run`."""

import json
import sys
from pathlib import Path

import pytest

from tests.harness.doubles import Double

PROGRAMS = Path(__file__).with_name("programs")


@pytest.mark.parametrize(
    ("server", "options"),
    [
        ("flask", ["--session", "mine"]),
        ("instrumented", ["--session", "mine"]),
        ("unknown", []),
        ("gevent", []),
        ("worker", []),
    ],
)
def test_under_run_a_servers_users_share_no_session(world, server, options):
    program = PROGRAMS / "front_end.py"
    with Double() as agent:
        command = ["run", *options, "--", sys.executable, program, server, agent.url]
        done = world.execute(sys.executable, "-m", "onetree", *command, ONETREE_AGENT_URLS=None)
    assert done.returncode == 0, done.stderr
    has_session = ["session.id" in request.headers["baggage"] for request in agent.requests]
    assert has_session == [True, False]

    listed = json.loads(world.run("list", "--json").stdout)
    assert sorted(bool(each["session_id"]) for each in listed) == [False, True]
