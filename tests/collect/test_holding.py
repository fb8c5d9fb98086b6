"""When a held span leaves, and as what. The collector runs in this process."""

import json
import math
from contextlib import closing
from dataclasses import replace

import pytest
from inline_snapshot import snapshot
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from onetree import default_rules
from onetree.analysis.cleaning import clean
from onetree.analysis.tree import Tree
from onetree.collect.collector import QUIET, REMEMBERED
from onetree.collect.held import Held
from onetree.export.otlp import from_otlp
from onetree.export.store import Store
from onetree.testing import render
from onetree.tracing import keys
from onetree.tracing.policy import Policy
from tests.harness.collecting import WAIT, Collecting, otlp
from tests.harness.traces import SDK, agent, chat, node, stock_question, trace

QUESTION = '[{"role": "user", "parts": [{"type": "text", "content": "Hello"}]}]'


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


def test_a_gap_holds_a_trace_until_it_has_had_no_span_for_the_wait(collecting, caplog):
    root, _, stray = trace(agent("a", node("never sent", chat())))
    collecting.send([stray])
    collecting.wait(WAIT - 1)
    collecting.send([root])
    collecting.wait(WAIT - 1)
    assert collecting.stored() == []
    collecting.wait(1)
    tree = Tree(collecting.stored())
    assert [span.name for span in (*tree.roots, *tree.orphans)] == ["invoke_agent a", "[parent] chat"]
    assert "left without their ancestors" in caplog.text


@pytest.mark.parametrize("order", ["root last", "root first", "from the library"])
def test_a_run_of_an_hour_arrives_whole_and_is_read_only_a_few_times(collecting, monkeypatch, order):
    root, *calls = trace(agent("a", *[chat()] * 180), session=None)
    root.attributes["session.id"] = "s"
    spans = [root, *calls] if order == "root first" else [*calls, root]
    if order == "from the library":
        spans = filtered(trace(agent("a", *[chat()] * 180), session="s")[::-1])
    reads, read = [], Held.groups
    monkeypatch.setattr(Held, "groups", lambda *given: reads.append(1) or read(*given))
    for span in spans:
        collecting.send([span])
        collecting.wait(20)
    collecting.wait(40 if order == "root first" else 0)
    tree = Tree(collecting.stored())
    assert (len(collecting.stored()), tree.orphans, tree.tokens) == (181, [], 180 * 110)
    assert {span.session for span in tree.spans} == {"s"}
    assert len(reads) < 20


def test_a_trace_that_never_ends_leaves_after_two_hours(collecting):
    _, *calls = trace(agent("a", *[chat()] * 12))
    for call in calls:
        assert collecting.stored() == []
        collecting.send([call])
        collecting.wait(600)
    assert len(collecting.stored()) == 12


def test_a_span_that_is_marked_as_the_root_counts_as_one(collecting):
    root, call = trace(agent("a", chat(), parent_id="f" * 16), session=None)
    root.attributes |= {keys.ROOT: True, "session.id": "s"}
    collecting.send([call, root])
    collecting.wait()
    assert [span.session for span in collecting.stored()] == ["s", "s"]


@pytest.mark.parametrize(
    ("fields", "marked"),
    [
        ({}, ["invoke_agent a"]),
        ({"trace_state": "onetree2=1", "has_remote_parent": True}, ["invoke_agent a"]),
        ({"trace_state": "a=b, onetree=1"}, []),
        ({"has_remote_parent": False}, []),
    ],
)
def test_without_a_root_the_top_span_is_marked_unless_its_caller_was_traced(collecting, fields, marked):
    top, call, late = trace(agent("a", chat(), chat(), parent_id="f" * 16, **fields), session=None)
    top.attributes["session.id"] = "s"
    for spans in ([call, top], [replace(late, parent_id="e" * 16)]):
        collecting.send(spans)
        collecting.wait(WAIT)
        if not marked:
            break
    assert [span.name for span in collecting.stored() if keys.ROOT in span.attributes] == marked
    assert collecting.stored()[1].session == ("s" if marked else "")


def test_foreign_spans_get_what_the_root_says_of_the_trace_unless_they_say_it_themselves(collecting):
    said = {keys.TRACE_NAME: "orders", keys.TAGS: ["beta"]}
    root, plain, own = trace(agent("a", chat(service="js"), chat(service="go"), attributes=said))
    root.resource = {"deployment.environment.name": "staging", "langfuse.release": "v2"}
    own.resource["deployment.environment.name"] = "test"
    collecting.send([plain, own, *filtered([root])])
    collecting.wait()
    _, plain, own = collecting.stored()
    said["langfuse.release"] = "v2"
    assert plain.attributes.items() >= (said | {"langfuse.environment": "staging"}).items()
    assert own.attributes.items() >= said.items() and "langfuse.environment" not in own.attributes


@pytest.mark.parametrize("pause", [0, WAIT])
def test_a_span_of_the_library_is_no_root_if_its_stock_caller_is_there(collecting, pause):
    caller, served = trace(
        agent("js", node("POST /ask", attributes={keys.ROOT: True}, has_remote_parent=True))
    )
    collecting.send([caller])
    collecting.wait(pause)
    collecting.send(filtered([served]))
    collecting.wait()
    assert [span.is_root for span in collecting.stored()] == [True, False]


def test_a_span_of_the_library_that_has_no_session_waits_for_the_roots(collecting):
    root, webhook = filtered(trace(agent("a", node("POST /hook")), session=None))
    root.attributes |= {"session.id": "s", "user.id": "u"}
    for span in (webhook, root):
        collecting.send([span])
        collecting.wait()
    assert [(span.name, span.session, span.user) for span in collecting.stored()][1] == (
        "POST /hook",
        "s",
        "u",
    )


@pytest.mark.parametrize("raw", [{}, {keys.RAW: True}])
def test_content_off_holds_for_every_span_of_the_trace(collecting, raw):
    said = {keys.INPUT_MESSAGES: QUESTION, "prompt": "Hello"}
    below = agent("c", attributes=said, error="Hello")
    inside = node("noise", below, scope=SDK, attributes=said)
    root, *foreign, last, late = trace(
        agent("a", agent("b", inside, attributes=said), chat(attributes=said), attributes=raw)
    )
    root.attributes[keys.CONTENT_OFF] = True
    for spans in ([*foreign, *filtered([last])], filtered([root]), [late]):
        collecting.send(spans)
        collecting.wait()
    assert (len(collecting.stored()), "Hello" in repr(collecting.stored())) == (5, False)
    assert Tree(collecting.stored()).tokens == 110


@pytest.mark.parametrize("sender", [list, filtered])
def test_content_off_in_a_child_holds_below_it_and_leaves_the_parents_content(collecting, sender):
    secret = chat(attributes={keys.INPUT_MESSAGES: QUESTION.replace("Hello", "Private")})
    own = node("own", attributes={"prompt": "Hello"})
    spans = trace(agent("a", agent("b", secret, attributes={keys.CONTENT_OFF: True}), own))
    root, child, gateway, own = spans
    for batch in (filtered([child]), [gateway], sender([own]), sender([root])):
        collecting.send(batch)
        collecting.wait()
    for result in (collecting.stored(), clean(Tree(spans), Policy(default_rules()))):
        assert {span.id for span in result if keys.CONTENT_OFF in span.attributes} == {child.id, gateway.id}
        assert ("Hello" in repr(result), "Private" in repr(result)) == (True, False)


def test_content_that_was_held_before_the_root_switched_it_off_does_not_stay_on_disk(tmp_path):
    foreign = chat(attributes={"prompt": "a private matter " * 2000})
    root, foreign = trace(agent("a", foreign, attributes={keys.CONTENT_OFF: True}))
    with Collecting(tmp_path) as collecting:
        collecting.send([foreign])
        collecting.send(filtered([root]))
        collecting.wait()
        assert len(collecting.stored()) == 2
    assert not any(b"a private matter" in file.read_bytes() for file in tmp_path.iterdir())


def test_content_off_holds_for_all_of_a_trace_that_stays_in_pieces(collecting):
    inner = agent("c", attributes={"prompt": "Private", keys.ROOT: True}, has_remote_parent=True)
    root, _, inner = trace(agent("a", node("never sent", inner), attributes={keys.CONTENT_OFF: True}))
    collecting.send(filtered([root, inner]))
    collecting.wait(WAIT)
    assert (len(collecting.stored()), "Private" in repr(collecting.stored())) == (2, False)


def test_an_agents_question_stays_whole_although_its_history_is_cut(collecting):
    question = "Why? " * 4000
    texts = ["Earlier. " * 2000] * 20 + [question]
    messages = [{"role": "user", "parts": [{"type": "text", "content": text}]} for text in texts]
    collecting.send(trace(agent("a", attributes={keys.INPUT_MESSAGES: json.dumps(messages)})))
    collecting.wait()
    assert collecting.stored()[0].attributes[keys.INPUT] == question.strip()


@pytest.mark.parametrize("mark", ["filtered", "raw"])
def test_the_librarys_spans_pass_byte_for_byte_without_their_ancestors(collecting, mark):
    spans = stock_question()[1:]
    for span in spans:
        span.attributes |= {keys.RAW: True} if mark == "raw" else {}
    request = ExportTraceServiceRequest.FromString(otlp(filtered(spans) if mark == "filtered" else spans))
    for group in request.resource_spans:
        (span,) = group.scope_spans[0].spans
        span.flags, span.trace_state, group.schema_url = 257, "a=b", "https://example.com/1"
        span.dropped_attributes_count, span.dropped_events_count, span.dropped_links_count = 1, 2, 3
        span.events.add(name="tick", time_unix_nano=2**64 - 1)
        span.links.add(trace_id=b"t" * 16, span_id=b"s" * 8, trace_state="c=d", flags=769)
    for _ in range(2):
        collecting.send(request.SerializeToString())
        collecting.restart()
        collecting.wait()
    with closing(Store(collecting.home)) as store:
        stored = ExportTraceServiceRequest.FromString(store.trace(spans[0].trace_id))
    assert sorted(map(str, stored.resource_spans)) == sorted(map(str, request.resource_spans))


def test_another_languages_spans_stay_as_they_are_in_a_raw_trace(collecting):
    chunks = [node(name, scope=SDK) for name in ("enqueue", "dequeue")] * 600  # They are more than one group.
    noise = node("noise", *chunks, scope=SDK)
    inner = agent("b", noise, attributes={keys.INPUT_MESSAGES: QUESTION}, service="js")
    root, *foreign = trace(agent("a", inner, attributes={keys.RAW: True}))
    collecting.send(foreign)
    collecting.send([root])
    collecting.wait()
    assert otlp(Tree(collecting.stored()).spans) == otlp([root, *foreign])


def test_any_value_is_held_as_clean_would_leave_it(collecting):
    half_a_character = QUESTION.replace("Hello", "\\ud83d " + "word " * 20_000)
    odd = [1.0, -0.0, -(2**63), 2**63 - 1, math.inf, math.nan, None, "", "\0é", b"\xff", {"deep": [[], {}]}]
    spans = trace(agent("a", attributes={keys.INPUT_MESSAGES: half_a_character, "odd": odd}))
    assert collecting.send(spans) == 0
    collecting.restart()
    collecting.wait()
    assert otlp(collecting.stored()) == otlp(clean(Tree(from_otlp(otlp(spans))), Policy(default_rules())))


def test_a_raw_span_goes_to_langfuse_without_being_read_again(tmp_path):
    with Collecting(tmp_path, destinations=["backend"]) as collecting:
        collecting.send(trace(agent("raw", attributes={keys.RAW: True})) + trace(agent("cleaned")))
        collecting.wait()
    with closing(Store(tmp_path)) as store:
        unsent = store.unsent("backend", 10**9)
    found = {from_otlp(span.data)[0].name: span.is_mapped for span in unsent}
    assert found == {"invoke_agent raw": True, "invoke_agent cleaned": False}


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
