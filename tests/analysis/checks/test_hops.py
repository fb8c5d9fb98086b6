"""`check` on calls between agents, on any binding and in any language."""

import pytest

from onetree import default_rules
from onetree.analysis.checks import check
from onetree.analysis.tree import Tree
from onetree.tracing.span import Link
from tests.harness.traces import MS, START, agent, chat, findings, hop, node, post, tool, trace

pytestmark = [pytest.mark.fast, pytest.mark.library]

CHILD = agent("child", chat())
GRPC = {"rpc.system": "grpc", "rpc.service": "lf.a2a.v1.A2AService", "rpc.method": "SendMessage"}
NEW_GRPC = {"rpc.system.name": "grpc", "rpc.method": "a2a.v1.A2AService/SendMessage"}
REST = {"http.method": "POST", "http.url": "http://127.0.0.1:9001/a2a/message:send"}
CARD = hop(
    "client",
    state=None,
    attributes={"a2a.method.name": "GetAgentCard", "server.address": "127.0.0.1", "server.port": 9001},
)


def asking(*below):
    return trace(agent("parent", tool("ask", *below), chat()))


def during(caller, top):
    """Another trace, which starts when the caller's first call has just begun."""
    return trace(top, start=caller[2].start + MS // 2)


def made_with(spans, *, language="python", onetree=False):
    for span in spans:
        span.resource["telemetry.sdk.language"] = language
        if onetree:
            span.attributes = {
                "langfuse.trace.name": "a",
                "gen_ai.agent.name": span.service,
            } | span.attributes
    return spans


def remedy(code, spans):
    (found,) = (finding for finding in check(Tree(spans), default_rules()) if finding.code == code)
    return found.remedy


@pytest.mark.parametrize("wire", [GRPC, NEW_GRPC, REST])
def test_stock_spans_of_any_binding_are_a_call(wire):
    caller = asking(node("out", kind="client", attributes=wire))
    assert findings(caller) == [("missing-side", ["out"])]
    served = node("in", CHILD, kind="server", attributes=wire, service="child")
    assert findings(caller + during(caller, served)) == [("split-trace", ["out", "in"])]


@pytest.mark.parametrize(
    ("verb", "path", "code"),
    [
        ("POST", "/a2a", "split-trace"),
        ("POST", "/…", "split-trace"),
        ("GET", "/…", "missing-side"),
        ("POST", "/b", "missing-side"),
    ],
)
def test_a_path_that_content_off_has_hidden_may_be_the_one_that_was_called(verb, path, code):
    asked = {"http.request.method": "POST", "url.full": "http://127.0.0.1:9001/a2a"}
    caller = asking(hop("client", attributes=asked))
    wire = {"http.request.method": verb, "url.full": f"http://127.0.0.1:9001{path}"}
    served = node("in", CHILD, kind="server", attributes=wire, service="child")
    assert [found for found, _ in findings(caller + during(caller, served))] == [code]


def test_another_apis_task_is_no_call():
    wire = {"http.method": "GET", "http.url": "http://127.0.0.1:9001/tasks/7"}
    assert findings(asking(node("GET", kind="client", attributes=wire))) == []


@pytest.mark.parametrize(
    "served",
    [
        node("in", CHILD, kind="server", attributes=REST, service="other"),
        agent("child", chat(), service="other"),
    ],
    ids=["by its port", "by its name"],
)
def test_a_call_without_a_span_is_found_by_the_card_that_was_fetched_for_it(served):
    caller = asking(CARD)
    assert findings(caller + trace(served, start=caller[2].end + MS)) == [
        ("split-trace", [CARD[0], served[0]])
    ]
    assert findings(caller + trace(served, start=START + 999 * MS)) == []


def test_a_strangers_call_to_an_agent_that_was_only_listed_is_no_split():
    other = {"gen_ai.agent.name": "other"}
    caller = asking(CARD, hop("client", hop("server", agent("other"), service="other"), attributes=other))
    assert findings(caller + trace(hop("server", CHILD, service="child"), start=caller[2].end + MS)) == []


def test_a_hop_that_two_libraries_report():
    served = hop("server", CHILD, service="child")
    twice = asking(hop("client", hop("client", served, scope="onetree"), scope="a2a-python-sdk.otel"))
    assert findings(twice) == [("doubled-hop", ["SendMessage", "SendMessage"])]
    assert "A2A_OTEL_PLUGIN_ENABLED=false" in remedy("doubled-hop", twice)
    below_transport = asking(
        hop("client", node("in", served, kind="server", attributes=GRPC, service="child"))
    )
    assert findings(below_transport) == [("doubled-hop", ["in", "SendMessage"])]
    assert findings(asking(hop("client", node("out", served, kind="client", attributes=GRPC)))) == []


def test_an_agent_that_answers_with_no_span_of_its_own():
    silent = asking(hop("client", hop("server", service="child")))
    assert findings(silent) == [("untraced-agent", ["SendMessage"])]
    assert findings(asking(hop("client", post("server", service="child")))) == [("untraced-agent", ["POST"])]
    assert "onetree" not in remedy("untraced-agent", made_with(silent, onetree=True))
    assert "JavaScript" in remedy("untraced-agent", made_with(silent, language="nodejs"))
    for fields in ({"error": "refused"}, {"state": "TASK_STATE_SUBMITTED"}):
        assert findings(trace(hop("server", **fields))) == []


@pytest.mark.parametrize(
    ("served", "callee", "wanted", "unwanted"),
    [
        (post("server", CHILD), {}, "In child, call onetree.setup()", "in parent"),
        (post("server", CHILD), {"onetree": True}, "pass the traceparent header on", "onetree."),
        (CHILD, {"onetree": True}, "instrument_app", "onetree.setup()"),
        (CHILD, {"language": "java"}, "Java HTTP or gRPC server instrumentation", "onetree."),
        (post("server", CHILD), {"language": "nodejs"}, "tracecontext", "onetree."),
    ],
)
def test_the_remedy_for_a_split_fits_the_callee_and_is_not_done_yet(served, callee, wanted, unwanted):
    caller = made_with(asking(hop("client")), onetree=True)
    elsewhere = during(caller, (*served[:3], served[3] | {"service": "child"}))
    told = remedy("split-trace", caller + made_with(elsewhere, **callee))
    assert wanted in told and unwanted not in told


@pytest.mark.parametrize(
    ("callee", "wanted"), [({"language": "go"}, "onetree collect"), ({"onetree": True}, "peers")]
)
def test_a_caller_who_has_a_session_is_not_told_to_open_one(callee, wanted):
    spans = made_with(asking(hop("client", hop("server", CHILD, service="child"))), onetree=True)
    for span in made_with([span for span in spans if span.service == "child"], **callee):
        del span.attributes["session.id"]
    told = remedy("missing-session", spans)
    assert wanted in told and "onetree.session" not in told


@pytest.mark.parametrize(
    ("callee", "wanted"),
    [
        ({"language": "go"}, "caller's baggage"),
        ({"onetree": True}, "peers"),
        ({}, "onetree.setup() in child"),
    ],
)
def test_the_remedy_for_a_second_session_is_for_the_agent_that_has_it(callee, wanted):
    spans = asking(hop("client", hop("server", CHILD, service="child")))
    for span in made_with([span for span in spans if span.service == "child"], **callee):
        span.attributes["session.id"] = "its own"
    told = remedy("conflicting-sessions", spans)
    assert wanted in told and "onetree.session" not in told


def test_the_far_side_of_a_split_lacks_the_session_only_because_of_the_split():
    caller = asking(hop("client"))
    served = trace(post("server", CHILD, service="child"), start=caller[2].start + MS // 2, session=None)
    assert remedy("missing-session", caller + served).startswith("Mend the split")


def about_task(method, state, **fields):
    given = {"a2a.method.name": method, "a2a.task.id": "t"}
    return trace(hop("server", CHILD, state=state and f"TASK_STATE_{state}", attributes=given, **fields))


@pytest.mark.parametrize(
    ("later", "is_spread"),
    [
        (about_task("GetTask", "COMPLETED"), True),
        (about_task("CancelTask", "CANCELED"), True),
        (about_task("SendMessage", "COMPLETED"), False),
        (about_task("GetTask", None, error="HTTP 403"), False),
    ],
)
def test_a_task_that_is_followed_in_another_trace_is_named_from_either(later, is_spread):
    sent = about_task("SendMessage", "WORKING")
    for checked, other in ((sent, later), (later, sent)):
        found = check(Tree(checked), default_rules(), lambda other=other: other)
        named = [other[0].trace_id in each.message for each in found if each.code == "split-task"]
        assert named == [True] * is_spread


def test_a_proxy_that_exports_its_span_is_drawn_above_the_hop_and_is_no_agent():
    message = {"a2a.message.id": "m1"}
    proxy = post("server", service="proxy")
    served = hop("server", CHILD, attributes=message, service="child")
    spans = asking(hop("client", proxy, served, attributes=message))
    proxys, childs = (span for span in spans if span.kind == "server")
    childs.links = (Link(proxys.trace_id, proxys.id, {}),)
    assert Tree(spans).parent(childs) is proxys
    assert findings(spans) == []
