"""Prints the path of each span that a mounted FastAPI app makes by itself."""

import asyncio

import fastapi
import httpx
from opentelemetry import trace
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

from onetree.tracing.host.fastapi import stop_tracing


class Say(SpanProcessor):
    def on_end(self, span):
        print(span.attributes.get("url.path"))


trace.set_tracer_provider(provider := TracerProvider())
provider.add_span_processor(Say())
inner = fastapi.FastAPI()


async def outer(scope, receive, send):
    if scope["path"] == "/told":
        stop_tracing(scope)
    await inner(scope, receive, send)


for path in ("/stock", "/told"):
    asyncio.run(httpx.AsyncClient(transport=httpx.ASGITransport(outer)).get(f"http://app{path}"))
