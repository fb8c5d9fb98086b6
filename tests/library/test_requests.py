"""Under a stock server, no request's spans are in another's trace."""

import json
from collections import defaultdict
from importlib.util import find_spec

from tests.harness.collector import Collector

USERS = ("ada", "bob", "cy", "di")
KEPT_ALIVE = """
import asyncio, json, os, socket, httpx, onetree, uvicorn
from opentelemetry import trace
from opentelemetry.instrumentation.asgi import OpenTelemetryMiddleware
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse

onetree.setup("app")
tracer = trace.get_tracer("app")

async def chat(request):
    user = (await request.json())["user"]
    with onetree.session(f"chat-{user}", user=user), tracer.start_as_current_span("invoke_agent a"):
        return PlainTextResponse(str(request.client.port))

def make(kind):
    app = Starlette()
    if kind == "fastapi":
        from fastapi import FastAPI
        app = FastAPI()
    app.add_route("/chat", chat, methods=["POST"])
    if kind == "mounted":
        inner, app = onetree.instrument_app(app), Starlette()
        app.mount("/", inner)
    onetree.instrument_app(app)
    return OpenTelemetryMiddleware(app) if kind == "wrapped" else app

async def ask(kind):
    listener = socket.create_server(("127.0.0.1", 0))
    server = uvicorn.Server(uvicorn.Config(make(kind), log_level="error"))
    with tracer.start_as_current_span("start-up"):
        serving = asyncio.create_task(server.serve([listener]))
    url, ports = f"http://127.0.0.1:{listener.getsockname()[1]}/chat", set()
    async with httpx.AsyncClient(timeout=60) as http:
        for user in json.loads(os.environ["USERS"]):
            ports.add((await http.post(url, json={"user": f"{kind}-{user}", "image": "x" * 900_000})).text)
    assert len(ports) == 1, "The connection was not kept alive."
    server.should_exit = True
    await serving

for kind in os.environ["KINDS"].split():
    asyncio.run(ask(kind))
"""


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
