"""`make by-hand`: starts the child, asks the parent one question, and prints the tree that they exported."""

import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span

HERE = Path(__file__).parent
spans: list[Span] = []


class Backend(BaseHTTPRequestHandler):
    """The smallest OTLP endpoint."""

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
            for scope in resource.scope_spans:
                spans.extend(scope.spans)
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_: object) -> None:
        pass


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def wait_for(child: subprocess.Popen[bytes], port: int) -> None:
    while child.poll() is None:
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.1)
    sys.exit("The child did not start.")


def print_children(parent: Span, indent: str = "") -> None:
    children = [span for span in spans if span.parent_span_id == parent.span_id]
    for child in children:
        is_last = child is children[-1]
        print(indent + ("└─ " if is_last else "├─ ") + child.name)
        print_children(child, indent + ("   " if is_last else "│  "))


def main(question: str = "What is baggage?") -> int:
    backend = HTTPServer(("127.0.0.1", 0), Backend)
    threading.Thread(target=backend.serve_forever, daemon=True).start()
    os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"] = f"http://127.0.0.1:{backend.server_port}"
    os.environ["no_proxy"] = f"127.0.0.1,{os.environ.get('no_proxy') or os.environ.get('NO_PROXY', '')}"

    port = free_port()
    with subprocess.Popen([sys.executable, HERE / "child.py", "--port", str(port)]) as child:
        try:
            wait_for(child, port)
            asked = subprocess.run(
                [sys.executable, HERE / "parent.py", "--", f"http://127.0.0.1:{port}", question]
            )
        finally:
            child.terminate()

    spans.sort(key=lambda span: span.start_time_unix_nano)
    ids = {span.span_id for span in spans}
    tops = [span for span in spans if span.parent_span_id not in ids]
    for top in tops:
        print(top.name)
        print_children(top)
    trees = "one tree" if len(tops) == 1 else f"{len(tops)} trees"
    print(f"\n{len(spans)} spans in {trees}. The tracing is in examples/by_hand/tracing.py.")
    return asked.returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:][-1:]))
