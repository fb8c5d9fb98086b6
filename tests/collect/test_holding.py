"""When a held span leaves, as what, and what survives a crash. The collector runs in this process."""

import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest
from inline_snapshot import snapshot
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from onetree import default_rules
from onetree.analysis.tree import Tree
from onetree.collect import held
from onetree.collect.collector import QUIET, REMEMBERED
from onetree.collect.held import Held
from onetree.collect.wire import Refusal
from onetree.errors import Problem
from onetree.export.store import Store
from onetree.testing import render
from onetree.tracing import keys
from onetree.tracing.policy import Policy
from tests.harness.collecting import WAIT, Collecting, otlp
from tests.harness.traces import SDK, agent, chat, node, stock_question, trace

QUESTION = '[{"role": "user", "parts": [{"type": "text", "content": "Hello"}]}]'


@pytest.fixture
def collecting(tmp_path):
    with Collecting(tmp_path) as collecting:
        yield collecting


def filtered(spans, **resource):
    return [replace(span, resource=span.resource | {keys.FILTERED: True} | resource) for span in spans]


def test_children_wait_for_the_root_and_then_the_trace_leaves_in_time(collecting):
    root, *others = trace(agent("a", node("noise", chat(), scope=SDK)), session=None)
    root.attributes |= {"session.id": "s", "user.id": "u"}
    collecting.send(others)
    collecting.wait(WAIT / 2)
    assert collecting.stored() == []
    collecting.send([root])
    collecting.wait(QUIET)
    assert render(collecting.stored()) == "invoke_agent a\n└─ [parent] chat\n"
    assert [(span.session, span.attributes["user.id"]) for span in collecting.stored()] == [("s", "u")] * 2
    assert QUIET + 2 < 10  # The senders look once a second.


def test_a_late_span_finds_its_nearest_kept_ancestor_even_after_a_restart(collecting):
    *early, late = trace(agent("a", node("x", node("y", chat(), scope=SDK), scope=SDK)))
    del late.attributes["session.id"]
    collecting.send(early)
    collecting.wait()
    collecting.restart()
    collecting.wait(REMEMBERED - 60)
    collecting.send([late])
    collecting.wait()
    assert render(collecting.stored()) == "invoke_agent a\n└─ [parent] chat\n"
    assert {span.session for span in collecting.stored()} == {"s1"}


def test_a_span_that_waited_in_vain_leaves_and_its_late_parent_is_kept_for_it(collecting):
    root, noise, call = trace(agent("a", node("noise", chat(), scope=SDK)))
    collecting.send([call])
    collecting.wait(WAIT)
    (sent,) = collecting.stored()
    collecting.send([noise, root])
    collecting.wait()
    assert render(collecting.stored()) == snapshot("""\
invoke_agent a
└─ [parent] noise
   └─ [parent] chat
""")
    assert collecting.stored()[0].attributes == sent.attributes


@pytest.mark.parametrize("root_at", [WAIT - QUIET - 2, WAIT / 2])
def test_a_gap_holds_a_trace_only_until_the_spans_below_it_have_waited(collecting, caplog, root_at):
    root, _, stray = trace(agent("a", node("never sent", chat())))
    collecting.send([stray])
    collecting.wait(root_at)
    collecting.send([root])
    collecting.wait(WAIT - QUIET - root_at - 1)
    assert collecting.stored() == []
    collecting.wait(QUIET + 1)
    collecting.wait()
    assert render(collecting.stored()).splitlines()[0] == "invoke_agent a"
    assert (len(collecting.stored()), "left without their ancestors" in caplog.text) == (2, True)


@pytest.mark.parametrize("mark", ["filtered", "raw"])
def test_the_librarys_spans_pass_byte_for_byte_without_their_ancestors(collecting, mark):
    spans = stock_question()[1:]
    for span in spans:
        span.attributes |= {keys.RAW: True} if mark == "raw" else {}
    request = ExportTraceServiceRequest.FromString(otlp(filtered(spans) if mark == "filtered" else spans))
    for group in request.resource_spans:
        (span,) = group.scope_spans[0].spans
        span.flags, span.trace_state, group.schema_url = 257, "a=b", "https://example.com/1"
    for _ in range(2):
        collecting.send(request.SerializeToString())
        collecting.wait()
    with closing(Store(collecting.home)) as store:
        stored = ExportTraceServiceRequest.FromString(store.trace(spans[0].trace_id))
    assert sorted(map(str, stored.resource_spans)) == sorted(map(str, request.resource_spans))


def test_another_languages_spans_stay_as_they_are_in_a_raw_trace(collecting):
    inner = agent("b", node("noise", scope=SDK), attributes={keys.INPUT_MESSAGES: QUESTION}, service="js")
    root, *foreign = trace(agent("a", inner, attributes={keys.RAW: True}))
    collecting.send(foreign)
    collecting.send([root])
    collecting.wait()
    said = [(span.name, span.attributes) for span in Tree(collecting.stored()).spans]
    assert said == [(span.name, span.attributes) for span in (root, *foreign)]


def test_a_span_does_not_go_to_a_project_that_its_own_process_sends_it_to(tmp_path):
    with Collecting(tmp_path, destinations=["same", "other"]) as collecting:
        collecting.send(filtered(trace(agent("a")), **{keys.LANGFUSE_PROJECT: "same"}))
        collecting.send(trace(agent("b")))
        collecting.wait()
    with closing(Store(tmp_path)) as store:
        assert store.unsent_counts() == {"same": 1, "other": 2}


@pytest.mark.parametrize("capture_content", [True, False])
def test_no_secret_reaches_the_disk(tmp_path, capture_content):
    said = {"note": "password=hunter22", "prompt": "a private matter", keys.INPUT_MESSAGES: QUESTION}
    noise = node("token=hunter22", scope=SDK, attributes=said, error="password=hunter22")
    spans = [
        replace(span, resource={"api_key": "hunter22x"}) for span in trace(agent("a", noise, attributes=said))
    ]
    with Collecting(tmp_path, Policy(default_rules(), capture_content=capture_content)) as collecting:
        collecting.send(spans + filtered(trace(agent("b", attributes=said))))
        collecting.wait()
        on_disk = b"".join(file.read_bytes() for file in tmp_path.iterdir())
        assert "hunter22" not in repr(collecting.stored())
    assert b"hunter22" not in on_disk
    assert (b"a private matter" in on_disk, b"Hello" in on_disk) == (capture_content, capture_content)


@pytest.mark.parametrize("step", [(Held, "begin_move"), (Store, "add"), (Held, "end_move")])
def test_a_crash_at_any_step_of_a_move_loses_nothing_and_doubles_nothing(collecting, monkeypatch, step):
    collecting.send(stock_question())
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(*step, lambda *_, **__: exit())
        collecting.wait()
    collecting.restart()
    collecting.wait()
    assert (len(collecting.stored()), len(Tree(collecting.stored()).spans)) == (7, 7)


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
            store.mark_sent("down", [number for number, _ in store.unsent("down", 10**9)])
            collecting.wait()
            collecting.send(trace(agent("a")))
            assert store.size() < 300_000


def test_a_trace_that_is_too_large_to_hold_leaves_in_parts_that_still_join(collecting, monkeypatch):
    monkeypatch.setattr(held, "MAX_TRACE_WEIGHT", 20_000)
    spans = trace(agent("a", node("noise", *[chat()] * 20, scope=SDK)))
    for span in sorted(spans, key=lambda span: span.end):
        collecting.send([span])
        collecting.wait(0)
    assert collecting.stored()
    collecting.wait()
    tree = Tree(collecting.stored())
    assert (len(collecting.stored()), tree.orphans, tree.tokens) == (22, [], 2200)
    assert collecting.collector.release_whole_traces() == 0


def test_a_held_store_of_another_format_is_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / held.FILE_NAME)) as db:
        db.execute("PRAGMA user_version = 2")
    with pytest.raises(Problem, match="has format 2"):
        Collecting(tmp_path)
