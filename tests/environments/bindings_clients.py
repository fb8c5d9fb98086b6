"""Calls the agent at URL through each HTTP client library, with the stock instrumentors on: `URL STRANGER`.

Each call is one trace. STRANGER is a server that is no peer.
"""

import asyncio
import sys
from contextlib import contextmanager

import aiohttp
import bindings_sdk1
import grpc
import httpx
import httpx2
import requests
from bindings_peer import Echo
from opentelemetry import trace
from opentelemetry.instrumentation.aiohttp_client import AioHttpClientInstrumentor
from opentelemetry.instrumentation.httpx import HTTPXClientInstrumentor
from opentelemetry.instrumentation.requests import RequestsInstrumentor

import onetree

URL, STRANGER = sys.argv[1:]
HEADERS = {"A2A-Version": "1.0"}
onetree.setup("caller", peers=[URL])
for instrumentor in (AioHttpClientInstrumentor, HTTPXClientInstrumentor, RequestsInstrumentor):
    instrumentor().instrument()


@contextmanager
def scenario(name):
    with onetree.session("chat-1", user="ada"), trace.get_tracer("peer").start_as_current_span(name):
        yield


def params(question):
    return {"message": {"messageId": question, "role": "ROLE_USER", "parts": [{"text": question}]}}


def rpc(method, question):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params(question)}


def ask_synchronously(name, client):
    with scenario(name):
        client.post("/", json=rpc("SendMessage", "Hello"))
        with client.stream("POST", "/rest/message:stream", json=params("fail")) as response:
            list(response.iter_lines())
        with client.stream("POST", "/", json=rpc("SendStreamingMessage", "wait")) as response:
            next(line for line in response.iter_lines() if "You said" in line)


async def ask(name, client, *, can_leave=True):
    with scenario(name):
        await client.post("/", json=rpc("SendMessage", "Hello"))
        async with client.stream("POST", "/rest/message:stream", json=params("fail")) as response:
            await response.aread()
        if can_leave:
            async with client.stream("POST", "/", json=rpc("SendStreamingMessage", "wait")) as response:
                async for line in response.aiter_lines():
                    if "You said" in line:
                        break


async def main():
    for library in (httpx, httpx2):
        ask_synchronously(f"{library.__name__}.Client", library.Client(base_url=URL, headers=HEADERS))
        await ask(f"{library.__name__}.AsyncClient", library.AsyncClient(base_url=URL, headers=HEADERS))

    app = onetree.instrument_app(bindings_sdk1.serve(Echo(), "http://echo", grpc.aio.server(), "unused"))
    client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://echo", headers=HEADERS)
    await ask("ASGITransport", client, can_leave=False)  # This transport waits for the whole response.

    calls = {"/": rpc("SendMessage", "Hello"), "/rest/message:send": params("Hello")}
    with scenario("requests"):
        for path, body in calls.items():
            requests.post(URL + path, json=body, headers=HEADERS)
    async with aiohttp.ClientSession(headers=HEADERS) as http:
        with scenario("aiohttp"):
            for path, body in calls.items():
                await (await http.post(URL + path, json=body)).read()
        with scenario("a stranger"):
            await (await http.post(STRANGER, json=calls["/"])).read()
            for library in (requests, httpx, httpx2):
                library.post(STRANGER, json=calls["/"])

    with scenario("another API"):
        httpx.get(f"{URL}/todo/tasks/7")
        httpx.post(f"{URL}/todo/tasks/7:cancel")


asyncio.run(main())
