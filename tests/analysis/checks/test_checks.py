"""Each fault is found, with the spans concerned, and a sound trace has none."""

import json

import pytest

from onetree import default_rules
from onetree.analysis.checks import check
from onetree.analysis.tree import Tree
from onetree.tracing.span import Event
from tests.harness.traces import (
    IN,
    MS,
    OUT,
    SDK,
    SESSION,
    START,
    agent,
    chat,
    findings,
    hop,
    node,
    post,
    stock_question,
    tool,
    trace,
)

pytestmark = [pytest.mark.fast, pytest.mark.library]

FAILED = "TASK_STATE_FAILED"
KEY = "sk-ant-api03-0123456789abcdef"
CHILD = agent("child", chat())


def asking(*below, **fields):
    return trace(agent("parent", chat(), tool("a2a_send_message", *below, **fields)))


def test_a_sound_trace_has_no_findings():
    assert findings(asking(hop("client", hop("server", CHILD, service="child")))) == []
    assert findings(asking(hop("client", post("client", hop("server", CHILD, service="child"))))) == []


def test_a_stock_trace_names_the_libraries_that_make_its_noise():
    found = check(Tree(stock_question()), default_rules())
    assert [finding.message for finding in found] == [
        "Tokens are counted twice: all spans add up to 660, but the model calls used 330.",
        "a2a-python-sdk makes 14 spans of noise, of 22 in all.",
        "opentelemetry.instrumentation.starlette makes 1 span of noise, of 22 in all.",
    ]
    assert all(finding.is_fault and finding.cause and finding.remedy for finding in found)


def test_a_filter_that_drops_by_name_leaves_orphans():
    kept = [span for span in stock_question() if span.scope != SDK]
    assert findings(kept)[:2] == [
        ("orphans", ["POST", "invoke_agent child"]),
        ("missing-side", ["execute_tool a2a_send_message"]),
    ]


def test_several_roots_and_rings_of_parents():
    assert findings(trace(node("a", node("b", parent_id=None)))) == [("several-roots", ["a", "b"])]
    ring = trace(node("a", node("b", node("c"))))
    ring[0].parent_id, ring[2].start = ring[1].id, 0
    assert findings(ring) == [("cycle", ["b"])]


@pytest.mark.parametrize(
    "call",
    [hop("client"), post("client"), node("a2a.client.transports.jsonrpc.JsonRpcTransport.send_message")],
    ids=["hop", "HTTP", "no HTTP instrumentation"],
)
def test_a_call_whose_other_side_is_missing_or_in_another_trace(call):
    caller = asking(call)
    assert findings(caller) == [("missing-side", [call[0]])]
    elsewhere = trace(post("server", CHILD, service="child"), start=caller[-1].start + MS // 2)
    assert findings(caller + elsewhere) == [("split-trace", [call[0], "POST"])]
    later = trace(post("server", CHILD, service="child"), start=START + 999 * MS)
    assert findings(caller + later) == [("missing-side", [call[0]])]


def test_the_message_id_finds_the_other_side_whatever_the_clocks_say():
    message = {"a2a.message.id": "m1"}
    served = hop("server", agent("child"), attributes=message)
    spans = asking(hop("client", attributes=message)) + trace(served, start=0)
    assert findings(spans) == [("split-trace", ["SendMessage", "SendMessage"])]


def test_a_call_that_needs_no_other_side():
    refused = hop("client", state=None, attributes={"error.type": "ConnectError"}, error="refused")
    assert findings(asking(refused, error="down")) == []
    assert findings(trace(agent("parent", chat(1, 1, post("client", port=443))))) == []


def test_an_mcp_server_need_not_trace_but_one_that_died_leaves_a_gap():
    call = node("MCP send tools/call find", kind="client", attributes={"mcp.method.name": "tools/call"})
    assert findings(trace(tool("find", call, error="No such page"))) == []
    died = trace(tool("find", call, error="Tool execution failed: Connection closed"))
    assert findings(died) == [("missing-side", [call[0]])]


def test_missing_and_conflicting_sessions():
    assert findings(trace(agent("a", chat(attributes={SESSION: "s2"})))) == [
        ("conflicting-sessions", ["invoke_agent a", "chat"])
    ]
    (partly,) = check(Tree(trace(agent("a", chat(attributes={SESSION: None})))), default_rules())
    (never,) = check(Tree(trace(agent("a", chat()), session=None)), default_rules())
    assert [(f.code, f.severity, len(f.spans)) for f in (partly, never)] == [
        ("missing-session", "fault", 1),
        ("missing-session", "warning", 2),
    ]


def _llm(*children, **usage):
    return node("call_llm", *children, attributes={"gen_ai.request.model": "m", **usage})


@pytest.mark.parametrize(
    ("top", "tokens", "codes"),
    [
        (agent("a", chat(), chat(), attributes={IN: 200, OUT: 20}), 220, ["tokens-twice"]),
        (agent("a", chat(), attributes={IN: 900}), 110, ["tokens-twice", "tokens-accumulated"]),
        (agent("a", attributes={IN: 900}), 900, []),
        (chat(100, 10, chat(70, 10, scope="anthropic")), 110, ["tokens-twice", "noise"]),
        (chat(0, 0, chat(70, 10, scope="anthropic")), 80, ["noise"]),
        (_llm(_llm(**{"gen_ai.usage.prompt_tokens": "7"}), **{IN: 7}), 7, ["tokens-twice"]),
        (chat(9, 0, chat(5, 0), chat(4, 0, scope="anthropic")), 9, ["tokens-twice", "noise"]),
        (_llm(tool("t", agent("b", chat())), **{IN: 7}), 117, []),
        (
            _llm(
                **{"llm.token_count.prompt": 5, "llm.token_count.completion": 1, "llm.token_count.total": 9}
            ),
            9,
            [],
        ),
        (
            _llm(
                **{
                    "langfuse.observation.usage_details": '{"input": 5, "input_cached_tokens": 2, "output": 1}'
                }
            ),
            8,
            [],
        ),
    ],
    ids=[
        "agent",
        "accumulated",
        "agent alone",
        "SDK inside",
        "SDK alone",
        "two libraries",
        "wrapper",
        "agent as a tool",
        "reasoning",
        "Langfuse's SDK",
    ],
)
def test_each_model_call_counts_once(top, tokens, codes):
    spans = trace(top)
    assert (Tree(spans).tokens, [code for code, _ in findings(spans)]) == (tokens, codes)


def test_noise_outside_a_question_or_unknown_to_the_rules_is_a_warning():
    spans = trace(node("GET", attributes={"url.path": "/ping"})) + trace(
        agent("a", *[node("poll", scope="lib")] * 100)
    )
    found = check(Tree(spans), default_rules())
    assert [(f.code, f.severity) for f in found] == [("stray-traces", "warning"), ("noise", "warning")]
    assert """drop("…", scope='lib', name='poll')""" in found[1].remedy


def test_agents_that_cannot_be_told_apart():
    both = ["invoke_agent parent", "invoke_agent child"]
    assert findings(asking(hop("client", hop("server", CHILD)))) == [("same-name", both)]
    namesake = hop("server", agent("parent"), service="child")
    assert findings(asking(hop("client", namesake))) == [("same-name", [both[0]] * 2)]
    assert findings(trace(agent("parent", tool("helper", CHILD)))) == []


def test_a_failed_task_under_a_successful_parent():
    def failing(**error):
        return hop("client", hop("server", state=FAILED, service="child", **error), state=FAILED, **error)

    calling = "execute_tool a2a_send_message"
    assert findings(asking(failing(error=""), error="")) == []
    assert findings(asking(failing(error=""))) == [("hidden-failure", [calling])]
    assert findings(asking(failing(), error="")) == [("hidden-failure", ["SendMessage"] * 2)]
    stock = post("client", post("server", agent("child", error="boom"), service="child"))
    result = Event(
        "gen_ai.choice", START, {"message": json.dumps([{"text": '{"status": {"state": "failed"}}'}])}
    )
    assert findings(asking(stock, events=(result,))) == [("hidden-failure", [calling, "POST"])]


@pytest.mark.parametrize(
    "leak",
    [
        node(f"GET {KEY}"),
        node("a", attributes={"http.request.header.authorization": [KEY[7:]]}),
        node("a", attributes={"nested": {"deep": [f"use {KEY}"]}}),
        node("a", events=(Event("exception", START, {"exception.message": f"bad key {KEY}"}),)),
        node("a", error=f"postgresql://me:{KEY[7:]}@db"),
        node("a", service=KEY),
    ],
)
def test_a_credential_is_found_anywhere_and_never_repeated(leak):
    (found,) = check(Tree(trace(leak)), default_rules())
    assert found.code == "credentials"
    assert KEY[7:] not in json.dumps(found.as_json())


def test_what_is_masked_already_is_no_credential():
    masked = {"api_key": "[redacted]", "password": "***", "said": "token=[redacted]", "max_tokens": "100"}
    assert findings(trace(node("a", attributes=masked))) == []
