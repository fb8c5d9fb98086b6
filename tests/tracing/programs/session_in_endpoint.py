"""Opens a session inside a plain, a streamed and a WSGI request."""

import asyncio
import os

import httpx
from opentelemetry import trace
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse, StreamingResponse
from traced_app import note, tracer

import onetree


async def plain(request):
    with tracer.start_as_current_span("outer"), onetree.session("chat", user="ada", tags=["web"]):
        return PlainTextResponse("")


def stream(request):
    def chunks():
        with onetree.session("chat", user="ada", tags=["web"]):
            for _ in range(3):
                yield "chunk"
                note("chunk")

    return StreamingResponse(chunks())


async def main(app):
    for endpoint in (plain, stream):
        app.add_route(f"/{endpoint.__name__}", endpoint)
    async with httpx.AsyncClient(transport=httpx.ASGITransport(onetree.instrument_app(app))) as http:
        for name in ("plain", "stream"):
            await http.get(f"http://127.0.0.1/{name}")


asyncio.run(main(Starlette()))
if os.environ["FASTAPI"]:
    from fastapi import FastAPI

    asyncio.run(main(FastAPI()))
with (
    tracer.start_as_current_span("GET /wsgi", kind=trace.SpanKind.SERVER),
    onetree.session("chat", user="ada", tags=["web"]),
):
    pass
