"""The limits of size in `docs/guarantees.md`."""

from tests.harness.collector import Collector


def test_a_message_over_32_mb_passes_through_unread(world):
    program = """
import asyncio, json, httpx, onetree
from starlette.applications import Starlette
from starlette.responses import Response

LIMIT = 32 << 20
def padded(value, size):
    return json.dumps(dict(jsonrpc="2.0", id=1, **value)).encode().ljust(size)
def message(text):
    return dict(kind="message", role="user" if text == "question" else "agent", messageId="1", parts=[dict(kind="text", text=text)])

async def serve(request):
    size, kind = int(request.query_params["size"]), request.query_params["kind"]
    answer = padded(dict(result=message("answer")), size)
    answer = b"data:" + answer + b"\\n\\n" if kind == "text/event-stream" else answer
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
            question = padded(dict(method="message/send", params=dict(message=message("question"))), asked)
            with onetree.session(name):
                reply = await http.post("http://127.0.0.1/", params=dict(size=size, kind=kind), content=question)
            assert int(reply.headers["got"]) == asked
            assert padded(dict(result=message("answer")), size) in reply.content

onetree.setup("app")
asyncio.run(main())
"""
    with Collector() as collector:
        done = world.python(program, **collector.env)
    assert (done.returncode, done.stderr) == (0, "")
    read = {}
    for span in collector.spans():
        for key in ("input.value", "output.value"):
            read.setdefault(span.attributes.get("session.id"), []).append(span.attributes.get(key))
    assert "question" not in read.pop("long question", []) + read.pop(None, [])
    assert read == {
        "at the limit": ["question", "answer"] * 2,
        "long answer": ["question", None] * 2,
        "long event": ["question", None] * 2,
    }


def test_a_value_keeps_64_000_characters_and_a_span_600_000(world):
    program = """
import onetree
from opentelemetry import trace
onetree.setup("app")
for name, values in (("one", ["ab " * 21_333 + "c", "ab " * 30_000]), ("many", ["ab " * 20_000] * 12)):
    trace.get_tracer("app").start_span(name, attributes={f"v{n}": v for n, v in enumerate(values)}).end()
"""
    with Collector() as collector:
        world.python(program, **collector.env)
    one, many = (
        [value.partition("…[cut: ") for key, value in span.attributes.items() if key[0] == "v"]
        for span in collector.spans()
    )
    assert [(len(kept), mark) for kept, _, mark in one] == [(64_000, ""), (64_000, "26,000 more characters]")]
    assert [len(kept) for kept, _, _ in many] == [60_000] * 10 + [200] * 2
