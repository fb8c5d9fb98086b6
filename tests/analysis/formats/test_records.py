"""The formats that give each span as one record, and the usage that some frameworks put in odd places."""

import gzip
import json
from base64 import b64encode

import pytest

from onetree import default_rules
from onetree.analysis import summary
from onetree.analysis.cleaning import clean
from onetree.analysis.formats.otlp_json import json_lines
from onetree.analysis.tree import Tree
from onetree.errors import Problem
from onetree.testing import render
from onetree.tracing.policy import Policy
from onetree.tracing.policy.messages import read_chat
from tests.harness.traces import IN, MS, OUT, START, agent, chat, findings, node, read, tool, trace

pytestmark = [pytest.mark.fast, pytest.mark.library]

TRACE, ROOT, CALL = "ab" * 16, "0a" * 8, "0b" * 8
USAGE = {"gen_ai.operation.name": "chat", IN: 100, OUT: 10}
# The id, the parent's id, the name, the start in milliseconds, the attributes and the error. Each lasts 2 s.
SPANS = (ROOT, None, "invoke_agent shop", 0, {"a.b": "c"}, None), (CALL, ROOT, "ask", 500, USAGE, "refused")


def iso(ms):
    return f"2026-01-01T00:00:{ms / 1000:06.3f}+00:00"


def phoenix(own, parent, name, ms, attributes, error):
    return {
        "id": "U3Bhbjox",
        "name": name,
        "context": {"trace_id": TRACE, "span_id": own},
        "span_kind": "LLM" if parent else "AGENT",
        "parent_id": parent,
        "start_time": iso(ms),
        "end_time": iso(ms + 2000),
        "status_code": "ERROR" if error else "OK",
        "status_message": error or "",
        "attributes": attributes,
    }


def dataframe(own, parent, name, ms, attributes, error):
    row = phoenix(own, parent, name, ms, {}, error)
    del row["context"], row["attributes"], row["id"]
    usage = {"usage": {"input_tokens": 100, "output_tokens": 10}, "operation": {"name": "chat"}}
    return row | {
        "context.span_id": own,
        "context.trace_id": TRACE,
        "start_time": START // MS + ms,
        "end_time": START // MS + ms + 2000,
        "attributes.gen_ai": usage if parent else None,
        "attributes.a.b": float("nan") if parent else "c",
    }


def cloudwatch(own, parent, name, ms, attributes, error):
    return {
        "resource": {"attributes": {"service.name": "shop.DEFAULT"}},
        "scope": {"name": "strands.telemetry.tracer", "version": ""},
        "traceId": TRACE,
        "spanId": own,
        **({"parentSpanId": parent} if parent else {}),
        "flags": 256,
        "name": name,
        "kind": "INTERNAL",
        "startTimeUnixNano": START + ms * MS,
        "endTimeUnixNano": START + (ms + 2000) * MS,
        "durationNano": 2000 * MS,
        "attributes": attributes,
        "status": {"code": "ERROR", "message": error} if error else {"code": "UNSET"},
    }


def zipkin(own, parent, name, ms, attributes, error):
    return {
        "traceId": TRACE,
        "id": own,
        **({"parentId": parent} if parent else {}),
        "name": name,
        "timestamp": START // 1000 + ms * 1000,
        "duration": 2_000_000,
        "localEndpoint": {"serviceName": "shop", "ipv4": "127.0.0.1"},
        "tags": {key: str(value) for key, value in attributes.items()} | ({"error": error} if error else {}),
    }


def integers(own, parent, name, ms, attributes, error):
    return {
        "name": name,
        "context": {"trace_id": int(TRACE, 16), "span_id": int(own, 16), "is_remote": False},
        "parent": {"trace_id": None, "span_id": parent and int(parent, 16)},
        "start_time": START + ms * MS,
        "end_time": str(START + (ms + 2000) * MS),
        "status": {"status_code": "error" if error else "ok", "description": error},
        "attributes": attributes,
    }


def flat(own, parent, name, ms, attributes, error):
    return {
        "span_id": f"0x{own.upper()}",
        "parent_span_id": parent or "",
        "name": name,
        "start_time": START / 1e9 + ms / 1000,
        "duration_ms": 2000,
        "status": "StatusCode.ERROR" if error else "StatusCode.UNSET",
        "status_message": error,
        "attributes": attributes,
    }


def javascript(own, parent, name, ms, attributes, error):
    return {
        "name": name,
        "_spanContext": {"traceId": TRACE, "spanId": own, "traceFlags": 1},
        **({"parentSpanContext": {"traceId": TRACE, "spanId": parent}} if parent else {}),
        "kind": 2 if parent else 0,
        "startTime": [START // 10**9, ms * MS],
        "_duration": [2, 0],
        "status": {"code": 2, "message": error} if error else {"code": 0},
        "attributes": attributes,
        "events": [{"name": "sent", "time": [START // 10**9, 5]}],
        "resource": {"_rawAttributes": [["service.name", "shop"]]},
        "instrumentationScope": {"name": "shop-sdk"},
        "_ended": True,
    }


def mlflow(own, parent, name, ms, attributes, error):
    given = {"mlflow.spanType": "AGENT", "mlflow.spanInputs": "Where is it?", **attributes}
    if parent:
        usage = {"input_tokens": 100, "output_tokens": 10, "total_tokens": 110}
        given = {"mlflow.spanType": "CHAT_MODEL", "mlflow.chat.tokenUsage": usage}
    return {
        "trace_id": b64encode(bytes.fromhex(TRACE)).decode(),
        "span_id": b64encode(bytes.fromhex(own)).decode(),
        "parent_span_id": parent and b64encode(bytes.fromhex(parent)).decode(),
        "name": name,
        "start_time_unix_nano": START + ms * MS,
        "end_time_unix_nano": START + (ms + 2000) * MS,
        "status": {"code": "STATUS_CODE_ERROR" if error else "STATUS_CODE_OK", "message": error or ""},
        "attributes": {key: json.dumps(value) for key, value in given.items()},
    }


def each(form):
    return [form(*span) for span in SPANS]


LOG_RECORD = {"traceId": TRACE, "spanId": ROOT, "timeUnixNano": START, "severityNumber": 9, "body": {}}
MESSAGES = [json.dumps(record) for record in (*each(cloudwatch), LOG_RECORD)]
FILES = {
    "Phoenix's API": {"data": each(phoenix), "next_cursor": None},
    "a dataframe by records": each(dataframe),
    "a dataframe by columns": {
        key: {row["context.span_id"]: row[key] for row in each(dataframe)} for key in each(dataframe)[0]
    },
    "CloudWatch": "\r\n".join(MESSAGES),
    "CloudWatch's log events": {
        "events": [{"timestamp": 1, "ingestionTime": 2, "message": m} for m in MESSAGES]
    },
    "a Logs Insights query": {
        "results": [[{"field": "@message", "value": m}, {"field": "@ptr", "value": "x"}] for m in MESSAGES],
        "status": "Complete",
    },
    "the Logs Insights page": [{"@timestamp": "", "@message": json.loads(m)} for m in MESSAGES],
    "a query that names its column": [{"time": "", "record": json.loads(m)} for m in MESSAGES],
    "the same from the AWS CLI": {"results": [[{"field": "record", "value": m}] for m in MESSAGES]},
    "JavaScript": each(javascript),
    "MLflow": {"info": {"trace_metadata": {"mlflow.trace.session": "s1"}}, "data": {"spans": each(mlflow)}},
    "Zipkin": [each(zipkin)],
    "integers": {"spans": each(integers)},
    "a flat list": {"trace_id": TRACE, "spans": each(flat)},
}


def tree_of(document):
    return Tree(read(document if isinstance(document, str) else json.dumps(document)))


@pytest.mark.parametrize("form", FILES)
def test_each_form_gives_the_same_spans_and_clean_keeps_them(form):
    tree = tree_of(FILES[form])
    assert [
        (span.id, span.parent_id, span.name, (span.start - START) // MS, span.seconds, span.error, span.role)
        for span in tree.spans
    ] == [
        (ROOT, None, "invoke_agent shop", 0, 2, None, "agent"),
        (CALL, ROOT, "ask", 500, 2, "refused", "model"),
    ]
    assert (list(tree.traces), tree.tokens) == ([TRACE], 110)
    assert [span.attributes.get("a.b") for span in tree.spans] == ["c", None]
    cleaned = tree_of("".join(json_lines(clean(tree, Policy(default_rules())))))
    assert (cleaned.tokens, [span.error for span in cleaned.spans]) == (110, [None, "refused"])


def test_phoenixs_kinds_and_its_lists_of_messages():
    messages = [{"message.role": "user", "message.content": "hi"}]
    row = dataframe(*SPANS[1]) | {"attributes.gen_ai": None, "attributes.llm.input_messages": messages}
    model, looking = read(json.dumps([row, row | {"span_kind": "TOOL", "context.span_id": ROOT}]))
    assert (model.role, looking.role) == ("model", "tool")
    assert [(message.role, message.text) for message in read_chat(model.attributes).input] == [("user", "hi")]


def test_javascript_numbers_its_kinds_from_zero():
    spans = tree_of(FILES["JavaScript"]).spans
    assert [(span.kind, span.service, span.scope, span.events[0].time - START) for span in spans] == [
        ("internal", "shop", "shop-sdk", 5),
        ("client", "shop", "shop-sdk", 5),
    ]


def test_mlflows_question_and_session_are_plain():
    root, call = tree_of(FILES["MLflow"]).spans
    assert (root.attributes["input.value"], root.session, call.session) == ("Where is it?", "s1", "s1")


def langsmith_runs():
    """A chain with the server's sum of its tokens, and its model call as LangChain reports it."""
    order = "20260101T000000000000Zroot-id"
    model = {"metadata": {"ls_model_name": "gpt-5", "thread_id": "s1"}}
    usage = {"input_tokens": 100, "output_tokens": 10, "input_token_details": {"cache_read": 30}}
    chain = {"id": "root-id", "name": "graph", "run_type": "chain", "dotted_order": order, "extra": model}
    chain |= {"start_time": iso(0), "end_time": iso(900), "prompt_tokens": 100, "completion_tokens": 10}
    started = {"id": "call-id", "name": "ChatOpenAI", "run_type": "llm", "parent_run_id": "root-id"}
    started |= {
        "start_time": iso(1),
        "dotted_order": f"{order}.20260101T000000001000Zcall-id",
        "extra": model,
    }
    ended = {"dotted_order": started["dotted_order"], "end_time": iso(800), "error": "Cut off"}
    ended["outputs"] = {"generations": [[{"message": {"kwargs": {"usage_metadata": usage}}}]]}
    return {
        "the API's list": {"runs": [chain, started | ended]},
        "nested": chain | {"child_runs": [started | ended]},
        "a client's batch": {"post": [chain, started], "patch": [ended]},
    }


@pytest.mark.parametrize("form", langsmith_runs())
def test_langsmiths_runs(form):
    tree = tree_of(langsmith_runs()[form])
    chain, call = tree.spans
    assert (tree.parent(call), chain.role, call.role, call.error) == (chain, "", "model", "Cut off")
    assert (tree.tokens, call.usage[:5], call.seconds) == (110, ("gpt-5", 70, 30, 0, 10), 0.799)
    assert (list(tree.traces), call.session, findings(tree.spans)) == (["root-id"], "s1", [])


@pytest.mark.parametrize(
    ("text", "name", "attributes"),
    [
        ('{"gen_ai.user.message": {"content": "a: {b}"}}', "gen_ai.user.message", {"content": "a: {b}"}),
        ('"retry":{"n":2}', "retry", {"n": 2}),
        ('retry: {"n":2}', "retry", {"n": 2}),
        ('retry|{"n":2}|0', "retry", {"n": 2}),
        ("cache: {miss}", "cache: {miss}", {}),
    ],
    ids=["Python", "Java", "Go", "the Collector", "plain text"],
)
def test_zipkins_events_keep_their_attributes(text, name, attributes):
    record = zipkin(*SPANS[0]) | {"annotations": [{"timestamp": START // 1000, "value": text}]}
    assert tree_of([record]).spans[0].events == ((name, START, attributes),)


def test_an_error_type_without_a_status_is_a_failure():
    typed = flat(ROOT, None, "tools/call find", 0, {"error.type": "tool_error"}, None)
    (failed,) = tree_of({"trace_id": TRACE, "spans": [typed]}).spans
    (good,) = tree_of({"trace_id": TRACE, "spans": [typed | {"status": "OK"}]}).spans
    assert (failed.error, good.error) == ("tool_error", None)


def test_zipkins_shared_ids_and_reports_in_parts():
    def report(own, parent, name, service, **more):
        return zipkin(own, parent, name, 0, {}, None) | {"localEndpoint": {"serviceName": service}, **more}

    untimed = {"timestamp": None, "duration": None}
    spans = read(
        json.dumps(
            [
                report(ROOT, None, "get", "web", kind="CLIENT"),
                report(ROOT, None, "serve", "api", kind="SERVER", shared=True),
                report(ROOT, None, None, "api", tags={"error": ""}, **untimed),
                report(CALL, ROOT, "query", "api", **untimed),
            ]
        )
    )
    assert render(spans) == "get\n└─ serve (error)\n   └─ query\n"
    assert {span.start for span in spans} == {START}


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"parent_span_id": ..., "parentRunId": ROOT}, "'parentRunId', which may hold its parent"),
        ({"status": ..., "is_error": True}, "'is_error', which may hold its status"),
        ({"attributes": ..., "usage": {"in": 1}}, "'usage', which may hold its attributes"),
        ({"children": [flat(*SPANS[0])]}, "'children'"),
        ({"status": "broken"}, "does not know the status 'broken'"),
        ({"start_time": ...}, "no start time"),
        ({"start_time": iso(0), "duration_ms": ..., "duration": 2}, "the unit of a time or a duration"),
        ({"parent_span_id": 7.2e17}, "neither text nor an integer"),
    ],
)
def test_a_record_that_would_be_half_read_is_refused(change, said):
    record = {key: value for key, value in (flat(*SPANS[1]) | change).items() if value is not ...}
    with pytest.raises(Problem, match=said):
        tree_of({"trace_id": TRACE, "spans": [record]})


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (b"[" + b"{}," * 2_000_000 + b"{}]", "mostly empty objects"),
        (b"[" + b"[]," * 2_000_000 + b"[]]", "mostly empty objects"),
        (b"\n\0" * 5_000_000, "unpacks to over 300 times its size"),
    ],
    ids=["objects", "lists", "protobuf"],
)
def test_a_small_gzip_that_would_fill_the_memory_is_refused(data, said):
    with pytest.raises(Problem, match=said):
        read(gzip.compress(data))


def test_usage_in_an_event_counts_once_also_after_cleaning():
    def inference(own, parent, kind):
        usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
        events = [{"name": "metadata", "timestamp": iso(1), "attributes": usage}]
        return flat(own, parent, "create", 0, {"span.type": kind}, None) | {"events": events}

    spans = [inference(ROOT, None, "agentic.invocation"), inference(CALL, ROOT, "inference")]
    tree = tree_of({"trace_id": TRACE, "spans": spans})
    assert (tree.tokens, list(tree.roles.values())) == (110, ["agent", "model"])
    cleaned = tree_of("".join(json_lines(clean(tree, Policy(default_rules())))))
    assert list(cleaned.reported.values()) == [110]


def test_agents_beside_their_model_calls_repeat_them():
    clerk = agent("clerk", attributes={IN: 300, OUT: 30}), chat(100, 10), tool("look"), chat(200, 20)
    cook = agent("cook", attributes={IN: 7, OUT: 1}), chat(7, 1)
    remote = agent("remote", attributes={IN: 50, OUT: 5}), chat(40, 4)
    spans = trace(node("process", *clerk, *cook, *remote))
    assert Tree(spans).tokens == 330 + 8 + 55 + 44
    assert findings(spans) == [("tokens-twice", ["invoke_agent clerk", "invoke_agent cook"])]
    assert sum(Tree(clean(Tree(spans), Policy(default_rules()))).reported.values()) == 437


@pytest.mark.parametrize(
    "attributes",
    [
        {"input.value": "weather in Paris\nFor context: below is a transcript.\n[boss] called a tool"},
        {
            "gcp.vertex.agent.llm_request": json.dumps(
                {
                    "contents": [
                        {"parts": [{"text": "weather in Paris"}, {"text": "For context: [boss] said"}]}
                    ]
                }
            )
        },
    ],
)
def test_the_question_of_an_adk_trace_is_the_users_text(attributes):
    assert summary.first_question(trace(node("call", attributes=attributes))) == "weather in Paris"
