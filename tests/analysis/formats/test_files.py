"""Every format becomes the same spans, and a file that is none says why."""

import gzip
import json
import re
from base64 import b64encode
from dataclasses import asdict, replace
from datetime import UTC, datetime

import pytest
from google.protobuf.json_format import MessageToJson
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import Link, SpanKind, StatusCode

from onetree import default_rules
from onetree.analysis.cleaning import clean
from onetree.analysis.formats import files
from onetree.analysis.formats.otlp_json import json_lines
from onetree.analysis.tree import Tree
from onetree.analysis.views.page import trace_page
from onetree.errors import Problem
from onetree.export.otlp import from_otlp
from onetree.testing import render
from onetree.tracing.policy import Policy
from onetree.tracing.span import Span
from tests.harness.langfuse import observation
from tests.harness.traces import IN, MS, OUT, START, findings, read

pytestmark = [pytest.mark.fast, pytest.mark.library]

TREE = """\
invoke_agent 親
├─ chat
└─ a2a.server.events.event_queue.EventQueue.dequeue_event (error)
"""


def _recorded():
    exporter, provider = InMemorySpanExporter(), TracerProvider(resource=Resource({"service.name": "親"}))
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    tracer = provider.get_tracer("strands.telemetry.tracer", "1.0")
    with tracer.start_as_current_span("invoke_agent 親", start_time=START, end_on_exit=False) as root:
        given = {IN: 100, OUT: 10, "hot": 0.5, "stream": True, "stops": ["a", "b"], "said": "😀\u2028"}
        chat = tracer.start_span("chat", kind=SpanKind.CLIENT, attributes=given, start_time=START + MS)
        chat.add_event("gen_ai.choice", {"message": "hi"}, START + 2 * MS)
        chat.end(START + 3 * MS)
        noise = provider.get_tracer("a2a-python-sdk").start_span(
            "a2a.server.events.event_queue.EventQueue.dequeue_event",
            links=[Link(chat.get_span_context())],
            start_time=START + 4 * MS,
        )
        noise.set_status(StatusCode.ERROR, "closed")
        noise.end(START + 5 * MS)
        root.set_status(StatusCode.OK)
        root.end(START + 6 * MS)
    return exporter.get_finished_spans()


RECORDED = _recorded()
REQUEST = encode_spans(RECORDED)
PROTOBUF = REQUEST.SerializeToString()
SPANS = from_otlp(PROTOBUF)
LINES = "".join(json_lines(SPANS))
DOCUMENTS = [json.loads(line) for line in LINES.split("\n")[:-1]]
CONSOLE = "".join(f"{span.to_json()}\n" for span in RECORDED)
TEMPO = (
    MessageToJson(REQUEST)
    .replace("resourceSpans", "batches")
    .replace("scopeSpans", "instrumentationLibrarySpans")
    .replace('"scope"', '"instrumentationLibrary"')
)


def _jaeger_span(span):
    def tags(attributes):
        types = {bool: "bool", int: "int64", float: "float64"}
        return [{"key": k, "type": types.get(type(v), "string"), "value": v} for k, v in attributes.items()]

    def reference(kind, span_id):
        return {"refType": kind, "traceID": span.trace_id.lstrip("0"), "spanID": span_id.lstrip("0")}

    own = {"otel.scope.name": span.scope, "otel.scope.version": span.scope_version, "span.kind": span.kind}
    own |= {"error": True, "otel.status_description": span.error} if span.error else {}
    own |= {"otel.status_code": "OK"} if span.ok else {}
    return {
        "traceID": span.trace_id,
        "spanID": span.id,
        "operationName": span.name,
        "references": [reference("FOLLOWS_FROM", link.id) for link in span.links]
        + [reference("CHILD_OF", span.parent_id) for _ in range(bool(span.parent_id))],
        "startTime": span.start // 1000,
        "duration": (span.end - span.start) // 1000,
        "tags": tags(span.attributes | own),
        "logs": [
            {"timestamp": e.time // 1000, "fields": tags({"event": e.name, **e.attributes})}
            for e in span.events
        ],
        "processID": "p1",
    }


JAEGER = {
    "traceID": SPANS[0].trace_id,
    "spans": list(map(_jaeger_span, SPANS)),
    "processes": {"p1": {"serviceName": "親", "tags": []}},
}
EXACT = {
    "lines": LINES,
    "lines twice": LINES * 2,
    "lines from Windows": "\ufeff" + LINES.replace("\n", "\r\n\r\n"),
    "lines from PowerShell": LINES.encode("utf-16"),
    "lines after a blank one": f"\n{LINES}",
    "lines among metrics": f'{{"resourceMetrics":[]}}\n{LINES}',
    "whole numbers with a point": re.sub(r'("(kind|code)":\d)', r"\1.0", LINES),
    "documents on one line": LINES.replace("\n", ""),
    "pretty documents": "\n".join(json.dumps(document, indent=2) for document in DOCUMENTS),
    "array": json.dumps(DOCUMENTS, indent=0),
    "upper-case ids": LINES.replace(SPANS[0].trace_id, SPANS[0].trace_id.upper()).replace(
        SPANS[0].id, SPANS[0].id.upper()
    ),
    "base64 ids and named enums": MessageToJson(REQUEST),
    "snake case": MessageToJson(REQUEST, preserving_proto_field_name=True),
    "Tempo": TEMPO,
    "Tempo's second API": f'{{"trace": {MessageToJson(REQUEST)}, "metrics": {{}}}}',
    "protobuf": PROTOBUF,
    "the Collector's protobuf file": (len(PROTOBUF).to_bytes(4) + PROTOBUF) * 2,
    "gzip": gzip.compress(PROTOBUF),
    "Jaeger's API": json.dumps({"data": [JAEGER], "total": 0, "errors": None}),
    "one Jaeger trace": json.dumps(JAEGER),
}


def fields(spans, *without):
    """Without what comes from OTLP's flags, which other forms do not have."""
    spans = [replace(span, links=tuple(link._replace(flags=0) for link in span.links)) for span in spans]
    return [
        {k: v for k, v in asdict(s).items() if k not in ("size", "has_remote_parent", *without)}
        for s in Tree(spans).spans
    ]


@pytest.mark.parametrize("form", EXACT)
def test_each_form_gives_the_same_spans(form):
    assert fields(read(EXACT[form])) == fields(SPANS)


@pytest.mark.parametrize(
    "text",
    [
        CONSOLE,
        CONSOLE.replace("\n", "\r\n"),
        "INFO: {started\n" + CONSOLE.replace("}\n{", '}\nAn {"answer"} streams{') + "Bye",
    ],
    ids=["alone", "CRLF", "among logs"],
)
def test_the_console_exporters_output_lacks_only_the_scope(text):
    assert fields(read(text), "scope", "scope_version") == fields(SPANS, "scope", "scope_version")
    assert ("noise", [SPANS[-1].name]) in findings(read(text))


def _nested(row):
    """As Langfuse 3 has it: the metadata is JSON text, and the session is on the trace."""
    metadata = {}
    for key, value in row["metadata"].items():
        head, _, rest = key.partition(".")
        metadata.setdefault(head, {})[rest] = str(value)
    return {**row, "metadata": json.dumps(metadata), "sessionId": None}


ROWS = [{**observation(span), "sessionId": "s1"} for span in SPANS]
OLD_ROWS = list(map(_nested, ROWS))
SNAKE = {
    "traceId": "trace_id",
    "parentObservationId": "parent_observation_id",
    "startTime": "start_time",
    "endTime": "end_time",
}


@pytest.mark.parametrize(
    "document",
    [
        {"observations": ROWS, "scores": []},
        {
            "observations": [
                {k: v for k, v in row.items() if k != "metadata"}
                | {"type": "GENERATION" if row["name"] == "chat" else "SPAN"}
                for row in ROWS
            ]
        },
        {
            "trace": {"id": SPANS[0].trace_id, "sessionId": "s1", "observations": OLD_ROWS},
            "observations": OLD_ROWS,
        },
        {"id": SPANS[0].trace_id, "sessionId": "s1", "observations": OLD_ROWS},
        {"data": ROWS, "meta": {}},
        [{SNAKE.get(key, key): value for key, value in row.items()} for row in ROWS],
    ],
    ids=["version 4", "large", "version 3", "trace API", "observations API", "Python SDK"],
)
def test_langfuses_downloads(document):
    tree = Tree(read(json.dumps(document)))
    assert (render(tree.spans), tree.tokens) == (TREE, 110)
    assert [(s.id, s.start, s.end, s.session) for s in tree.spans] == [
        (s.id, s.start, s.end, "s1") for s in Tree(SPANS).spans
    ]
    assert (tree.roots[0].service, tree.spans[-1].scope) == ("親", "a2a-python-sdk")


def test_ids_that_otlp_cannot_hold_are_exported_as_one_tree():
    started = datetime.now(UTC).isoformat()
    rows = [
        {
            "id": name,
            "name": name,
            "traceId": "my trace",
            "type": "SPAN",
            "startTime": started,
            "parentObservationId": parent,
        }
        for name, parent in (("top", None), ("leaf", "top"))
    ]
    assert render(read("".join(json_lines(read(json.dumps(rows)))))) == "top\n└─ leaf\n"


def test_protobuf_whose_length_reads_as_a_brace_is_still_protobuf():
    request = type(REQUEST)()
    span = request.resource_spans.add().scope_spans.add().spans.add(trace_id=b"t" * 16, span_id=b"s" * 8)
    span.name = "x" * 89
    assert request.SerializeToString().startswith(b"\n{")
    assert [found.name for found in read(request.SerializeToString())] == [span.name]


values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63) + 1, 2**63 - 1)
    | st.floats(allow_nan=False)
    | st.text()
    | st.binary(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=5,
)


@given(st.text(), st.dictionaries(st.text(), values, max_size=3), st.none() | st.text())
def test_what_is_exported_reads_back_the_same(name, attributes, error):
    span = Span(
        "a" * 32,
        "b" * 16,
        "c" * 16,
        name,
        START,
        START + 1,
        "client",
        "lib",
        attributes,
        attributes,
        error=error,
    )
    assert fields(read("".join(json_lines([span])))) == fields([span])


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (b"", "f is empty"),
        ("\ufeff \r\n", "f is empty"),
        ('{"resourceSpans": []}', "f holds no spans"),
        ('{"data": null, "errors": [{"code": 404}]}', "f holds no spans"),
        (LINES[:-30], "truncated: its JSON breaks off at line 2"),
        (LINES[:200] + "\n" + LINES, "is truncated, at line 1, column"),
        (f"{LINES}oops\n{LINES}", "line 3"),
        ("\n".join(TEMPO.split("\n")[:20]), "truncated: its JSON breaks off at line 20"),
        (
            CONSOLE[:-40],
            f"truncated: its JSON breaks off at line {CONSOLE[:-40].rstrip().count(chr(10)) + 1}",
        ),
        (CONSOLE + CONSOLE[:25], "truncated"),
        (PROTOBUF[:-9], "truncated or damaged"),
        (len(PROTOBUF).to_bytes(4) + PROTOBUF[:-9], "truncated or damaged"),
        (gzip.compress(PROTOBUF)[:-9], "gzip that is truncated"),
        ("\nname,value\n", "unknown format: line 2 is not JSON"),
        (LINES + '{"hello": 1}', "unknown format: the JSON at line 3 is not a trace"),
        ("[1, 2]", "unknown format"),
        (b"\x89PNG\r\n\x1a\n\xff\xfe", "neither UTF-8 text nor OTLP protobuf"),
        ("ResourceSpans #0\nResource SchemaURL: \n", "the Collector's debug exporter"),
        ("[" * 100_000, "nested too deeply"),
        (LINES.replace('"spanId"', '"id"'), "malformed span in the JSON at line 1: a span has no id"),
        (LINES.replace(f'"{START + 4 * MS}"', '"-1"'), "at line 2: a span's time is out of range"),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) and value.isascii() else "",
)
def test_a_bad_file_is_refused_with_its_cause(data, said):
    with pytest.raises(Problem, match=said):
        read(data)


@given(st.sampled_from([LINES, TEMPO, CONSOLE, json.dumps(JAEGER), json.dumps(OLD_ROWS)]), st.data())
def test_a_value_of_the_wrong_type_is_read_or_refused_but_never_crashes(text, data):
    holders = []
    document = json.JSONDecoder(object_hook=lambda found: holders.append(found) or found).raw_decode(text)[0]
    holder = data.draw(st.sampled_from([found for found in holders if found]))
    holder[data.draw(st.sampled_from(sorted(holder)))] = data.draw(
        st.sampled_from([None, 1e400, -1, "", "\ud800", [[]], {"a": {}}, True])
    )
    try:
        spans = read(json.dumps(document))
    except Problem as problem:
        assert str(problem).startswith("f ")
    else:
        tree, rules = Tree(spans), default_rules()
        trace_page("f", tree, rules).encode()  # which runs the checks too
        "".join(json_lines(clean(tree, Policy(rules)))).encode()
        assert len(read("".join(json_lines(spans)))) == len(spans)


def test_gzip_is_refused_by_the_size_of_what_it_holds(monkeypatch):
    monkeypatch.setattr(files, "MAX_BYTES", 2_000_000)
    with pytest.raises(Problem, match="larger than 2 MB"):
        read(gzip.compress(b" " * 3_000_000))


def test_an_id_of_zeros_is_no_parent():
    zeros = f'"parentSpanId":"{b64encode(bytes(8)).decode()}","name":"invoke_agent'
    assert render(read(LINES.replace('"name":"invoke_agent', zeros))) == TREE
