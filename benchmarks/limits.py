"""Start-up, and exit with a dead backend."""

import socket
import tempfile
import time
from pathlib import Path

from tests.harness.processes import ONETREE, World

EXIT = Path(__file__).with_name("one_span.py")


def best_of_three(function):
    def seconds():
        started = time.perf_counter()
        function()
        return time.perf_counter() - started

    return min(seconds() for _ in range(3))


def main():
    print("\n| | seconds |\n|---|--:|")
    with tempfile.TemporaryDirectory() as folder, World(Path(folder)) as world:
        for command in ("--help", "demo"):
            seconds = best_of_three(lambda c=command: world.execute(*ONETREE, c).check_returncode())
            print(f"| `onetree {command}` | {seconds:.2f} |")
        with socket.create_server(("127.0.0.1", 0)) as silent:
            endpoint = f"http://127.0.0.1:{silent.getsockname()[1]}"
            done = world.python(EXIT, OTEL_EXPORTER_OTLP_ENDPOINT=endpoint)
            print(f"| exit, with a backend that never answers | {time.time() - float(done.stdout):.2f} |")


if __name__ == "__main__":
    main()
