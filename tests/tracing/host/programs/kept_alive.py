"""Serves large requests of several USERS on one connection, under each of the KINDS of app."""

import asyncio
import json
import os
import socket

import httpx
import uvicorn
from opentelemetry import trace
from opentelemetry.instrumentation.asgi import OpenTelemetryMiddleware
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse

import onetree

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
