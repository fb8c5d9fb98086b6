"""The server's hop span reads a stream as far as the caller does."""

import json

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from starlette.responses import StreamingResponse
from starlette.testclient import TestClient

from onetree.tracing import keys
from onetree.tracing.hops.asgi import HopMiddleware
from tests.harness.a2a_events import chunk, said, status
from tests.harness.client import message

pytestmark = pytest.mark.fast


@pytest.mark.parametrize(
    ("results", "output", "error"),
    [
        ([status("working"), said("Looking."), status("failed")], "Looking.", "TASK_STATE_FAILED"),
        ([status("working"), said("Looking."), chunk("42"), status("completed")], "42\n\nLooking.", None),
        ([status("working", "Counting"), said("42")], "42", None),
        ([said("One."), said("Two.")], "One.\n\nTwo.", None),
    ],
)
def test_a_message_does_not_end_the_reading(results, output, error):
    span = TracerProvider().get_tracer("http").start_span("POST /")

    async def agent(scope, receive, send):
        await receive()
        events = (f"data: {json.dumps({'jsonrpc': '2.0', 'id': 1, 'result': each})}\n\n" for each in results)
        await StreamingResponse(events, media_type="text/event-stream")(scope, receive, send)

    async def app(scope, receive, send):
        with trace.use_span(span):
            await HopMiddleware(agent)(scope, receive, send)

    call = {"jsonrpc": "2.0", "id": 1, "method": "message/stream", "params": message("How many?")}
    TestClient(app).post("/", json=call)
    assert (span.attributes[keys.OUTPUT], span.attributes.get(keys.ERROR_TYPE)) == (output, error)
