"""What a long history costs: for one span, and for each turn of a conversation of 100 turns.

The texts are source code about authentication, which is as slow to mask as real text gets. Times are CPU
times, so a busy machine changes them little.
"""

import asyncio
import json
import statistics
import sys
import tempfile
import time
from itertools import count
from pathlib import Path

import botocore
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from strands import Agent, tool
from strands.agent.conversation_manager import NullConversationManager

import onetree
from benchmarks.sink import Sink
from onetree.agents.offline import OfflineModel
from tests.harness.processes import World

TURNS = 100
SHOWN_TURNS = (1, 10, 25, 50, 100)
FILES = [Path(botocore.__file__).with_name(f"{name}.py") for name in ("credentials", "tokens", "auth")]
CODE = "".join(file.read_text() for file in FILES)
_reads = count()


@tool
async def read_file() -> str:
    """Read the next 10 kB of source code."""
    return new_code()


def new_code():
    """No two are the same, so none has been masked before."""
    start = next(_reads) * 7919 % (len(CODE) - 10_000)
    return CODE[start : start + 10_000]


class Reader(OfflineModel):
    """Reads one file for each question, and then answers."""

    async def stream(self, messages, *args, **kwargs):
        await asyncio.sleep(0)  # A real model lets the loop run here.
        has_read = "toolResult" in messages[-1]["content"][0]
        yield {"messageStart": {"role": "assistant"}}
        if has_read:
            yield {"contentBlockDelta": {"delta": {"text": "It signs the request."}}}
        else:
            use = {"name": "read_file", "toolUseId": f"call{len(messages)}"}
            yield {"contentBlockStart": {"start": {"toolUse": use}}}
            yield {"contentBlockDelta": {"delta": {"toolUse": {"input": "{}"}}}}
        yield {"contentBlockStop": {}}
        yield {"messageStop": {"stopReason": "end_turn" if has_read else "tool_use"}}
        usage = {"inputTokens": 100, "outputTokens": 20, "totalTokens": 120}
        yield {"metadata": {"usage": usage, "metrics": {"latencyMs": 1}}}


async def conversation():
    """Each turn's time on the loop and in all threads, and the longest that the loop ran nothing else."""
    stalls = []

    async def watch():
        while True:
            started = time.thread_time()
            await asyncio.sleep(0)
            stalls.append(time.thread_time() - started)

    keep_all = NullConversationManager()
    agent = Agent(Reader(), tools=[read_file], conversation_manager=keep_all, callback_handler=None)
    await agent.invoke_async("This turn warms up.")
    agent.messages.clear()
    watcher = asyncio.create_task(watch())
    turns = []
    in_all_threads = time.process_time()
    for number in range(TURNS):
        started = time.thread_time()
        await agent.invoke_async(f"What does file {number} do?")
        turns.append(time.thread_time() - started)
    watcher.cancel()
    onetree.flush()
    return {"turns": turns, "stall": max(stalls), "total": time.process_time() - in_all_threads}


def one_span(messages):
    """The median time of ending a span with a history of new messages, and of parsing that history."""
    ends = []
    parses = []
    for _ in range(15):
        parts = [[{"type": "text", "content": new_code()}] for _ in range(messages)]
        history = json.dumps([{"role": "tool", "parts": each} for each in parts])
        span = trace.get_tracer("app").start_span("chat", attributes={"gen_ai.input.messages": history})
        started = time.thread_time()
        span.end()
        ends.append(time.thread_time() - started)
        started = time.thread_time()
        json.loads(history)
        parses.append(time.thread_time() - started)
    return statistics.median(ends), statistics.median(parses)


def measure(part):
    if part == "stock":
        trace.set_tracer_provider(TracerProvider())
    elif part != "untraced":
        onetree.setup("coder", store=True)
    if part == "span":
        return {messages: one_span(messages) for messages in (6, 100, 400)}
    return asyncio.run(conversation())


def main():
    with tempfile.TemporaryDirectory() as folder, Sink() as sink, World(Path(folder), **sink.env) as world:

        def run(part):
            shared = {
                "PYTHONPATH": str(Path.cwd()),
                "OTEL_SEMCONV_STABILITY_OPT_IN": "gen_ai_latest_experimental",
            }
            done = world.execute(sys.executable, "-m", __spec__.name, part, **shared)
            done.check_returncode()
            return json.loads(done.stdout)

        print("\n| one span with a new history of | ending it, ms | one parse, ms |\n|---|--:|--:|")
        for messages, (end, parse) in run("span").items():
            print(f"| {int(messages) * 10:,} kB | {end * 1000:.1f} | {parse * 1000:.1f} |")

        heading = " | ".join(f"turn {number}" for number in SHOWN_TURNS)
        print(f"\n| ms on the loop | {heading} | longest stall | all turns, all threads |")
        print("|---|" + "--:|" * (len(SHOWN_TURNS) + 2))
        titles = {"untraced": "untraced", "stock": "Strands' spans, sent nowhere", "onetree": "onetree"}
        for part, title in titles.items():
            found = run(part)
            seconds = [
                *(found["turns"][number - 1] for number in SHOWN_TURNS),
                found["stall"],
                found["total"],
            ]
            print(f"| {title} |", *(f"{each * 1000:,.0f} |" for each in seconds), flush=True)


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(measure(sys.argv[1])))
    else:
        main()
