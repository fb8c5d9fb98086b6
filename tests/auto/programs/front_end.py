"""Knows nothing of onetree. It asks an agent once for itself, and then for a user: `SERVER AGENT_URL`."""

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


ask()
app = unknown_framework
if SERVER == "flask":
    from flask import Flask

    app = Flask("front")
    app.get("/")(ask)
server = make_server("127.0.0.1", 0, app)
threading.Thread(target=server.serve_forever, daemon=True).start()
urllib.request.urlopen(f"http://127.0.0.1:{server.server_port}").read()
