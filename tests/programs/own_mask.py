"""A rules file with a masking function. As a program, it ends one span with its argument as a note."""

import sys

from opentelemetry import trace

import onetree


def mask(text):
    return text.replace("Ada", "<NAME>")


if __name__ == "__main__":
    if "--twice" in sys.argv:
        onetree.setup("app")
    onetree.setup("app", mask=mask)
    trace.get_tracer("app").start_span("work", attributes={"note": sys.argv[1]}).end()
