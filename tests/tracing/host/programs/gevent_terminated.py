"""Gets SIGTERM while gevent's event loop waits, just after a span has ended."""

from gevent import monkey

monkey.patch_all()


def main():
    import os
    import subprocess
    import time

    from opentelemetry import trace

    import onetree

    onetree.setup("a")
    trace.get_tracer("app").start_span("last").end()
    subprocess.Popen(["sh", "-c", f"sleep 0.2; kill {os.getpid()}"])
    time.sleep(30)


main()
