"""A collector in this process, with a clock that the test moves."""

from contextlib import closing

from onetree import default_rules
from onetree.collect import wire
from onetree.collect.collector import QUIET, Collector
from onetree.export.otlp import from_otlp, to_otlp
from onetree.export.store import Store
from onetree.tracing.policy import Policy

WAIT = 900


def otlp(spans):
    return b"".join(to_otlp([span]) for span in spans)


class Collecting:
    def __init__(self, home, policy=None, destinations=(), max_bytes=1e9, sampling=None):
        self.home, self.now = home, 1000.0
        self._start = lambda: Collector(
            home,
            policy or Policy(default_rules()),
            destinations,
            wait=WAIT,
            max_bytes=max_bytes,
            max_age=1e9,
            sampling=sampling,
            clock=lambda: self.now,
        )
        self.collector = self._start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.collector.close()

    def restart(self):
        self.collector.close()
        self.collector = self._start()

    def send(self, spans):
        return self.collector.take(wire.from_protobuf(spans if isinstance(spans, bytes) else otlp(spans)))

    def wait(self, seconds=QUIET):
        self.now += seconds
        while self.collector.release():
            pass

    def stored(self):
        """Every row of the store, repeats included."""
        with closing(Store(self.home)) as store:
            return from_otlp(b"".join(map(store.trace, store.latest())))

    def unsent(self, destination="backend"):
        """The spans that are on their way to a destination."""
        with closing(Store(self.home)) as store:
            return from_otlp(b"".join(span.data for span in store.unsent(destination, 10**9)))
