"""What tracing costs beside a2a-sdk's own plugin, and in onetree's children. Arguments pick rows by name."""

import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from benchmarks import experts, overhead
from benchmarks.sink import Sink
from benchmarks.turns import share_time
from onetree.testing import from_otlp
from onetree.tracing import keys
from tests.harness.environments import python_of
from tests.harness.models import Models
from tests.harness.processes import Process, World, free_port, http

PROGRAM = Path(__file__).with_name("rivals_agent.py")
TRACINGS = ("none", "plugin", "onetree")
ROUNDS = 7
SECONDS_A_ROUND = 1


class Side:
    """One process of `rivals_agent.py`."""

    def __init__(self, stack, side, tracing, port):
        self.tracing = tracing
        self.sink = stack.enter_context(Sink())
        world = World(Path(stack.enter_context(tempfile.TemporaryDirectory())), **self.sink.env)
        # The rivals at their best have the SDK's own spans switched off. onetree has to see to that itself.
        env = world.environment(
            OTEL_INSTRUMENTATION_A2A_SDK_ENABLED=tracing == "onetree",
            ONETREE_AGENT_URLS=None,
            PYTHONWARNINGS="ignore",
        )
        command = [python_of("a2a1"), PROGRAM, side, tracing, str(port)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        started = stack.enter_context(subprocess.Popen(command, cwd=world.folder, env=env, **pipes))
        self.process = Process(started, Path("/dev/null"), port)

    def say(self, line):
        print(line, file=self.process.stdin, flush=True)
        return float(self.process.stdout.readline())

    def cpu(self):
        return self.say("")

    def check_spans(self, calls):
        """Both tracers must have delivered the same number of spans, with a hop for each request."""
        spans = from_otlp(b"".join(request.body for request in self.sink.requests))
        hops = [span for span in spans if span.attributes.get(keys.METHOD) == "SendStreamingMessage"]
        if self.tracing == "none":
            assert not spans
        else:
            assert len(hops) == calls, (self.tracing, len(hops), calls)
            assert len(spans) == calls * self.spans_a_request, (self.tracing, len(spans), calls)


class Agent(Side):
    spans_a_request = 5

    def __init__(self, stack, tracing):
        super().__init__(stack, "agent", tracing, free_port())
        self.process.ready("/.well-known/agent-card.json")

    def ask(self, chunks):
        message = {"messageId": "1", "role": "ROLE_USER", "parts": [{"text": str(chunks)}]}
        call = {"jsonrpc": "2.0", "id": 1, "method": "SendStreamingMessage", "params": {"message": message}}
        answer = http.post(self.process.url, json=call, headers={"A2A-Version": "1.0"})
        assert answer.text.count("word") == chunks


class Caller(Side):
    spans_a_request = 2

    def __init__(self, stack, tracing, agent):
        super().__init__(stack, "caller", tracing, agent.process.port)

    def ask(self, chunks):
        assert self.say(chunks) == chunks


def one_round(sides, chunks):
    """Each side's CPU milliseconds per request."""
    before = {side: side.cpu() for side in sides}
    for side in sides:
        side.sink.requests.clear()
    calls = share_time(sides, SECONDS_A_ROUND, lambda side: side.ask(chunks))
    time.sleep(0.05)  # The last spans end after the answer has arrived.
    costs = {side.tracing: (side.cpu() - before[side]) * 1000 / calls[side] for side in sides}
    for side in sides:
        side.check_spans(calls[side])
    return costs


def agent_on_the_sdk(stack):
    agents = [Agent(stack, tracing) for tracing in TRACINGS]
    return lambda chunks: one_round(agents, chunks)


def caller_on_the_sdk(stack):
    agent = Agent(stack, "none")
    callers = [Caller(stack, tracing, agent) for tracing in TRACINGS]
    return lambda chunks: one_round(callers, chunks)


def strands_child(stack):
    pair = [overhead.Child(stack, f"onetree's child, {tracing}") for tracing in ("no tracing", "onetree")]
    for child in pair:
        child.process.ready("/.well-known/agent-card.json")

    def measure(chunks):
        untraced, traced = overhead.one_round(pair, (chunks, "streamed")).values()
        return {"none": untraced[0], "onetree": traced[0]}

    return measure


def shipped_expert(stack):
    models = stack.enter_context(Models())
    pair = [experts.Expert(stack, models, "strands", traced) for traced in (False, True)]

    def measure(chunks):
        untraced, traced = experts.one_round(pair, chunks)
        return {"none": untraced, "onetree": traced}

    return measure


ROWS = {
    "agent on a2a-sdk 1.4": (agent_on_the_sdk, [200, 5]),
    "caller on a2a-sdk 1.4": (caller_on_the_sdk, [200, 5]),
    "minimal Strands child": (strands_child, [200]),
    "shipped expert": (shipped_expert, [200]),
}


def times_untraced(rounds, tracing):
    if tracing not in rounds[0]:
        return ""
    return f"{statistics.median(costs[tracing] / costs['none'] for costs in rounds):.2f}"


def main(words):
    print("| | chunks | CPU ms, untraced | with the SDK's plugin, times | with onetree, times |")
    print("|---|--:|--:|--:|--:|")
    for name, (start, lengths) in ROWS.items():
        if not all(word in name for word in words):
            continue
        with ExitStack() as stack:
            measure = start(stack)
            measure(20)  # The first requests fill the caches.
            for chunks in lengths:
                rounds = [measure(chunks) for _ in range(ROUNDS)]
                untraced = statistics.median(costs["none"] for costs in rounds)
                ratios = " | ".join(times_untraced(rounds, tracing) for tracing in TRACINGS[1:])
                print(f"| {name} | {chunks} | {untraced:.1f} | {ratios} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
