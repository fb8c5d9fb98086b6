"""Under a stock server, no request's spans are in another's trace."""

import json
from collections import defaultdict
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.harness.collector import Collector

pytestmark = pytest.mark.library

PROGRAMS = Path(__file__).with_name("programs")

USERS = ("ada", "bob", "cy", "di")
KEPT_ALIVE = PROGRAMS / "kept_alive.py"


def test_large_requests_on_one_connection_each_get_a_trace_of_their_own(world):
    kinds = ["starlette", "mounted", "wrapped", *(["fastapi"] if find_spec("fastapi") else [])]
    with Collector() as collector:
        done = world.python(KEPT_ALIVE, **collector.env, USERS=json.dumps(USERS), KINDS=" ".join(kinds))
    assert (done.returncode, done.stderr) == (0, "")
    traces = defaultdict(list)
    for span in collector.spans():
        traces[span.trace_id].append(span)
    served = [spans for spans in traces.values() if spans[0].name != "[app] start-up"]
    assert [[span.name for span in spans] for spans in served] == [
        ["invoke_agent a", "[app] POST /chat" if kind != "mounted" else "[app] POST"]
        for kind in kinds
        for _ in USERS
    ]
    assert [spans[0].attributes["user.id"] for spans in served] == [
        f"{kind}-{user}" for kind in kinds for user in USERS
    ]
