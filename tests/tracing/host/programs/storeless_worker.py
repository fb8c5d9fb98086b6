"""Has a store, and gives a job to a spawned worker that has none."""

import multiprocessing

from opentelemetry import trace

import onetree


def look():
    onetree.setup("worker")
    attributes = {"gen_ai.tool.name": "look", "input.value": "where?"}
    trace.get_tracer("app").start_span("execute_tool look", attributes=attributes).end()


if __name__ == "__main__":
    onetree.setup("app", store=True)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        pool.apply(look)
