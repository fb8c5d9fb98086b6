"""For any tree and any rules, cleaning is sound, and does what the live pipeline does."""

from dataclasses import asdict, replace

import pytest
from hypothesis import given
from inline_snapshot import snapshot
from opentelemetry import trace as api
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator

from onetree import FilteringSpanProcessor, default_rules
from onetree.analysis import cleaning
from onetree.analysis.difference import Difference
from onetree.analysis.formats.otlp_json import json_lines
from onetree.analysis.tree import Tree
from onetree.export.otlp import from_otlp
from onetree.testing import render
from onetree.tracing.policy import Policy
from onetree.tracing.quiet import quieten_tracers
from tests.harness.forests import agent_runs, any_rules, forests
from tests.harness.traces import (
    IN,
    agent,
    chat,
    findings,
    hop,
    node,
    read,
    stock_question,
    trace,
)

pytestmark = [pytest.mark.fast, pytest.mark.library]


def clean(spans, rules=None, **options):
    return cleaning.clean(Tree(spans), Policy(default_rules() if rules is None else rules, **options))


def by_id(spans):
    return {span.id: asdict(span) for span in spans}


@given(forests(), any_rules)
def test_cleaning_makes_no_orphan_and_loses_no_model_call(spans, rules):
    before, after = Tree(spans), Tree(clean(spans, rules))
    assert {span.id for span in after.orphans} <= {span.id for span in before.orphans}
    assert not after.cycles
    assert sum(sum(span.tokens) for span in after.spans) == before.tokens
    for span in before.roles:
        if span.id not in by_id(after.spans):  # Only the second report of a model call may go.
            assert span.is_model_call


@given(forests(), any_rules)
def test_cleaning_changes_nothing_the_second_time(spans, rules):
    once = clean(spans, rules)
    assert by_id(clean(once, rules)) == by_id(once)


class _Ids(RandomIdGenerator):
    def generate_span_id(self):
        return self.next


def live(spans, rules):
    """The same spans made anew by the real SDK, in a process that has onetree's pipeline."""
    exporter, ids, contexts = InMemorySpanExporter(), _Ids(), {None: None}
    resource = Resource({"service.name": "one"})
    provider = TracerProvider(resource=resource, id_generator=ids, shutdown_on_exit=False)
    quieten_tracers(provider, lambda: rules)
    provider.add_span_processor(FilteringSpanProcessor(SimpleSpanProcessor(exporter), rules=rules))
    started = []
    for span in spans:
        ids.next, above = int(span.id, 16), contexts[span.parent_id]
        tracer = provider.get_tracer(span.scope)
        started.append(tracer.start_span(span.name, above, api.SpanKind[span.kind.upper()], span.attributes))
        # As with start_as_current_span, a span that is not created leaves its parent current.
        contexts[span.id] = api.set_span_in_context(started[-1]) if started[-1].is_recording() else above
    for span in reversed(started):
        span.end()
    return from_otlp(encode_spans(exporter.get_finished_spans()).SerializeToString())


def essence(spans):
    return {span.id: (span.parent_id, span.name, span.attributes["said"], span.tokens) for span in spans}


@given(forests(broken=False), any_rules)
def test_the_live_result_equals_clean_of_the_stock_result(spans, rules):
    assert essence(live(spans, rules)) == essence(clean(spans, rules))


@given(agent_runs(), any_rules)
def test_the_token_total_is_the_true_one_whoever_reports_it(run, rules):
    top, used = run
    spans = [
        replace(span, resource={"service.name": "one"}, attributes={**span.attributes, "said": ""})
        for span in trace(top, session=None)
    ]
    traced = live(spans, rules)
    assert sum(span.attributes.get(IN, 0) for span in traced) == used == Tree(spans).tokens
    assert essence(traced) == essence(clean(spans, rules))


def test_a_stock_trace_becomes_one_short_tree_across_processes():
    cleaned = clean(stock_question(chunks=200))
    assert render(cleaned) == snapshot("""\
invoke_agent parent
├─ [parent] chat
└─ [parent] execute_tool a2a_send_message
   └─ [parent] POST
      └─ [child] POST
         └─ invoke_agent child
            └─ [child] chat
""")
    assert (findings(cleaned), Tree(cleaned).tokens) == ([], 330)


def test_a_served_hop_stays_whichever_library_made_it():
    spans = trace(hop("client", hop("server", node("fastapi.endpoint", scope="fastapi"), scope="fastapi")))
    assert render(clean(spans)) == "[parent] SendMessage\n└─ [parent] SendMessage\n"


def test_long_texts_are_cut_once_and_content_can_be_left_out():
    spans = trace(
        agent("a", chat(attributes={f"text{n}": "word " * 20_000 for n in range(12)}, error="x" * 9000))
    )
    once = read("".join(json_lines(clean(spans))))
    assert once[1].attributes["text0"].endswith("…[cut: 36,000 more characters]")
    assert by_id(clean(once)) == by_id(once)
    assert "word" not in "".join(json_lines(clean(spans, capture_content=False)))


def test_two_runs_are_compared_by_name_though_they_share_no_ids():
    same, other = stock_question(), stock_question(chunks=9)
    for after in (clean(same), clean(other)):
        difference = Difference(Tree(same), Tree(after), default_rules())
        assert difference.removed() == {"a2a-sdk internals": 14, "ASGI send and receive": 1}
        assert [span.name for span in difference.moved().values()] == ["[parent] POST", "invoke_agent child"]
        assert (len(difference.renamed()), difference.added()) == (5, [])
    assert Difference(Tree(same), Tree(other), default_rules()).removed() == {}
    assert Difference(Tree(same), Tree(same[:1] + same[2:]), default_rules()).removed() == {"by no rule": 1}


def test_the_session_and_the_user_of_the_root_go_to_every_span_that_has_none():
    other = node("b", attributes={"session.id": "own"})
    spans = trace(node("a", node("c"), other, attributes={"session.id": "s", "user.id": "u"}), session=None)
    said = [(span.name, span.session, span.attributes["user.id"]) for span in clean(spans)]
    assert said == [("[parent] a", "s", "u"), ("[parent] c", "s", "u"), ("[parent] b", "own", "u")]
