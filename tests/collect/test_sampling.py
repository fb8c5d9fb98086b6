"""`--sample`: which traces are sent on. The store gets them all."""

from collections import Counter
from dataclasses import replace

import pytest

from onetree.collect.collector import REMEMBERED
from onetree.collect.sampling import Sampling
from onetree.tracing import keys
from tests.harness.collecting import WAIT, Collecting
from tests.harness.traces import agent, chat, hop, tool, trace


def from_library(span, **resource):
    return replace(span, resource=span.resource | {keys.FILTERED: True} | resource)


def sampling(home, share, slower_than=60):
    return Collecting(home, destinations=["backend"], sampling=Sampling(share, slower_than))


def test_every_failure_cancellation_and_slow_trace_is_sent_whole_and_the_store_has_all(tmp_path):
    slow = trace(agent("slow", chat()))
    slow[0].end += 61 * 10**9
    traces = [
        trace(agent("fine", chat())),
        trace(agent("tool", tool("t", error=""))),
        trace(agent("task", hop("client", state="TASK_STATE_FAILED"))),
        trace(agent("cancelled", chat(attributes={"error.type": "asyncio.CancelledError"}))),
        slow,
    ]
    with sampling(tmp_path, 0) as collecting:
        for root, child in traces:
            collecting.send([child, from_library(root)])
        collecting.wait()
        assert len(collecting.stored()) == 10
        assert {span.id for span in collecting.unsent()} == {s.id for spans in traces[1:] for s in spans}


@pytest.mark.parametrize("delay", [60, 2 * REMEMBERED])
def test_a_late_failure_sends_the_rest_from_the_store_once_and_what_follows_too(tmp_path, delay):
    root, call, failed, last = trace(agent("a", chat(), tool("t", error="no"), chat()))
    with sampling(tmp_path, 0) as collecting:
        collecting.send([from_library(root), call])
        collecting.wait()
        collecting.wait(delay)
        collecting.restart()
        assert collecting.unsent() == []
        for span in (failed, last):
            collecting.send([span])
            collecting.wait(WAIT)
        assert [span.id for span in collecting.unsent()] == [root.id, call.id, failed.id, last.id]


def test_collectors_choose_the_same_share_of_sessions_and_keep_each_whole(tmp_path):
    chosen = []
    for name in "ab":
        with sampling(tmp_path / name, 0.25) as collecting:
            collecting.send([trace(agent("a"), session=f"s{n % 100}")[0] for n in range(200)])
            collecting.wait()
            chosen.append(Counter(span.session for span in collecting.unsent()))
    assert chosen[0] == chosen[1]
    assert (set(chosen[0].values()), 15 <= len(chosen[0]) <= 35) == ({2}, True)


def test_without_a_session_the_trace_id_decides():
    chosen = sum(Sampling(0.1).chooses(trace(agent("a"), session=None)) for _ in range(2000))
    assert 140 <= chosen <= 260


def test_a_tree_is_completed_if_a_process_has_sent_its_part_by_itself(tmp_path):
    root, call = trace(agent("a", chat()))
    with sampling(tmp_path, 0) as collecting:
        collecting.send([call, from_library(root, **{keys.LANGFUSE_PROJECT: "backend"})])
        collecting.wait()
        assert [span.id for span in collecting.unsent()] == [call.id]
