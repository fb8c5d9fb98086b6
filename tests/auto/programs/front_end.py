"""Knows nothing of onetree. It asks an agent once for itself, and then for a user: `SERVER AGENT_URL`."""

import multiprocessing.connection
import socket
import subprocess
import sys
import threading
import urllib.request
from wsgiref.simple_server import make_server

import httpx

SERVER, AGENT = sys.argv[1:]


def ask():
    call = {"jsonrpc": "2.0", "id": 1, "method": "message/send", "params": {"message": {"parts": []}}}
    return httpx.post(AGENT, json=call, trust_env=False).content


def unknown_framework(environ, start_response):
    start_response("200 OK", [])
    return [ask()]


def visit(port):
    urllib.request.urlopen(f"http://127.0.0.1:{port}").read()


if SERVER == "started by a server":
    ask()
    sys.exit()
with multiprocessing.connection.Listener():  # As a pool does. That makes no server.
    ask()
app = unknown_framework
if SERVER == "flask":
    from flask import Flask

    app = Flask("front")
    app.get("/")(ask)
if SERVER == "worker":  # Flask's reloader listens, and starts a second Python that answers.
    with socket.create_server(("127.0.0.1", 0)):
        subprocess.run([sys.executable, __file__, "started by a server", AGENT], check=True)
elif SERVER == "instrumented":
    from opentelemetry.instrumentation.starlette import StarletteInstrumentor
    from starlette.applications import Starlette
    from starlette.responses import Response
    from starlette.routing import Route
    from starlette.testclient import TestClient

    app = Starlette(routes=[Route("/", lambda request: Response(ask()))])
    StarletteInstrumentor.instrument_app(app)
    TestClient(app).get("/")
elif SERVER == "gevent":
    import gevent
    from gevent.pywsgi import WSGIServer

    server = WSGIServer(("127.0.0.1", 0), app)
    server.start()
    gevent.get_hub().threadpool.apply(visit, [server.server_port])
else:
    server = make_server("127.0.0.1", 0, app)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    visit(server.server_port)
