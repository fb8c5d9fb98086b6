"""A span is in the tree and the session of the work that it belongs to, and in no other."""

import json
from importlib.util import find_spec

from tests.harness.collector import Collector

START = """
import asyncio, onetree
from opentelemetry import trace
onetree.setup("app", rules=onetree.Rules(onetree.rename("as they are", to="{name}"), *onetree.default_rules()))
tracer = trace.get_tracer("app")
def note(name):
    tracer.start_span(name).end()
"""


def spans_of(world, program, **env):
    with Collector() as collector:
        done = world.python(START + program, **collector.env, **env)
    assert (done.returncode, done.stderr) == (0, "")
    return collector.spans()


def users(spans):
    return {span.name: span.attributes.get("user.id") for span in spans}


def test_a_session_inside_an_endpoint_is_the_whole_requests(world):
    program = """
import httpx, os
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse, StreamingResponse

async def plain(request):
    with tracer.start_as_current_span("outer"), onetree.session("chat", user="ada", tags=["web"]):
        return PlainTextResponse("")

def stream(request):
    def chunks():
        with onetree.session("chat", user="ada", tags=["web"]):
            for _ in range(3):
                yield "chunk"
                note("chunk")
    return StreamingResponse(chunks())

async def main(app):
    for endpoint in (plain, stream):
        app.add_route(f"/{endpoint.__name__}", endpoint)
    async with httpx.AsyncClient(transport=httpx.ASGITransport(onetree.instrument_app(app))) as http:
        for name in ("plain", "stream"):
            await http.get(f"http://127.0.0.1/{name}")

asyncio.run(main(Starlette()))
if os.environ["FASTAPI"]:
    from fastapi import FastAPI
    asyncio.run(main(FastAPI()))
with tracer.start_as_current_span("GET /wsgi", kind=trace.SpanKind.SERVER):
    with onetree.session("chat", user="ada", tags=["web"]):
        pass
"""
    has_fastapi = bool(find_spec("fastapi"))
    spans = spans_of(world, program, FASTAPI="yes" * has_fastapi)
    each_app = ["outer", "GET /plain", "chunk", "chunk", "chunk", "GET /stream"]
    assert [span.name for span in spans] == [*each_app * (1 + has_fastapi), "GET /wsgi"]
    labels = ("session.id", "user.id", "langfuse.trace.tags")
    assert {json.dumps([span.attributes.get(key) for key in labels]) for span in spans} == {
        '["chat", "ada", ["web"]]'
    }


def test_a_generator_that_is_left_early_passes_its_user_to_nobody(world):
    program = """
async def answer(user):
    with onetree.session(user, user=user, raw=True):
        yield
        yield

def lines(user):
    with onetree.session(user, user=user):
        yield
        yield

async def main():
    with onetree.session("outer", user="outer"):
        for user in ("ada", "bob"):
            async for _ in answer(user):
                break
        await asyncio.sleep(0.01)
        note("after a break")
        assert not onetree.tracing.sessions.is_raw()
    async for _ in answer("ada"):
        break
    await asyncio.sleep(0.01)
    note("outside")
    with onetree.session("task", user="task"):
        outliving = asyncio.create_task(asyncio.to_thread(note, "in a task that outlives its block"))
    await outliving

asyncio.run(main())
next(forgotten := lines("ada"))
with onetree.session("bob", user="bob"):
    del forgotten
    note("while a forgotten generator is closed")
note("after that")
list(zip(lines("ada"), lines("bob"), strict=True))
note("after two took turns")
"""
    assert users(spans_of(world, program)) == {
        "after a break": "outer",
        "outside": None,
        "in a task that outlives its block": "task",
        "while a forgotten generator is closed": "bob",
        "after that": None,
        "after two took turns": None,
    }


def test_pools_run_each_job_in_the_tree_of_whoever_submitted_it(world):
    program = """
import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

fork = multiprocessing.get_context("fork")
async def in_executor(user):
    await asyncio.get_running_loop().run_in_executor(None, note, user)

with onetree.session("first", user="first"), tracer.start_as_current_span("first"):
    pools = [ThreadPoolExecutor(1), ThreadPool(1), ProcessPoolExecutor(1, fork), fork.Pool(1)]
    for pool in pools:
        list(pool.map(note, ["first"]))
for user in ("ada", "bob"):
    with onetree.session(user, user=user), tracer.start_as_current_span(user):
        for pool in pools:
            list(pool.map(note, [user]))
        pools[-1].apply_async(func=note, args=[user]).get()
        asyncio.run(in_executor(user))
for pool in pools:
    list(pool.map(note, ["nobody"]))
    pool.__exit__(None, None, None)
"""
    spans = spans_of(world, program, PYTHONWARNINGS="ignore::DeprecationWarning")
    roots = {span.name: span.id for span in spans if not span.parent_id and span.name != "nobody"}
    jobs = [span for span in spans if span.id not in roots.values()]
    assert sorted((span.name, span.attributes.get("user.id"), span.parent_id) for span in jobs) == [
        *[("ada", "ada", roots["ada"])] * 6,
        *[("bob", "bob", roots["bob"])] * 6,
        *[("first", "first", roots["first"])] * 4,
        *[("nobody", None, None)] * 4,
    ]


def test_a_span_that_a_timeout_interrupts_is_cancelled(world):
    program = """
async def tool():
    span = tracer.start_span("execute_tool slow")
    note("before")
    try:
        await asyncio.sleep(60)
    finally:
        note("cleaning up")
        span.set_status(trace.StatusCode.OK)
        span.end()

async def main():
    with tracer.start_as_current_span("carries on"):
        try:
            await asyncio.wait_for(tool(), 0.01)
        except TimeoutError:
            pass

asyncio.run(main())
"""
    spans = spans_of(world, program)
    assert len(spans) == 4
    assert [span.name for span in spans if span.attributes.get("onetree.cancelled")] == ["execute_tool slow"]


def test_no_way_of_setting_a_propagator_lets_the_session_out(world):
    program = """
from opentelemetry import baggage, context, propagate
from opentelemetry.baggage.propagation import W3CBaggagePropagator
from opentelemetry.propagate import get_global_textmap, inject, set_global_textmap
from opentelemetry.propagators.composite import CompositePropagator
import onetree
from onetree.tracing.propagation import to_peer

onetree.setup("app")
context.attach(baggage.set_baggage("mine", "1"))
for change in (
    set_global_textmap,
    propagate.set_global_textmap,
    lambda new: setattr(propagate, "_HTTP_TEXT_FORMAT", new),
    lambda new: set_global_textmap(CompositePropagator([get_global_textmap(), new])),
):
    change(W3CBaggagePropagator())
    with onetree.session("chat", user="ada"):
        inject(stranger := {})
        get_global_textmap().inject(other := {})
        inject(peer := {}, to_peer())
    print(stranger == other == {"baggage": "mine=1"}, "user.id=ada" in peer["baggage"])
"""
    done = world.python(program)
    assert (done.stdout, done.stderr) == ("True True\n" * 4, "")
