"""A hop span records the answer as the caller would assemble it."""

import json

from onetree.tracing import keys
from tests.harness.a2a_events import chunk, status
from tests.harness.collector import Collector
from tests.harness.doubles import Double

CALLER = """
import os, httpx, onetree
onetree.setup("caller")
message = {"role": "user", "messageId": "m", "parts": [{"kind": "text", "text": "How many?"}]}
call = {"jsonrpc": "2.0", "id": 1, "method": "message/stream", "params": {"message": message}}
httpx.post(os.environ["AGENT"], json=call)
"""


def test_snapshots_replace_each_other(world):
    results = [chunk("The"), chunk("The shelf"), chunk(" holds 42.", append=True), status("completed")]
    events = [
        f"data: {json.dumps({'jsonrpc': '2.0', 'id': 1, 'result': each})}\n\n".encode() for each in results
    ]
    headers = {"content-type": "text/event-stream"}
    with Collector() as collector, Double(lambda request: request.stream(events, headers=headers)) as agent:
        assert world.python(CALLER, **collector.env, AGENT=agent.url).stderr == ""
    assert [span.attributes[keys.OUTPUT] for span in collector.spans()] == ["The shelf holds 42."]
