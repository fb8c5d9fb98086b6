"""Small traces for the tests, written as nested calls."""

import io
from contextlib import closing
from itertools import count

from onetree import default_rules
from onetree.analysis.checks import check
from onetree.analysis.formats import files
from onetree.analysis.formats.otlp_json import json_lines
from onetree.analysis.tree import Tree
from onetree.export.otlp import to_otlp
from onetree.export.store import Store, Waiting
from onetree.tracing.span import Span

START = 1_767_225_600 * 10**9  # 2026-01-01 00:00 UTC
MS = 10**6
IN, OUT, SESSION = "gen_ai.usage.input_tokens", "gen_ai.usage.output_tokens", "session.id"
STRANDS, SDK, STARLETTE = (
    "strands.telemetry.tracer",
    "a2a-python-sdk",
    "opentelemetry.instrumentation.starlette",
)
_numbers = count(1)


def node(name, *children, attributes=None, **fields):
    """A span and those below it. `service` holds for them too, and the rest are `Span`'s fields."""
    return name, children, attributes or {}, fields


def trace(top, *, session="s1", start=START):
    """The spans of `top`, a millisecond apart, each with the session unless it has one of its own."""
    trace_id, clock, spans = f"{next(_numbers):04x}".ljust(32, "a"), count(start, MS), []

    def add(parent_id, resource, name, children, attributes, fields):
        fields = {"parent_id": parent_id, **fields}
        resource = {"service.name": fields.pop("service")} if "service" in fields else resource
        attributes = {key: v for key, v in {SESSION: session, **attributes}.items() if v is not None}
        span = Span(
            trace_id,
            f"{next(_numbers):016x}",
            name=name,
            start=next(clock),
            end=0,
            resource=resource,
            attributes=attributes,
            **fields,
        )
        spans.append(span)
        for child in children:
            add(span.id, resource, *child)
        span.end = next(clock)

    add(None, {"service.name": "parent"}, *top)
    return spans


def agent(name, *children, attributes=None, **fields):
    given = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": name, **(attributes or {})}
    return node(f"invoke_agent {name}", *children, attributes=given, **{"scope": STRANDS, **fields})


def chat(read=100, written=10, *children, attributes=None, **fields):
    given = {"gen_ai.operation.name": "chat", IN: read, OUT: written, **(attributes or {})}
    return node("chat", *children, attributes=given, **{"scope": STRANDS, **fields})


def tool(name, *children, attributes=None, **fields):
    given = {"gen_ai.operation.name": "execute_tool", **(attributes or {})}
    return node(f"execute_tool {name}", *children, attributes=given, scope=STRANDS, **fields)


def hop(kind, *children, state="TASK_STATE_COMPLETED", attributes=None, **fields):
    given = {"a2a.method.name": "SendMessage", "a2a.task.state": state, "gen_ai.agent.name": "child"}
    return node("SendMessage", *children, attributes=given | (attributes or {}), kind=kind, **fields)


def post(kind, *children, port=9001, **fields):
    given = {"http.method": "POST", "http.url": f"http://127.0.0.1:{port}/"}
    scope = STARLETTE if kind == "server" else "opentelemetry.instrumentation.httpx"
    return node("POST", *children, attributes=given, kind=kind, scope=scope, **fields)


def stock_question(chunks=6):
    """A parent and a child as stock instrumentation traces them. The model calls use 330 tokens."""
    per_chunk = [
        node(f"a2a.server.events.event_queue.EventQueue.{verb}_event", scope=SDK)
        for verb in ("enqueue", "dequeue")
    ]
    child = agent("child", chat(200, 20), attributes={IN: 200, OUT: 20})
    handler = node("a2a.server.request_handlers.on_message_send", *per_chunk * chunks, child, scope=SDK)
    server = post("server", handler, node("POST http send", scope=STARLETTE), service="child")
    sending = node(
        "a2a.client.transports.jsonrpc.JsonRpcTransport.send_message", post("client", server), scope=SDK
    )
    asked = {IN: 100, OUT: 10, "input.value": "How do hooks work?"}
    return trace(agent("parent", chat(), tool("a2a_send_message", sending), attributes=asked))


def read(data):
    return files.read(io.BytesIO(data.encode() if isinstance(data, str) else data), "f")


def saved(path, spans):
    path.write_text("".join(json_lines(spans)), encoding="utf-8")
    return path


def store(home, *traces):
    """Adds the traces to the store in `home`, as an agent's process does."""
    with closing(Store(home)) as opened:
        opened.add([Waiting(span.trace_id, to_otlp([span])) for spans in traces for span in spans])


def findings(spans):
    """Each finding's code, with the names of its spans."""
    return [
        (found.code, [span.name for span in found.spans]) for found in check(Tree(spans), default_rules())
    ]
