"""What tracing costs the LangChain expert as it is shipped, with its model client and its MCP server."""

import statistics
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from itertools import count, product
from pathlib import Path

import psutil

from benchmarks.sink import Sink
from benchmarks.turns import share_time
from tests.harness.client import Caller, text_of
from tests.harness.models import Models
from tests.harness.processes import ONETREE, World, free_port

RUNTIMES, LENGTHS = ("strands", "langchain"), (200,)
ROUNDS, SECONDS_A_ROUND = 7, 2
UNTIL_SENT = 1.3
"""Spans are sent once a second, and that work must be counted."""


class Expert:
    def __init__(self, stack, models, runtime, traced):
        self.sink, self.traced = stack.enter_context(Sink()), traced
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        env = {**models.env(), **self.sink.env, "OTEL_SDK_DISABLED": not traced}
        env["OTEL_INSTRUMENTATION_A2A_SDK_ENABLED"] = traced
        world = stack.enter_context(World(folder, **env))
        port = free_port()
        child = world.start(*ONETREE, "child", "langchain", "--runtime", runtime, "--port", port, port=port)
        self.process, self.caller = psutil.Process(child.ready().pid), Caller(child.url)
        self.serials = count()

    def cpu(self):
        return sum(sum(each.cpu_times()[:2]) for each in (self.process, *self.process.children()))

    def ask(self, words):
        # Each question is new, since onetree does not mask a text that it has seen again.
        question = f"How do I trim {next(self.serials)} messages? words={words}"
        with self.caller.stream(question) as events:
            assert len(text_of(*events).split()) == words


def one_round(pair, words):
    """Each expert's CPU milliseconds per request."""
    before = {expert: expert.cpu() for expert in pair}
    calls = share_time(pair, SECONDS_A_ROUND, lambda expert: expert.ask(words))
    time.sleep(UNTIL_SENT)
    for expert in pair:
        assert bool(expert.sink.requests) == expert.traced
        expert.sink.requests.clear()
    return [(expert.cpu() - before[expert]) * 1000 / calls[expert] for expert in pair]


def main():
    rounds = defaultdict(list)
    with ExitStack() as stack:
        models = stack.enter_context(Models())
        pairs = {r: [Expert(stack, models, r, traced) for traced in (False, True)] for r in RUNTIMES}
        for pair in pairs.values():
            one_round(pair, 20)
        for _, words, runtime in product(range(ROUNDS), LENGTHS, RUNTIMES):
            rounds[runtime, words].append(one_round(pairs[runtime], words))
        print("| runtime | chunks | CPU ms, untraced | traced | times | traced child, MB |")
        print("|---|--:|--:|--:|--:|--:|")
        for runtime, words in product(RUNTIMES, LENGTHS):
            off, on = map(statistics.median, zip(*rounds[runtime, words], strict=True))
            ratio = statistics.median(traced / untraced for untraced, traced in rounds[runtime, words])
            megabytes = pairs[runtime][1].process.memory_info().rss / 1e6
            print(f"| {runtime} | {words:,} | {off:.0f} | {on:.0f} | {ratio:.2f} | {megabytes:.0f} |")


if __name__ == "__main__":
    main()
