"""Measures the table of docs/four-ways.md: the same stock agents, traced in each of four ways."""

import re
import sys
import time
from pathlib import Path

import pytest

from onetree.analysis.tree import Tree
from tests.harness.collector import Collector
from tests.harness.models import TOKENS_PER_CALL, Models
from tests.harness.processes import ROOT, free_port
from tests.harness.releases import CARD
from tests.harness.waiting import eventually

PROGRAM = Path(__file__).with_name("programs") / "four_ways.py"
PAGE = (ROOT / "docs" / "four-ways.md").read_text()
WAYS = ["stock", "switches", "by hand", "onetree"]
SECRET = "hunter22-Zq81vTkd"


class Backend(Collector):
    """While it is down it answers 500, as Langfuse does when its queue fails."""

    is_down = False

    def answer(self, request):
        if self.is_down:
            request.route = "refused"
            return request.reply(500)
        return super().answer(request)

    def settled(self):
        """All spans, once no more have come for a second."""
        while True:
            count = len(self.requests)
            time.sleep(1)
            if len(self.requests) == count:
                return self.spans()


def column(way):
    rows = [re.split(r" ?\| ?", line)[1:-1] for line in PAGE.splitlines() if line.startswith("| ")]
    return {row[0]: row[1 + WAYS.index(way)] for row in rows[1:]}


def share(part, whole):
    return {0: "none", len(whole): "all"}.get(len(part), f"{len(part)} of {len(whole)}")


def rounded(count):
    """The number of a2a-sdk's own spans varies a little from run to run."""
    return f"about {round(count, -2):,}" if count > 100 else str(count)


@pytest.mark.slow
@pytest.mark.parametrize("way", WAYS)
def test_the_table_says_what_is_measured(world, way):
    def ask(question):
        done = world.python(PROGRAM, way, "parent", child.url, question)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    with Backend() as backend, Models() as models:
        quick = {"OTEL_BSP_SCHEDULE_DELAY": 100, "ONETREE_EXPORT_INTERVAL": 0.05, "ONETREE_AGENT_URLS": None}
        world.env |= backend.env | models.env() | quick
        port = free_port()
        child = world.start(sys.executable, PROGRAM, way, "child", port, port=port).ready(CARD)
        backend.is_down = True
        in_outage = ask("Hooks? words=200")
        time.sleep(1)  # The child tries to export its last spans too.
        backend.is_down = False
        calls_before = len(models.requests)
        answered = ask(f"Hooks? words=200 password={SECRET}")
        model_calls = models.requests[calls_before:]
        failed = ask("Please fail")
        eventually(
            lambda: {answered, failed} <= {span.trace_id for span in backend.spans() if not span.parent_id}
        )
        traces = Tree(backend.settled()).traces

    good, bad = Tree(traces[answered]), Tree(traces[failed])
    assert (len(good.roots), good.orphans) == (1, [])
    chats = [span for span in good.spans if span.is_model_call]
    tokens = sum(sum(span.tokens) for span in good.spans)
    childs_process = next(span for span in bad.spans if span.kind == "server" and bad.children(span)).resource
    marked = [span for span in bad.spans if span.error is not None and span.resource != childs_process]
    assert {
        "spans for an answer of 200 chunks": rounded(len(good.spans)),
        "spans that have the session": re.sub(
            r"\d{3,}", "them", share([s for s in good.spans if "session.id" in s.attributes], good.spans)
        ),
        "a failed child shows on the caller's side": "yes" if marked else "no",
        f"tokens over all spans, for a true {len(model_calls) * TOKENS_PER_CALL}": f"{tokens:,}",
        "a model call's name says whose it is": "yes" if len({span.name for span in chats}) == 2 else "no",
        "a password in the question is masked": "no" if SECRET in repr(good.spans) else "yes",
        "spans that outlast an outage": share(traces.get(in_outage, []), good.spans),
    } == column(way)


def test_the_page_shows_the_switches_that_are_measured():
    assert (ROOT / "examples" / "stock_switches.py").read_text().partition('"""\n\n')[2] in PAGE
