"""Lets a timeout interrupt a tool."""

import asyncio
import contextlib

from opentelemetry import trace
from traced_app import note, tracer


async def tool():
    span = tracer.start_span("execute_tool slow")
    note("before")
    try:
        await asyncio.sleep(60)
    finally:
        note("cleaning up")
        span.set_status(trace.StatusCode.OK)
        span.end()


async def main():
    with tracer.start_as_current_span("carries on"), contextlib.suppress(TimeoutError):
        await asyncio.wait_for(tool(), 0.01)


asyncio.run(main())
