"""A `held.db` that release 931c4b2 has left behind."""

import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from onetree import default_rules
from onetree.analysis.cleaning import clean
from onetree.analysis.tree import Tree
from onetree.collect import held
from onetree.testing import render
from onetree.tracing import keys
from onetree.tracing.policy import Policy
from tests.harness.collecting import Collecting, otlp
from tests.harness.releases import LATEST, as_released, unpacked
from tests.harness.traces import SDK, agent, chat, node, stock_question, trace

pytestmark = pytest.mark.peer

PROGRAM = Path(__file__).parent / "programs" / "hold_as_released.py"
QUESTION = '[{"role": "user", "parts": [{"type": "text", "content": "Hello"}]}]'


@pytest.mark.parametrize("crash", ["before", "after"])
def test_it_goes_on_from_there_with_nothing_lost_or_doubled(world, crash):
    waiting = stock_question()
    asked = trace(agent("a", agent("b", attributes={keys.INPUT_MESSAGES: QUESTION, "user.id": "ann"})))
    left = trace(agent("c", node("noise", chat(), chat(), scope=SDK)))
    health = trace(node("GET", node("query"), kind="server", attributes={"url.path": "/health"}))
    moving = stock_question()
    library = [replace(span, resource={keys.FILTERED: True}) for span in trace(agent("d", chat()))]
    batches = [left[:-1], waiting[1:] + asked[1:] + health[:1], moving + library]
    for number, batch in enumerate(batches):
        (world.folder / f"{number}.bin").write_bytes(otlp(batch))
    release = unpacked(LATEST, world.folder / "release")
    arguments = PROGRAM, world.home, crash, "0.bin", "1.bin", "2.bin"
    done = world.execute(sys.executable, *arguments, **as_released(world, release))
    assert done.returncode == 0, done.stderr

    with closing(held.Held(world.home)) as migrated:  # `onetree forget` finds held spans by their user.
        assert [each.user for each in migrated.groups(bytes.fromhex(asked[0].trace_id))] == ["ann"]
    with Collecting(world.home, destinations=["backend"]) as collecting:
        collecting.send(waiting[:1] + asked[:1] + left + health[1:] + library)
        collecting.wait()
        stored, unsent = collecting.stored(), collecting.unsent()
        assert collecting.collector.release_whole_traces() == 0
    traces = Tree(stored).traces
    for spans in (waiting, asked, left, moving):
        assert render(traces.pop(spans[0].trace_id)) == render(clean(Tree(spans), Policy(default_rules())))
    assert [[span.id for span in spans] for spans in traces.values()] == [[span.id for span in library]]
    assert (len(stored), len(unsent), sum(span.usage.total for span in stored)) == (21, 21, 990)
    assert [span.attributes[keys.INPUT] for span in stored if span.id == asked[1].id] == ["Hello"]
