"""What the collector keeps through a crash, a full store and a huge trace. It runs in this process."""

import sqlite3
from contextlib import closing

import pytest

from onetree import default_rules
from onetree.analysis.cleaning import clean
from onetree.analysis.tree import Tree
from onetree.collect import held, held_trace
from onetree.collect.collector import QUIET
from onetree.collect.held import Held
from onetree.collect.wire import Refusal
from onetree.errors import Problem
from onetree.export.store import Store
from onetree.tracing.policy import Policy
from tests.harness.collecting import Collecting
from tests.harness.traces import IN, SDK, agent, chat, node, stock_question, trace


@pytest.mark.parametrize("step", [(Store, "add_collected"), (Held, "note")])
def test_a_crash_at_any_step_of_a_move_loses_nothing_and_doubles_nothing(collecting, monkeypatch, step):
    collecting.send(stock_question())
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(*step, lambda *_, **__: exit())
        collecting.wait()
    collecting.restart()
    collecting.wait()
    assert (len(collecting.stored()), len(Tree(collecting.stored()).spans)) == (7, 7)
    assert sum(span.usage.total for span in collecting.stored()) == 330


def test_a_full_store_refuses_for_now_and_drops_nothing_unsent(tmp_path):
    with Collecting(tmp_path, destinations=["down"], max_bytes=300_000) as collecting:
        taken = 0
        with pytest.raises(Refusal, match="is full") as refusal:
            while taken < 100:
                collecting.send(trace(agent("a", attributes={"text": "word " * 4000})))
                collecting.wait()
                taken += 1
        assert refusal.value.status == 503
        with closing(Store(tmp_path)) as store:
            assert store.count_unsent() == taken
            store.mark_sent("down", [span.id for span in store.unsent("down", 10**9)])
            collecting.wait()
            collecting.send(trace(agent("a")))
            assert store.size() < 300_000


def test_a_span_that_is_never_delivered_stops_no_pruning_and_nobody_prunes_it(tmp_path):
    with Collecting(tmp_path, destinations=["backend"], max_bytes=300_000) as collecting:
        collecting.send(trace(agent("refused")))
        with closing(Store(tmp_path)) as store:
            for _ in range(40):
                collecting.send(trace(agent("a", attributes={"text": "word " * 4000})))
                collecting.wait()
                store.mark_sent("backend", [span.id for span in store.unsent("backend", 10**9)[1:]])
            assert store.prune(max_bytes=0, max_age=0) == 0  # As another process in this home does.
        assert [span.name for span in collecting.stored()] == ["invoke_agent refused"]
    with Collecting(tmp_path, destinations=["another"]), closing(Store(tmp_path)) as store:
        assert store.prune(max_bytes=0, max_age=0) == 1


def test_traces_without_a_root_leave_early_rather_than_keep_others_out(tmp_path):
    with Collecting(tmp_path, max_bytes=1_000_000) as collecting:
        for _ in range(80):
            collecting.send(trace(agent("a", attributes={"text": "word " * 4000}, parent_id="f" * 16)))
            collecting.wait()
        assert collecting.stored()


def test_a_trace_that_is_too_large_for_one_release_leaves_in_parts_with_the_same_result(
    collecting, monkeypatch
):
    monkeypatch.setattr(held_trace, "MAX_PART", 3000)
    inside = node("noise", *[chat(n, 0) for n in range(1, 21)], scope=SDK)
    spans = trace(agent("a", inside, attributes={IN: 210, "session.id": "s"}), session=None)
    collecting.send(sorted(spans, key=lambda span: span.end))
    collecting.now += QUIET
    collecting.collector.release()
    assert 0 < len(collecting.stored()) < 10
    collecting.wait(0)
    expected = clean(Tree(spans), Policy(default_rules()))
    assert [(span.id, span.parent_id, span.attributes) for span in Tree(collecting.stored()).spans] == [
        (span.id, span.parent_id, span.attributes) for span in expected
    ]
    assert collecting.collector.release_whole_traces() == 0


def test_a_trace_whose_waiting_spans_were_deleted_is_closed(collecting):
    root, call = trace(agent("a", chat()))
    collecting.send([root])
    collecting.wait()
    collecting.send([call])
    with closing(sqlite3.connect(collecting.home / held.FILE_NAME)) as db, db:
        db.execute("DELETE FROM groups WHERE is_waiting")
    assert (collecting.collector.release_whole_traces(), len(collecting.stored())) == (0, 1)


def test_a_held_store_of_another_format_is_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / held.FILE_NAME)) as db:
        db.execute("PRAGMA user_version = 3")
    with pytest.raises(Problem, match="has format 3"):
        Collecting(tmp_path)
