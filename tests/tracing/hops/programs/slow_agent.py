"""An agent of A2A 0.3 in every kind of web app. A task's id says how it ends, which is at its tenth poll."""

import json
from collections import Counter

from opentelemetry import trace

tracer = trace.get_tracer("agent")
polls = Counter()


def answer(body, token):
    """The status and the JSON for a request."""
    call = json.loads(body)
    if token == "wrong":
        return 403, {}
    if token == "breaks":
        return 500, {}
    if "method" not in call:  # A webhook's request.
        return 200, {}
    params = call["params"]
    if "message" in params:
        tracer.start_span("invoke_agent slow").end()
        task_id = params["message"].get("taskId") or params["message"]["parts"][0]["text"]
        state = "completed" if "taskId" in params["message"] else "working"
    elif call["method"] == "tasks/resubscribe":
        task_id = params["id"]
        state = "completed"
    elif call["method"] == "tasks/cancel":
        task_id = params["id"]
        state = "canceled"
    else:
        tracer.start_span("SELECT tasks").end()
        task_id = params["id"]
        polls[task_id] += 1
        state = task_id.rpartition(" ")[2] if polls[task_id] >= 10 else "working"
    task = {"kind": "task", "id": task_id, "contextId": "c", "status": {"state": state}}
    return 200, {"jsonrpc": "2.0", "id": 1, "result": task}


def starlette(app=None):
    from starlette.applications import Starlette
    from starlette.responses import JSONResponse

    async def endpoint(request):
        status, document = answer(await request.body(), request.headers.get("authorization"))
        return JSONResponse(document, status)

    app = app or Starlette()
    app.add_route("/{rest:path}", endpoint, methods=["POST"])
    return app


def fastapi():
    from fastapi import FastAPI

    return starlette(FastAPI())


def stock_instrumented():
    from opentelemetry.instrumentation.starlette import StarletteInstrumentor

    app = starlette()
    StarletteInstrumentor.instrument_app(app)
    return app


def asgi_function():
    async def app(scope, receive, send):
        token = dict(scope["headers"]).get(b"authorization", b"").decode()
        status, document = answer((await receive())["body"], token)
        headers = [(b"content-type", b"application/json")]
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": json.dumps(document).encode()})

    return app


def wsgi_function():
    def app(environ, start_response):
        body = environ["wsgi.input"].read(int(environ["CONTENT_LENGTH"]))
        status, document = answer(body, environ.get("HTTP_AUTHORIZATION"))
        start_response(f"{status} -", [("Content-Type", "application/json")])
        yield from (character.encode() for character in json.dumps(document))

    return app


def flask():
    from flask import Flask, request

    app = Flask("agent")

    @app.post("/<path:rest>")
    def endpoint(rest):
        status, document = answer(request.get_data(), request.headers.get("authorization"))
        return document, status

    return app


def django():
    from django.conf import settings
    from django.core.wsgi import get_wsgi_application
    from django.http import JsonResponse
    from django.urls import path

    def endpoint(request, rest):
        status, document = answer(request.body, request.headers.get("authorization"))
        return JsonResponse(document, status=status, json_dumps_params={"indent": 40})  # Worth compressing.

    globals()["urlpatterns"] = [path("<path:rest>", endpoint)]
    middleware = ["django.middleware.gzip.GZipMiddleware"]
    settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"], MIDDLEWARE=middleware)
    return get_wsgi_application()
