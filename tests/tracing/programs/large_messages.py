"""Sends and serves messages at the limit of size, and just over it."""

import asyncio
import json

import httpx
from starlette.applications import Starlette
from starlette.responses import Response

import onetree

LIMIT = 32 << 20


def padded(value, size):
    return json.dumps(dict(jsonrpc="2.0", id=1, **value)).encode().ljust(size)


def message(text):
    return {
        "kind": "message",
        "role": "user" if text == "question" else "agent",
        "messageId": "1",
        "parts": [{"kind": "text", "text": text}],
    }


async def serve(request):
    size, kind = int(request.query_params["size"]), request.query_params["kind"]
    answer = padded({"result": message("answer")}, size)
    answer = b"data:" + answer + b"\n\n" if kind == "text/event-stream" else answer
    return Response(answer, media_type=kind, headers={"got": str(len(await request.body()))})


async def main():
    app = Starlette()
    app.add_route("/", serve, methods=["POST"])
    async with httpx.AsyncClient(transport=httpx.ASGITransport(onetree.instrument_app(app))) as http:
        for name, asked, size, kind in [
            ("at the limit", LIMIT, LIMIT, "application/json"),
            ("long question", LIMIT + 1, 500, "application/json"),
            ("long answer", 500, LIMIT + 1, "application/json"),
            ("long event", 500, LIMIT + 1, "text/event-stream"),
        ]:
            question = padded({"method": "message/send", "params": {"message": message("question")}}, asked)
            with onetree.session(name):
                reply = await http.post(
                    "http://127.0.0.1/", params={"size": size, "kind": kind}, content=question
                )
            assert int(reply.headers["got"]) == asked
            assert padded({"result": message("answer")}, size) in reply.content


onetree.setup("app")
asyncio.run(main())
