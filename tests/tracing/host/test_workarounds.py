"""Each test shows a library's behaviour without onetree. When one fails, its workaround can go."""

import asyncio
from contextlib import suppress
from pathlib import Path

import httpx
import pytest
from opentelemetry.instrumentation.httpx import HTTPXClientInstrumentor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from strands import Agent
from strands.telemetry import tracer as strands_tracer

from onetree.agents.offline import OfflineModel
from tests.harness.doubles import Double

pytestmark = pytest.mark.fast

PROGRAMS = Path(__file__).with_name("programs")


@pytest.fixture
def stock():
    provider, exporter = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    return provider, lambda: [span.name for span in exporter.get_finished_spans()]


def test_the_httpx_span_ends_before_the_body_is_read(stock):
    provider, ended = stock
    with Double() as server, httpx.Client(trust_env=False) as http:
        HTTPXClientInstrumentor.instrument_client(http, tracer_provider=provider)
        with http.stream("POST", server.url):
            assert ended() == ["POST"]


def test_strands_leaves_spans_open_on_cancel(stock, monkeypatch):
    class Cancelled(OfflineModel):
        async def stream(self, *args, **kwargs):
            asyncio.current_task().cancel()
            yield await asyncio.sleep(60)

    provider, ended = stock
    monkeypatch.setattr(strands_tracer.get_tracer(), "tracer", provider.get_tracer("strands"))
    with suppress(asyncio.CancelledError):
        asyncio.run(Agent(name="a", model=Cancelled(), callback_handler=None).invoke_async("hello"))
    assert ended() == ["invoke_agent a"]


def test_strands_loses_the_size_of_an_image():
    stock_serialize = strands_tracer.JSONEncoder().encode
    assert stock_serialize({"bytes": b"1234"}) == '{"bytes": "<replaced>"}'


def test_a_mounted_fastapi_app_traces_itself_unless_told_not_to(world):
    code = PROGRAMS / "mounted_fastapi.py"
    assert world.python(code).stdout.split() == ["/stock"]
