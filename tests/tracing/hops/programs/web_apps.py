"""Requests that are no A2A calls: a chat on a WebSocket, and WSGI responses of every kind."""

import io
from contextlib import suppress
from importlib.util import find_spec
from wsgiref.util import FileWrapper, setup_testing_defaults

from opentelemetry import trace
from opentelemetry.instrumentation.starlette import StarletteInstrumentor
from opentelemetry.instrumentation.utils import _start_internal_or_server_span
from opentelemetry.propagators.textmap import default_getter
from starlette.applications import Starlette
from starlette.routing import WebSocketRoute
from starlette.testclient import TestClient

import onetree

onetree.setup("app", rules=onetree.Rules(onetree.rename("plain", to="{name}"), *onetree.default_rules()))
tracer = trace.get_tracer("app")


async def chat(socket):
    await socket.accept()
    async for question in socket.iter_text():
        session = onetree.session(question, content=question.endswith("2"))
        with session, tracer.start_as_current_span("invoke_agent chat"):
            await socket.send_text("Fine.")
        tracer.start_span("between questions").end()


def on_a_socket(name, app):
    with TestClient(onetree.instrument_app(app)).websocket_connect("/chat") as socket:
        for number in (1, 2):
            socket.send_text(f"{name} {number}")
            socket.receive_text()


routes = [WebSocketRoute("/chat", chat)]
on_a_socket("plain", Starlette(routes=routes))
stock = Starlette(routes=routes)
StarletteInstrumentor.instrument_app(stock)
on_a_socket("stock", stock)
if find_spec("fastapi"):
    from fastapi import APIRouter, FastAPI

    on_a_socket("fastapi", FastAPI(routes=routes))
    router = APIRouter(prefix="/orders")
    router.get("/{number}")(lambda number: {})
    shop = FastAPI()
    shop.include_router(router)
    TestClient(onetree.instrument_app(shop)).get("/orders/7", headers={"baggage": "session.id=order"})


def streams(environ, start_response):
    start_response("200 OK", [])
    with onetree.session(environ["PATH_INFO"][1:]), tracer.start_as_current_span("invoke_agent web"):
        yield b"one"
        tracer.start_span("chat").end()
        if environ["PATH_INFO"] == "/broken":
            raise OSError("The disk is full.")
        yield b"two"


def request(app, path, **headers):
    environ = {**headers, "PATH_INFO": path, "wsgi.file_wrapper": FileWrapper}
    setup_testing_defaults(environ)
    return onetree.instrument_app(app)(environ, lambda *_: None)


# Two responses take turns on one thread, and a third is left after its first piece.
whole = request(streams, "/whole")
broken = request(streams, "/broken")
with suppress(OSError):
    for pieces in zip(whole, broken, strict=True):
        assert pieces == (b"one", b"one")
whole.close()
left = request(streams, "/left")
next(iter(left))
left.close()
assert trace.get_current_span() is trace.INVALID_SPAN


def wsgi_socket(environ, start_response):
    """As flask-sock does, it holds the request for as long as the socket is open."""
    # This is how the stock instrumentors of Flask and Django open their span.
    stock = trace.get_tracer("opentelemetry.instrumentation.flask")
    span, _ = _start_internal_or_server_span(stock, "GET /chat", None, {}, default_getter)
    with trace.use_span(span, end_on_exit=True):
        for number in (1, 2):
            with onetree.session(f"wsgi {number}", content=number == 2):
                tracer.start_span("invoke_agent chat").end()
    return []


request(wsgi_socket, "/chat", HTTP_UPGRADE="websocket")

for body in ([b"a list"], FileWrapper(io.BytesIO(b"a file"))):
    assert request(lambda environ, start_response, body=body: body, "/as-it-is") is body
