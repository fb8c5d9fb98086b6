"""A small HTTP server on loopback, on which the doubles are built."""

import gzip
import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit


class Request(BaseHTTPRequestHandler):
    def handle_any(self):
        self.body = b"".join(self._pieces())
        if self.headers.get("content-encoding") == "gzip":
            self.body = gzip.decompress(self.body)
        self.route, self.query = urlsplit(self.path).path, dict(parse_qsl(urlsplit(self.path).query))
        self.hung_up = False
        self.server.double.requests.append(self)
        with suppress(ConnectionError):
            self.server.double.answer(self)

    def _pieces(self):
        if self.headers.get("transfer-encoding") != "chunked":
            yield self.rfile.read(int(self.headers.get("content-length", 0)))
            return
        while size := int(self.rfile.readline(), 16):
            yield self.rfile.read(size)
            self.rfile.readline()
        self.rfile.readline()

    do_GET = do_POST = do_DELETE = handle_any
    disable_nagle_algorithm = True

    @property
    def json(self):
        return json.loads(self.body)

    def reply(self, status=200, body=None, headers=None):
        data = body if isinstance(body, bytes) else json.dumps({} if body is None else body).encode()
        self.stream([data], status, {"content-length": len(data), **(headers or {})})

    def stream(self, chunks, status=200, headers=None):
        self.send_response(status)
        for name, value in {"content-type": "application/json", **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        try:
            for chunk in chunks:
                self.wfile.write(chunk)
        except ConnectionError:
            self.hung_up = True

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


class Double:
    """Records every request. Give it an `answer` function, or subclass it."""

    def __init__(self, answer=None, port=0, tls=None):
        self.requests = []
        if answer:
            self.answer = answer
        self._server = _Server(("127.0.0.1", port), Request)
        self._server.double = self
        self.port = self._server.server_port
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self.port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def answer(self, request):
        request.reply()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
