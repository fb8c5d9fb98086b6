"""A hop span records the answer as the caller would assemble it."""

import json
from pathlib import Path

import pytest

from onetree.tracing import keys
from tests.harness.a2a_events import chunk, status
from tests.harness.collector import Collector
from tests.harness.doubles import Double

pytestmark = pytest.mark.library

PROGRAMS = Path(__file__).with_name("programs")

CALLER = PROGRAMS / "stream_once.py"


def test_snapshots_replace_each_other(world):
    results = [chunk("The"), chunk("The shelf"), chunk(" holds 42.", append=True), status("completed")]
    events = [
        f"data: {json.dumps({'jsonrpc': '2.0', 'id': 1, 'result': each})}\n\n".encode() for each in results
    ]
    headers = {"content-type": "text/event-stream"}
    with Collector() as collector, Double(lambda request: request.stream(events, headers=headers)) as agent:
        assert world.python(CALLER, **collector.env, AGENT=agent.url).stderr == ""
    assert [span.attributes[keys.OUTPUT] for span in collector.spans()] == ["The shelf holds 42."]


def test_a_hop_ends_when_its_response_comes_already_read(world):
    assert world.python(PROGRAMS / "read_response.py").stdout == "TASK_STATE_COMPLETED\n"
