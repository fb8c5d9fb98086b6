"""Rules, and the two ways in which they are applied to live spans."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import onetree
from onetree import FilteringSpanProcessor, Rules, drop, keep, rename
from onetree.errors import UsageProblem
from onetree.tracing.quiet import quieten_tracers

pytestmark = [pytest.mark.fast, pytest.mark.library]

NAMES, SCOPES = ["noise", "work", "chat", "execute_tool x", "invoke_agent y"], ["a", "b"]
trees = st.lists(
    st.tuples(st.integers(0, 99), st.sampled_from(NAMES), st.sampled_from(SCOPES)), min_size=1, max_size=25
)
matches = st.fixed_dictionaries(
    {}, optional={"name": st.sampled_from([*NAMES, "*o*"]), "scope": st.sampled_from(SCOPES)}
)
rule_lists = st.lists(
    st.builds(lambda make, match: make("rule", **match), st.sampled_from([drop, keep]), matches)
)


def provider_with(rules, quiet=True):
    provider, exporter = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(
        FilteringSpanProcessor(SimpleSpanProcessor(exporter), rules=rules, service="app")
    )
    if quiet:
        quieten_tracers(provider, lambda: rules)
    return provider, exporter


def exported(tree, rules, quiet):
    """Which of the tree's spans arrive, each with its parent."""
    provider, exporter = provider_with(rules, quiet)
    spans = []
    for number, (parent, name, scope) in enumerate(tree):
        inside = trace.set_span_in_context(spans[parent % number]) if number else None
        spans.append(provider.get_tracer(scope).start_span(name, inside, attributes={"number": number}))
    for span in reversed(spans):
        span.end()
    arrived = {span.context.span_id: span for span in exporter.get_finished_spans()}
    return {
        s.attributes["number"]: s.parent and arrived[s.parent.span_id].attributes["number"]
        for s in arrived.values()
    }


@given(trees, rule_lists)
def test_each_kept_span_hangs_from_its_nearest_kept_ancestor(tree, rules):
    for quiet in (True, False):
        parents = exported(tree, Rules(*rules), quiet)
        for number, (above, name, _) in enumerate(tree):
            above = above % number if number else None
            while above is not None and above not in parents:
                above = tree[above][0] % above if above else None
            assert parents.get(number, above) == above
            assert number in parents or name in ("noise", "work")


def test_the_first_match_wins_and_raw_switches_rules_off():
    rules = Rules(keep("k", path="/a"), drop("d", path="/*"), rename("r", name="GET", to="{service} {name}"))
    provider, exporter = provider_with(rules)
    for raw in (False, True):
        with onetree.session(raw=raw):
            for attributes in ({"url.full": "http://host/a?b=/c"}, {"http.target": "/b"}):
                provider.get_tracer("a").start_span("GET", attributes=attributes).end()
    assert [span.name for span in exporter.get_finished_spans()] == ["app GET", "GET", "GET"]


def test_the_processor_alone_keeps_a_span_whose_id_left_the_process():
    provider, exporter = provider_with(Rules(drop("all")), quiet=False)
    for kind in (trace.SpanKind.CLIENT, trace.SpanKind.SERVER):
        provider.get_tracer("a").start_span(kind.name, kind=kind, attributes={"http.method": "POST"}).end()
    assert [span.name for span in exporter.get_finished_spans()] == ["CLIENT"]


def test_a_span_that_is_merely_called_chat_hides_no_model_call():
    provider, exporter = provider_with(onetree.default_rules())
    usage = {"gen_ai.operation.name": "chat", "gen_ai.usage.input_tokens": 50}
    with provider.get_tracer("app").start_as_current_span("chat request"):
        provider.get_tracer("sdk").start_span("messages.create", attributes=usage).end()
    assert [span.attributes.get("gen_ai.usage.input_tokens") for span in exporter.get_finished_spans()] == [
        50,
        None,
    ]


def test_what_a_health_check_does_inside_makes_no_trace():
    provider, exporter = provider_with(onetree.default_rules())
    tracer = provider.get_tracer("app")
    for path in ("/health", "/work"):
        with tracer.start_as_current_span("GET", kind=trace.SpanKind.SERVER, attributes={"url.path": path}):
            tracer.start_span(f"SELECT for {path}").end()
    assert [span.name for span in exporter.get_finished_spans()] == ["[app] SELECT for /work", "[app] GET"]


def test_an_agents_fixed_session_does_not_win():
    provider, exporter = provider_with(Rules())
    with onetree.session("asked"), provider.get_tracer("a").start_as_current_span("invoke_agent x") as span:
        span.set_attribute("session.id", "fixed")
    assert exporter.get_finished_spans()[0].attributes["session.id"] == "asked"


def test_a_wrong_rule_or_session_is_refused_at_once():
    with pytest.raises(TypeError, match="cannot match on 'nmae'"):
        drop("typo", nmae="x")
    with pytest.raises(ValueError, match="may use only"):
        rename("typo", to="{agent}")
    for wrong in ({"attributes": {"a": object()}}, {"attributes": "a"}, {"name": b"a"}, {"root": "yes"}):
        with pytest.raises(TypeError, match="Rule 'wrong' takes"):
            drop("wrong", **wrong)
    with pytest.raises(UsageProblem, match="200 characters"), onetree.session("s" * 201):
        pass
