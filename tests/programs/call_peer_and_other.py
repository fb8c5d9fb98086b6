"""Calls a peer and another host, filtered and raw."""

import asyncio
import sys

import httpx
from opentelemetry.instrumentation.httpx import HTTPXClientInstrumentor

import onetree

peer, other = sys.argv[1:]
onetree.setup("app", peers=[peer])
HTTPXClientInstrumentor().instrument()


async def call(url):
    async with httpx.AsyncClient(follow_redirects=True) as http:
        await http.post(url, json={"jsonrpc": "2.0", "id": 1, "method": "tasks/get", "params": {"id": "1"}})


for raw in (False, True):
    with onetree.session("private-session", user="private-user", raw=raw):
        asyncio.run(call(peer)), asyncio.run(call(other)), httpx.get(other)
