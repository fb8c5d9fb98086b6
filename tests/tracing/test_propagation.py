"""What travels with a question, between providers that stand for processes."""

from contextlib import contextmanager
from urllib.parse import unquote

import pytest
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry import baggage, trace
from opentelemetry.baggage.propagation import W3CBaggagePropagator
from opentelemetry.context import Context, set_value
from opentelemetry.propagators.composite import CompositePropagator
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.trace import SpanKind
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

import onetree
from onetree.analysis.checks import shape
from onetree.analysis.summary import state
from onetree.analysis.tree import Tree
from onetree.errors import UsageProblem
from onetree.testing import assert_one_tree, render
from onetree.tracing import keys, peers, propagation, sessions
from onetree.tracing.policy.pseudonyms import pseudonym
from onetree.tracing.processor import RecordProcessor
from onetree.tracing.propagation import Options, PeerPropagator
from onetree.tracing.quiet import quieten_tracers

pytestmark = pytest.mark.fast

STOCK = CompositePropagator([TraceContextTextMapPropagator(), W3CBaggagePropagator()])
UNSAMPLED = f"00-{'a' * 32}-{'b' * 16}-00"


class Agent(RecordProcessor):
    """The parts that `setup()` puts together, without the globals."""

    def __init__(self, name, *, named=None, redact=(), has_sampler=False, resource=None):
        self.spans = []
        provider = TracerProvider(resource=Resource(resource or {}), shutdown_on_exit=False)
        processor = onetree.FilteringSpanProcessor(self, service=name, redact=redact)
        provider.add_span_processor(processor)
        quieten_tracers(provider, onetree.default_rules)
        self.tracer = provider.get_tracer("app")
        self.peers = peers.Peers(named)
        own = processor.own_entries(provider.resource)
        options = Options(name, own, processor.policy.mask_id, has_sampler, False, False, ())
        self.propagator = PeerPropagator(options, STOCK)

    def on_record(self, span):
        self.spans.append(span)

    def call(self, url="http://child.internal", kind=SpanKind.CLIENT):
        """The headers of a call to an agent. With no `url`, the propagator is not told where it goes."""
        headers = {}
        with self.tracer.start_as_current_span("call", kind=kind):
            self.propagator.inject(headers, url and peers.to(self.peers.agent_at(url)))
        return headers

    @contextmanager
    def serving(self, headers, **attributes):
        attributes[keys.INPUT] = "the question"
        with (
            sessions.attached(self.propagator.extract(headers, Context())),
            self.tracer.start_as_current_span("serve", kind=SpanKind.SERVER, attributes=attributes),
        ):
            yield

    def serve(self, headers, **attributes):
        with self.serving(headers, **attributes):
            pass
        return self.spans[-1]


def entries(headers):
    """As W3C reads them."""
    pairs = (pair.split("=") for pair in headers.get("baggage", "").split(",") if pair)
    return {key: unquote(value) for key, value in pairs}


def sdk_propagates(**values):
    """What `langfuse.propagate_attributes` does to the context."""
    inside = None
    for key, value in values.items():
        inside = set_value(f"langfuse.propagated.{key}", value, inside)
    return sessions.attached(inside)


def test_each_recipient_gets_its_share(caplog):
    resource = {"deployment.environment.name": "prod", "langfuse.release": "r1"}
    default = Agent("parent", resource=resource)
    naming = Agent("parent", resource=resource, named="*.example.org")
    with (
        sessions.attached(baggage.set_baggage("mine", "1")),
        sdk_propagates(version="v2", metadata={"plan": "pro"}),
        onetree.session("chat", user="ada", tags=["beta"], content=False),
    ):
        everything = [
            default.call(),
            naming.call("https://a.example.org"),
            naming.call(None, SpanKind.PRODUCER),
        ]
        outside = [default.call("https://shares.example.com") for _ in range(2)]
        unnamed = naming.call()
        by_the_program = default.call(None)
    off = {keys.CONTENT_OFF: "true"}
    session = off | {"session.id": "chat", "onetree.trace_name": "parent"}
    rest = {
        "user.id": "ada",
        "onetree.tags": "beta",
        "onetree.environment": "prod",
        "onetree.release": "r1",
        "langfuse_version": "v2",
        "langfuse_metadata_plan": "pro",
        "mine": "1",
    }
    assert [entries(each) for each in everything] == [session | rest] * 3
    assert [entries(each) for each in (*outside, unnamed, by_the_program)] == [
        session,
        session,
        off,
        {"mine": "1"},
    ]
    assert {each["tracestate"] for each in (*everything, *outside, unnamed, by_the_program)} == {"onetree=1"}
    assert [record.message[:45] for record in caplog.records] == [
        "The agent at shares.example.com is not on a p"
    ]


@pytest.mark.parametrize(
    ("session_id", "user", "travels"),
    [
        ("chat-Ada-1", "ada", False),
        ("ada@example.com/1", None, False),
        ("chat-7", "7", False),
        ("0123456789ab", "0123456789ab", False),
        ("0123456789ab", "7", True),
    ],
)
def test_an_outside_agent_gets_no_session_that_shows_the_user(session_id, user, travels):
    with onetree.session(session_id, user=user):
        assert (keys.SESSION in entries(Agent("parent").call("https://a.example.com"))) == travels


@given(st.text(min_size=1, max_size=40).map(str.strip).filter(sessions.is_valid) | st.just("a+b c%20;=,@"))
def test_an_id_arrives_unchanged_here_and_at_a_reader_of_w3c(user):
    with onetree.session("chat 42", user=user):
        headers = PLAIN.call()
    assert entries(headers)[keys.USER] == PLAIN.serve(headers).user == user


PLAIN = Agent("plain")


def test_baggage_is_read_as_w3c_writes_it():
    span = PLAIN.serve({"baggage": ["session.id=chat%2042;ttl=1", "user.id=a+b@example.com"]})
    assert (span.session, span.user) == ("chat 42", "a+b@example.com")


@pytest.mark.parametrize("user", ["chat 42", "a  b+c", "Zoë Müller", "+15550100", "a+b@example.com"])
def test_an_id_from_stock_opentelemetry_for_python_arrives_unchanged(user):
    headers = {}
    STOCK.inject(headers, baggage.set_baggage(keys.USER, user, Context()))
    assert PLAIN.serve(headers).user == user


@pytest.mark.parametrize("sent", ["+15550100", "a+b%40example.com", "a+b%20c", "YQ+b/c==", "c++"])
def test_a_plus_that_python_would_not_write_for_a_space_is_a_plus(sent):
    assert PLAIN.serve({"baggage": f"user.id={sent}"}).user == unquote(sent)


def test_much_baggage_of_the_programs_own_does_not_crowd_the_session_out():
    inside = None
    for number in range(9):
        inside = baggage.set_baggage(f"mine{number}", "a " * 500 + "a", inside)
    with sessions.attached(inside), onetree.session("chat", content=False):
        span = PLAIN.serve(PLAIN.call())
    assert (span.session, keys.INPUT in span.attributes) == ("chat", False)


def test_a_childs_own_environment_and_release_come_first_unless_one_is_propagated_on_purpose(monkeypatch):
    parent = Agent("parent", resource={"deployment.environment.name": "prod", "langfuse.release": "r1"})
    children = [Agent("bare"), Agent("by resource", resource={"deployment.environment.name": "own"})]
    monkeypatch.setenv("LANGFUSE_RELEASE", "r2")
    children.append(Agent("by setting"))

    def shown(headers):
        spans = [child.serve(headers) for child in children]
        return [
            tuple(map(span.attributes.get, ("langfuse.environment", "langfuse.release"))) for span in spans
        ]

    assert shown(parent.call()) == [("prod", "r1"), (None, "r1"), ("prod", "r2")]
    with sdk_propagates(environment="canary"):
        assert shown(parent.call()) == [("canary", "r1"), ("canary", "r1"), ("canary", "r2")]


def test_the_version_and_the_metadata_reach_spans_that_have_none_of_their_own():
    with sdk_propagates(version="v1", metadata={"plan": "pro", "team": "a"}):
        headers = Agent("parent").call()
    child = Agent("child")
    with child.serving(headers, **{"langfuse.version": "own"}), sdk_propagates(metadata={"team": "b"}):
        child.tracer.start_span("work").end()
    shown = ("langfuse.version", "langfuse.trace.metadata.plan", "langfuse.trace.metadata.team")
    assert [tuple(map(span.attributes.get, shown)) for span in child.spans] == [
        ("v1", "pro", "b"),
        ("own", "pro", "a"),
    ]


@pytest.mark.parametrize("by_setting", [False, True])
def test_content_off_travels_and_nobody_downstream_switches_it_back_on(monkeypatch, by_setting):
    child, grandchild = Agent("child"), Agent("grandchild")
    monkeypatch.setenv("ONETREE_CAPTURE_CONTENT", str(not by_setting))
    with onetree.session(content=by_setting):
        headers = Agent("parent").call()
    with (
        child.serving(headers),
        onetree.session("own", content=True),
        sessions.attached(baggage.set_baggage(keys.CONTENT_OFF, "false")),
        sessions.attached(baggage.clear()),
        child.tracer.start_as_current_span("work", attributes={keys.INPUT: "the question"}),
    ):
        grandchild.serve(child.call("https://a.example.com"))
    spans = [*child.spans, *grandchild.spans]
    assert [(keys.INPUT in span.attributes, span.attributes[keys.CONTENT_OFF]) for span in spans] == [
        (False, True)
    ] * 4
    assert child.serve({}).attributes[keys.INPUT] == "the question"


def test_content_off_inside_an_endpoint_covers_the_requests_own_span():
    child = Agent("child")
    with child.serving({"baggage": "session.id=named"}), onetree.session(content=False):
        pass
    assert keys.INPUT not in child.spans[0].attributes
    with pytest.raises(UsageProblem, match="True or False"):
        onetree.session(content="false")


def test_an_id_that_a_pattern_matches_becomes_one_pseudonym_before_it_travels(monkeypatch):
    monkeypatch.setenv("ONETREE_PSEUDONYM_KEY", "a key for this test")
    patterns = [r"\w+@example\.com", r"\d{3}"]
    parent, child = Agent("parent", redact=patterns), Agent("child", redact=[*patterns, "anon"])
    users = ["ada@example.com", "bob@example.com"]
    for user in users:
        with onetree.session("chat", user=user):
            headers = parent.call()
        assert "example" not in str(headers)
        child.serve(headers)
    stand_ins = [pseudonym(user) for user in users]
    assert [span.user for span in parent.spans] == [span.user for span in child.spans] == stand_ins
    assert (len(set(stand_ins)), {span.session for span in child.spans}) == (2, {"chat"})


def test_a_pseudonym_needs_a_key_and_depends_on_it(monkeypatch):
    agent = Agent("agent", redact=["ada"])

    def user():
        return agent.serve({"baggage": "user.id=ada"}).user

    assert user() == "[redacted]"
    monkeypatch.setenv("LANGFUSE_SECRET_KEY", "sk-lf-one")
    by_langfuse = user()
    monkeypatch.setenv("ONETREE_PSEUDONYM_KEY", "another")
    assert by_langfuse[:5] == user()[:5] == "anon-"
    assert user() != by_langfuse


def test_under_a_platforms_traceparent_the_request_is_recorded_as_one_whole_tree():
    parent, child = Agent("parent"), Agent("child")
    with parent.serving({"traceparent": UNSAMPLED, "tracestate": "platform=x"}):
        headers = parent.call()
    child.serve(headers)
    spans = [*parent.spans, *child.spans]
    assert headers["tracestate"] == "onetree=1,platform=x"
    assert [(span.name, span.trace_id) for span in spans if keys.ROOT in span.attributes] == [
        ("[parent] serve", "a" * 32)
    ]
    assert render(spans) == "[parent] serve\n└─ [parent] call\n   └─ [child] serve\n"
    assert state(Tree(spans)) == "ok"
    assert_one_tree(spans)


@pytest.mark.parametrize(
    ("headers", "on_agentcore", "is_traced"),
    [
        ({}, False, False),
        ({"baggage": "other=1"}, False, False),
        ({"tracestate": "a=b,onetree=1"}, False, True),
        ({"baggage": "session.id=s"}, False, True),
        ({"baggage": "langfuse_session_id=s"}, False, True),
        ({"baggage": f"langfuse_trace_id={'a' * 32}"}, False, True),
        ({"baggage": "session.id=s"}, True, False),
        ({"tracestate": "onetree=1"}, True, True),
    ],
)
def test_a_traced_caller_decides_on_sampling_and_keeps_the_root(
    monkeypatch, headers, on_agentcore, is_traced
):
    monkeypatch.setattr(propagation, "_platform_adds_baggage", on_agentcore)
    child = Agent("child")
    with child.serving(headers | {"traceparent": UNSAMPLED}):
        assert trace.get_current_span().is_recording() != is_traced
    assert child.serve(headers | {"traceparent": UNSAMPLED[:-1] + "1"}).is_root != is_traced


def test_a_chosen_sampler_and_the_rules_for_health_checks_hold_under_a_platform():
    sampling, default = Agent("sampling", has_sampler=True), Agent("default")
    with sampling.serving({"traceparent": UNSAMPLED}):
        pass
    with default.serving({"traceparent": UNSAMPLED}, **{"url.path": "/health"}):
        default.tracer.start_span("query").end()
    assert sampling.spans == default.spans == []


def test_the_mark_of_a_root_is_ignored_when_its_parent_is_there():
    caller, child = Agent("caller"), Agent("child")
    bare = {"traceparent": caller.call()["traceparent"]}
    served = [child.serve(bare), child.serve(bare)]
    assert Tree([*caller.spans, *served]).roots == caller.spans
    several, _ = shape.roots(Tree(served))
    assert (several.spans, "session.id in baggage" in several.remedy) == (served, True)
