"""What each way to trace costs a stock Strands server, side by side. Arguments pick set-ups by name."""

import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from itertools import product
from pathlib import Path

from benchmarks.sink import Sink
from benchmarks.turns import share_time
from onetree.analysis.tree import Tree
from onetree.testing import from_otlp
from tests.harness.client import Caller, text_of
from tests.harness.processes import ROOT, Process, World, free_port

CHILD = Path(__file__).with_name("overhead_child.py")
SET_UPS = {
    "stock server, no tracing": ("stock", "none"),
    "stock server, unfiltered": ("stock", "unfiltered"),
    "stock server, dropping by name": ("stock", "by-name"),
    "stock server, a2a-sdk's switch": ("stock", "switch"),
    "stock server, that switch and `exclude_spans`": ("stock", "switches"),
    "stock server, Langfuse SDK's filter": ("stock", "langfuse"),
    "stock server, onetree": ("stock", "onetree"),
}
OWN_CHILDREN = {
    "onetree's child, no tracing": ("onetree", "none"),
    "onetree's child, onetree": ("onetree", "onetree"),
}
"""These two are measured by `rivals.py`."""
CASES = [(200, "sent"), (200, "streamed")]
ROUNDS, SECONDS_A_ROUND = 7, 1


class Child:
    def __init__(self, stack, name):
        self.name, (self.server, tracing) = name, (SET_UPS | OWN_CHILDREN)[name]
        self.sink = stack.enter_context(Sink())
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        world, port = World(folder, **self.sink.env), free_port()
        world.env["OTEL_INSTRUMENTATION_A2A_SDK_ENABLED"] = str(tracing not in ("none", "switch", "switches"))
        command = sys.executable, CHILD, self.server, tracing, str(port)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        env = world.environment(PYTHONPATH=ROOT)
        started = stack.enter_context(subprocess.Popen(command, cwd=world.folder, env=env, **pipes))
        self.process = Process(started, Path("/dev/null"), port)
        self.caller, self._cpu = Caller(self.process.url), 0.0

    def cpu(self):
        print(file=self.process.stdin, flush=True)
        return float(self.process.stdout.readline())

    def ask(self, chunks, how):
        if how == "sent":
            answer = text_of(self.caller.send(str(chunks)))
        else:
            with self.caller.stream(str(chunks)) as events:
                answer = text_of(*events)
        assert answer.count("word") == chunks

    def usage(self):
        """CPU milliseconds, spans, kilobytes and orphans since the last call."""
        before, self._cpu = self._cpu, self.cpu()
        sent = b"".join(request.body for request in self.sink.requests)
        self.sink.requests.clear()
        tree = Tree(from_otlp(sent))
        return (self._cpu - before) * 1000, len(tree.spans), len(sent) / 1000, len(tree.orphans)


def one_round(children, case):
    """Each child's usage per request."""
    for child in children:
        child.usage()
    calls = share_time(children, SECONDS_A_ROUND, lambda child: child.ask(*case))
    time.sleep(0.05)  # the last spans end after the answer has arrived
    return {child: [each / calls[child] for each in child.usage()] for child in children}


def measure(names):
    rounds = defaultdict(list)
    with ExitStack() as stack:
        children = [Child(stack, name) for name in names]
        for child in children:
            child.process.ready("/.well-known/agent-card.json")
        for how in ("sent", "streamed"):
            one_round(children, (20, how))
        for _, case in product(range(ROUNDS), CASES):
            for child, usage in one_round(children, case).items():
                rounds[child.name, case].append(usage)
    return rounds


def main(words):
    names = [name for name in SET_UPS if all(word in name for word in words)]
    rounds = measure(names)

    def median(name, case, column):
        return statistics.median(each[column] for each in rounds[name, case])

    def cpu(name, case):
        untraced = rounds.get(("stock server, no tracing", case), rounds[name, case])
        ratio = statistics.median(
            each[0] / base[0] for each, base in zip(rounds[name, case], untraced, strict=True)
        )
        return f"{median(name, case, 0):,.1f} ({ratio:.2f})"

    def volume(name, case):
        return " / ".join(f"{median(name, case, column):,.0f}" for column in (1, 2, 3))

    for title, cell in (("CPU ms (times the same server untraced)", cpu), ("spans / kB / orphans", volume)):
        print(f"\n| {title} |", *(f"{chunks:,} chunks, {how} |" for chunks, how in CASES))
        print("|---|" + "--:|" * len(CASES))
        for name in names:
            if cell is cpu or SET_UPS[name][1] != "none":
                print(f"| {name} |", *(f"{cell(name, case)} |" for case in CASES))


if __name__ == "__main__":
    main(sys.argv[1:])
