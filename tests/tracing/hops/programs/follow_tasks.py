"""Serves the slow agent in each of the KINDS of app, and follows its tasks in several ways.

Each task's id is "WAY END", and the session is the same, so that a test can tell whose trace is whose.
"""

import json
import os
import socket
import threading
import urllib.request
from contextlib import nullcontext, suppress
from functools import partial
from wsgiref import simple_server

import httpx
import slow_agent
import uvicorn
from opentelemetry import propagate, trace

import onetree
from onetree.tracing.host.apps import is_asgi

onetree.setup("app", rules=onetree.Rules(onetree.rename("plain", to="{name}"), *onetree.default_rules()))
http = httpx.Client(trust_env=False, timeout=60)


def serve(app):
    if is_asgi(app):
        listener = socket.create_server(("127.0.0.1", 0))
        run = partial(uvicorn.Server(uvicorn.Config(app, log_level="error", lifespan="off")).run, [listener])
    else:
        server = simple_server.make_server("127.0.0.1", 0, app)
        listener = server.socket
        run = server.serve_forever
    threading.Thread(target=run, daemon=True).start()
    return f"http://127.0.0.1:{listener.getsockname()[1]}"


def traced(url, document, **headers):
    http.post(url, json=document, headers=headers)


def untraced(url, document, **headers):
    headers["accept-encoding"] = "gzip"
    with suppress(urllib.error.HTTPError):
        urllib.request.urlopen(urllib.request.Request(url, json.dumps(document).encode(), headers)).read()


def rpc(method, **params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


def message(text, **fields):
    return rpc("message/send", message={"role": "user", "parts": [{"kind": "text", "text": text}], **fields})


def send_and_poll(post, task_id, around=None):
    with onetree.session(task_id), around or nullcontext():
        post(message(task_id), baggage=f"session.id={task_id.replace(' ', '%20')}")
        if around:
            poll(post, task_id)
    if not around:
        poll(post, task_id)


def poll(post, task_id):
    for _ in range(12):
        post(rpc("tasks/get", id=task_id))


def relay(rewrite, environ, start_response):
    """A WSGI app that passes a call on to the agent, with a span of its own, not sampled, in `traceparent`."""
    version, trace_id, _, _ = environ["HTTP_TRACEPARENT"].split("-")
    headers = {
        "traceparent": f"{version}-{trace_id}-{'b' * 16}-00",
        "tracestate": environ["HTTP_TRACESTATE"],
        "baggage": environ["HTTP_BAGGAGE"],
    }
    body = rewrite(environ["wsgi.input"].read(int(environ["CONTENT_LENGTH"])))
    with urllib.request.urlopen(urllib.request.Request(f"{url}/agent", body, headers)) as response:
        start_response("200 OK", [("content-type", response.headers["content-type"])])
        return [response.read()]


for kind in os.environ["KINDS"].split():
    url = serve(onetree.instrument_app(getattr(slow_agent, kind)()))
    send_and_poll(partial(untraced, f"{url}/agent"), f"{kind} completed")

ours = partial(traced, f"{url}/agent")
theirs = partial(untraced, f"{url}/agent")
send_and_poll(ours, "no span completed")
send_and_poll(ours, "in a tool failed", slow_agent.tracer.start_as_current_span("execute_tool ask"))

with onetree.session("private completed"), slow_agent.tracer.start_as_current_span("execute_tool ask"):
    with onetree.session("private completed", content=False):
        ours(message("private completed"))
    poll(ours, "private completed")

send_and_poll(ours, "replied input-required")
with onetree.session("the reply"):
    ours(message("Yes.", taskId="replied input-required"))

poll(theirs, "sent to another replica completed")

with onetree.session("cancelled"):
    ours(message("cancelled"))
with onetree.session("refused"):
    for post in (ours, theirs):
        post(rpc("tasks/cancel", id="cancelled"), authorization="wrong", baggage="session.id=refused")
        post(rpc("tasks/get", id="cancelled"), authorization="wrong", baggage="session.id=refused")
ours(rpc("tasks/cancel", id="cancelled"))

with onetree.session("pushed"):
    ours(message("pushed"))
push = {"kind": "task", "id": "pushed", "status": {"state": "completed"}}
untraced(f"{url}/hook", push)
untraced(f"{url}/hook", push, authorization="wrong", baggage="session.id=refused")

with onetree.session("handed over", user="ann"), slow_agent.tracer.start_as_current_span("execute_tool ask"):
    ours(message("handed over"))
    handed = {}
    propagate.inject(handed)
untraced(f"{url}/hook", push | {"id": "handed over", "contextId": "c"}, **handed)
theirs(rpc("tasks/cancel", id="handed over"), **handed)

with onetree.session("broken"):
    ours(message("broken"))
ours(rpc("tasks/get", id="broken"), authorization="breaks")

with onetree.session("resumed"):
    ours(message("resumed"))
for post in (ours, theirs):
    post(rpc("tasks/resubscribe", id="resumed"))

front_door = serve(partial(relay, lambda body: body))
with onetree.session("platform"), slow_agent.tracer.start_as_current_span("execute_tool ask"):
    traced(front_door, message("platform", messageId="m1"))
    traced(front_door, rpc("tasks/cancel", id="platform"))
with onetree.session("stock agent"), slow_agent.tracer.start_as_current_span("execute_tool ask"):
    traced(
        serve(partial(relay, lambda body: body.replace(b"m1", b"m2"))), message("stock agent", messageId="m1")
    )

with trace.use_span(trace.NonRecordingSpan(trace.SpanContext(1, 1, False))):
    ours(message("unsampled completed"))
poll(ours, "unsampled completed")

with onetree.session("health"):
    traced(f"{url}/agents/health", message("health"))
with onetree.session("JSON-RPC at a path"):
    traced(f"{url}/v1/message:send", message("path"))
with onetree.session("no call"):
    untraced(f"{url}/chat", {}, baggage="session.id=no%20call")

# Each server takes one more request, and so has ended the spans of the last one.
untraced(f"{url}/chat", {}, baggage="session.id=last")
