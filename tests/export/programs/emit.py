"""Ends spans: `emit.py SCENARIO [COUNT] [--linger]`. With --linger it then says so, and stays."""

import base64
import json
import os
import random
import resource
import signal
import sys
import time

from opentelemetry import trace

import onetree

FIRST_TOKEN = "gen_ai.server.time_to_first_token"
onetree.setup("app", store=True)
tracer = trace.get_tracer("app")


def plain(count, name="span", **attributes):
    for number in range(count):
        tracer.start_span(f"{name} {number}", attributes=attributes).end()


def model_calls(count):
    plain(count, **{FIRST_TOKEN: 5, "gen_ai.operation.name": "chat"})


def long_texts(count):
    plain(count, text="word " * 2000)


def on_full_disk(count):
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
    long_texts(count)


def around_poison(count):
    plain(count)
    plain(1, "poison")
    plain(count)


def around_fork(count):
    plain(count)
    is_parent = os.fork()
    plain(count)
    if is_parent:
        os.wait()


def odd_times():
    with tracer.start_as_current_span("root"):
        tracer.start_span("float time").end(end_time=time.time() * 1e9)
        plain(2, **{FIRST_TOKEN: time.time_ns()})


def huge_values():
    image = base64.b64encode(random.Random(1).randbytes(300_000)).decode()
    chat = json.dumps([{"role": "user", "content": "長い " * 500_000}], ensure_ascii=False)
    plain(1, image=json.dumps({"url": f"data:image/png;base64,{image}"}), chat=chat)
    plain(100, text="語 " * 50_000)


scenario, *rest = sys.argv[1:]
signal.signal(signal.SIGTERM, lambda *_: sys.exit())
globals()[scenario](*(int(each) for each in rest if each.isdigit()))
if "--linger" in rest:
    print("emitted", flush=True)
    time.sleep(120)
