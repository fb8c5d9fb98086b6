"""The server's hop span reads a response as the caller does."""

import gzip
import io
import json
import tracemalloc
import zlib

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from starlette.responses import StreamingResponse
from starlette.testclient import TestClient

from onetree.tracing import keys, sessions
from onetree.tracing.hops import server, tasks, wsgi
from onetree.tracing.hops.asgi import HopMiddleware
from tests.harness.a2a_events import chunk, said, status, task
from tests.harness.client import message

pytestmark = pytest.mark.fast


def agnos(text, category="content"):
    return said(text) | {"metadata": {"agno_content_category": category}}


@pytest.mark.parametrize(
    ("results", "output", "error"),
    [
        ([status("working"), said("Looking."), status("failed")], "Looking.", "TASK_STATE_FAILED"),
        ([status("working"), said("Looking."), chunk("42"), status("completed")], "42\n\nLooking.", None),
        ([status("working", "Counting"), said("42")], "42", None),
        ([said("One."), said("Two.")], "One.\n\nTwo.", None),
        (
            [status("working"), agnos("Hm.", "reasoning"), agnos("4"), agnos("2"), status("completed")],
            "42",
            None,
        ),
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


@pytest.fixture
def span():
    with TracerProvider().get_tracer("http").start_as_current_span("POST /") as span:
        yield span


def posted(session):
    return server.watch({"http.request.method": "POST", "url.path": "/"}, None, session)


def asked(session):
    request = posted(session)
    call = {"jsonrpc": "2.0", "id": 1, "method": "message/send", "params": message("How many?")}
    request.on_request_piece(json.dumps(call).encode(), is_last=True)
    return request


@pytest.mark.parametrize(
    ("encoding", "encode", "output"),
    [
        ("identity", bytes, "42"),
        ("gzip", gzip.compress, "42"),
        ("deflate", zlib.compress, "42"),
        ("gzip", bytes, None),
        ("br", bytes, None),
    ],
)
def test_the_hop_ends_with_the_last_byte_of_a_body_that_may_be_compressed(span, encoding, encode, output):
    body = encode(json.dumps({"jsonrpc": "2.0", "id": 1, "result": said("42")}).encode())
    request = asked(sessions.RequestSession())
    request.on_headers(200, {"content-encoding": encoding, "content-length": str(len(body))})
    for piece in (body[:15], body[15:]):
        request.on_response_piece(piece, is_last=False)
    assert request.is_done
    assert (span.attributes.get(keys.OUTPUT), span.attributes.get(keys.ERROR_TYPE)) == (output, None)


def test_content_that_is_switched_off_during_a_stream_stays_off_for_its_task(span):
    session = sessions.RequestSession()
    with sessions.attached(sessions.begin_request(session)):
        request = asked(session)
        request.on_headers(200, {"content-type": "text/event-stream"})
        event = json.dumps({"jsonrpc": "2.0", "id": 1, "result": task("working", id="late")})
        request.on_response_piece(f"data: {event}\n\n".encode(), is_last=False)
        with sessions.session(content=False):
            request.finish()
    assert keys.CONTENT_OFF in tasks.SERVED.get("late").session


def test_an_upload_is_not_held_in_memory(span):
    request = posted(sessions.RequestSession())
    piece = b"--boundary".ljust(64_000)
    tracemalloc.start()
    for _ in range(100):
        request.on_request_piece(piece, is_last=False)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1_000_000


class CherootsInput(io.BytesIO):
    def read(self, size=None):
        assert size is None or size >= 0, "Cheroot would read until the connection is closed."
        return super().read(size)


@pytest.mark.parametrize(
    "read",
    [
        lambda stream: stream.read(),
        lambda stream: stream.read(size=10_000) + stream.read(10_000),
        lambda stream: b"".join(stream.readlines()),
        b"".join,
    ],
)
def test_a_wsgi_app_may_read_the_body_in_any_way(read):
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "message/send", "params": message("Hi")}).encode()

    def app(environ, start_response):
        return [read(environ["wsgi.input"])]

    environ = {"REQUEST_METHOD": "POST", "wsgi.input": CherootsInput(body)}
    tracer = TracerProvider().get_tracer("http")
    with tracer.start_as_current_span("POST /", kind=trace.SpanKind.SERVER) as span:
        assert wsgi.serve(app, app, environ, None) == [body]
    assert span.attributes[keys.INPUT] == "Hi"
