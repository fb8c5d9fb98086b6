"""For any tree, any rules, any order and any batches, `collect` does what `clean` does."""

import os
import tempfile
from dataclasses import asdict, replace
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from onetree.analysis import cleaning
from onetree.analysis.tree import Tree
from onetree.export.otlp import from_otlp
from onetree.tracing.policy import Policy
from onetree.tracing.span import Event
from tests.harness.collecting import WAIT, Collecting, otlp
from tests.harness.forests import agent_runs, any_rules, forests
from tests.harness.traces import IN, trace

# Each example makes two stores, and would spend most of its time waiting for the disk.
IN_MEMORY = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
QUESTION = '[{"role": "user", "parts": [{"type": "text", "content": "Is password=hunter22 good?"}]}]'
EXTRAS = (
    {},
    {"session.id": "one", "user.id": "ann"},
    {"langfuse.session.id": "two"},
    {"langfuse.environment": "staging", "langfuse.trace.tags": ["a"], "langfuse.trace.name": "n"},
    {"url.path": "/health"},
    {"onetree.content_off": True},
    {"gen_ai.input.messages": QUESTION},
    {"openinference.span.kind": "LLM", "llm.token_count.prompt": 7},
    {"error.type": "asyncio.CancelledError"},
    {"a2a.method.name": "SendMessage", "error.type": "Timeout"},
    {"gen_ai.operation.name": ["chat"], "session.id": 7, "gen_ai.input.messages": {"a": [None, 1.5, b"b"]}},
)


@st.composite
def varied(draw, trees):
    spans = draw(trees)
    for span in spans:
        span.attributes |= draw(st.sampled_from(EXTRAS))
        # Without this mark of a traced caller, a trace that has no root would get one.
        span.trace_state = "vendor=x,onetree=1"
        if "error.type" in span.attributes:
            span.error, span.events = "password=hunter22", (Event("exception", 5, {"said": "no"}),)
    return spans


@st.composite
def batches(draw, spans):
    """All the spans, in any order, with some of them twice."""
    found = [[]]
    for span in draw(st.permutations(spans + draw(st.lists(st.sampled_from(spans), max_size=3)))):
        found[-1].append(span)
        if draw(st.booleans()):
            found.append([])
    return found


def collected(sent, policy, pauses):
    with tempfile.TemporaryDirectory(dir=IN_MEMORY) as home, Collecting(Path(home), policy) as collecting:
        for batch, pause in zip(sent, pauses, strict=False):
            collecting.send(batch)
            collecting.restart() if pause is None else collecting.wait(pause)
        collecting.wait(WAIT)
        return collecting.stored()


def listed(spans):
    return sorted((asdict(replace(span, size=0)) for span in spans), key=lambda span: span["id"])


def pauses(data, sent, *choices):
    """None stands for a restart."""
    return [data.draw(st.sampled_from(choices)) for _ in sent]


runs = agent_runs().map(lambda run: trace(run[0], session=None))


@given(varied(forests() | runs), any_rules, st.booleans(), st.data())
def test_the_result_equals_clean_of_the_whole_trace(spans, rules, capture_content, data):
    policy, sent = Policy(rules, capture_content=capture_content), data.draw(batches(spans))
    expected = cleaning.clean(Tree(from_otlp(otlp(spans))), policy)
    assert listed(collected(sent, policy, pauses(data, sent, 0, 1, None))) == listed(
        from_otlp(otlp(expected))
    )


@settings(max_examples=40)
@given(forests(broken=False) | runs, any_rules, st.data())
def test_however_late_spans_are_none_is_doubled_or_orphaned_and_no_model_call_is_lost(spans, rules, data):
    sent = data.draw(batches(spans))
    before = Tree(spans)
    after = collected(sent, Policy(rules), pauses(data, sent, 0, 10, WAIT))
    assert len(Tree(after).spans) == len(after)
    assert not Tree(after).orphans
    for span in after:
        above = next(each for each in spans if each.id == span.id)
        while above and above.id != span.parent_id:
            above = before.parent(above)
        assert above or span.parent_id is None
    assert {span.id for span in cleaning.clean(before, Policy(rules)) if span.role} <= {
        span.id for span in after
    }


@settings(max_examples=20)
@given(agent_runs(), any_rules, st.data())
def test_the_tokens_are_true_if_spans_come_as_they_end_however_slowly(run, rules, data):
    top, used = run
    sent = [[span] for span in sorted(trace(top), key=lambda span: span.end)]
    after = collected(sent, Policy(rules), pauses(data, sent, 0, WAIT))
    assert sum(span.attributes.get(IN, 0) for span in after) == used
