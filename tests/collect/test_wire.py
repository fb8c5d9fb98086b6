"""What a request's body may hold."""

import json

import pytest

from onetree import default_rules
from onetree.analysis.index import TraceIndex, Wanted
from onetree.collect import wire
from onetree.collect.intake import Intake
from onetree.export.store import Store
from onetree.tracing.policy import Policy
from tests.harness.collecting import Collecting, otlp
from tests.harness.traces import SDK, START, agent, node, stock_question, store, trace

pytestmark = pytest.mark.fast

GOOD = {"traceId": "ab" * 16, "spanId": "cd" * 8, "name": "s", "startTimeUnixNano": "1"}


def as_json(*spans, **resource_spans):
    return json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}], **resource_spans}]}).encode()


def rejected(request):
    return Intake(Policy(default_rules())).groups(request)[1]


def field(number, data):
    length, size = bytearray(), len(data)
    while size > 127:
        length.append(size & 127 | 128)
        size >>= 7
    return bytes([number << 3 | 2, *length, size]) + data


@pytest.mark.parametrize(
    "fault",
    [
        {"spanId": ""},
        {"spanId": None},
        {"spanId": 7},
        {"spanId": "abcd"},
        {"spanId": "0" * 16},
        {"traceId": ""},
        {"traceId": "not-an-id"},
        {"traceId": "ab" * 17},
        {"parentSpanId": "xyz"},
        {"attributes": [{"key": "n", "value": {"intValue": "many"}}]},
    ],
    ids=str,
)
def test_a_bad_span_in_json_is_left_out_alone(fault):
    assert rejected(wire.from_json(as_json(GOOD, GOOD | fault))) == 1


def test_json_may_have_its_ids_in_base64_and_its_keys_in_snake_case():
    span = {"trace_id": "q6urq6urq6urq6urq6urqw==", "span_id": "zc3Nzc3Nzc0=", "parent_span_id": ""}
    request = wire.from_json(json.dumps({"resource_spans": [{"scope_spans": [{"spans": [span]}]}]}).encode())
    (message,) = request.resource_spans[0].scope_spans[0].spans
    assert (message.trace_id.hex(), message.span_id.hex()) == (GOOD["traceId"], GOOD["spanId"])


def test_json_keeps_what_an_sdk_says_of_its_links_and_its_limits():
    link = {"traceId": "12" * 16, "spanId": "34" * 8, "traceState": "a=b", "flags": 769}
    request = wire.from_json(
        as_json(GOOD | {"links": [link], "droppedEventsCount": 2, "droppedLinksCount": -1})
    )
    (message,) = request.resource_spans[0].scope_spans[0].spans
    assert (message.dropped_events_count, message.dropped_links_count) == (2, 0)
    assert [(each.trace_state, each.flags) for each in message.links] == [("a=b", 769)]


def test_a_large_body_of_ordinary_spans_is_taken():
    spans = [span for _ in range(250) for span in stock_question()]
    assert len(otlp(spans)) > 1_000_000
    assert len(wire.from_protobuf(otlp(spans)).resource_spans) == len(spans)


@pytest.mark.parametrize(
    ("parse", "body", "said"),
    [
        (wire.from_json, lambda: b'{"x":[' + b"[]," * 1_000_000 + b"[]]}", "lists"),
        (wire.from_json, lambda: b'{"x":[' + b"0.5," * 3_000_000 + b"0]}", "values"),
        (wire.from_json, lambda: as_json(*[GOOD] * 4000, resource={"x": "y" * 60_000}), "resources"),
        (wire.from_protobuf, lambda: field(1, field(2, field(2, b"") * 1_000_000)), "spans"),
        (wire.from_protobuf, lambda: field(1, field(2, field(2, field(13, b"") * 600_000))), "messages"),
    ],
)
def test_a_body_that_would_take_far_more_memory_than_its_size_is_refused(monkeypatch, parse, body, said):
    monkeypatch.setattr(wire, "_MAX_MESSAGES", 60_000)
    with pytest.raises(wire.Refusal, match=said) as refusal:
        parse(body())
    assert refusal.value.status == 413


@pytest.mark.parametrize("start", [str(2**63), 2**64 - 1, "-6795364578871345152"])
def test_a_time_before_1970_is_replaced_in_json_too(start):
    request = wire.from_json(as_json(GOOD | {"startTimeUnixNano": start, "endTimeUnixNano": "7"}))
    (message,) = request.resource_spans[0].scope_spans[0].spans
    assert (message.name, message.start_time_unix_nano, message.end_time_unix_nano) == ("s", 7, 7)


def test_nothing_is_held_that_masking_has_not_seen():
    secret = "password=hunter22"
    request = wire.from_protobuf(otlp(trace(agent("a"))))
    scoped = request.resource_spans[0].scope_spans[0]
    (message,) = scoped.spans
    message.status.message = secret  # Only an error's text is read.
    nested = message.attributes.add(key="nested").value.kvlist_value.values
    for pairs in (message.attributes, nested, scoped.scope.attributes):
        for text in (secret, "Only the last value of a key is read."):
            pairs.add(key="twice").value.string_value = text
    for outer in (request.resource_spans[0], scoped, message):
        outer.MergeFromString(b"\xc2\x3e" + bytes([len(secret)]) + secret.encode())  # The unknown field 1000.
    (held,), _ = Intake(Policy(default_rules())).groups(request)
    assert ("the last value" in repr(held), "hunter22" in repr(held)) == (True, False)


def test_a_bad_span_among_its_like_is_left_out_alone():
    request = wire.from_protobuf(otlp(trace(agent("a", *[node("noise", scope=SDK)] * 4))))
    _, _, short_id, short_parent, no_trace = (each.scope_spans[0].spans[0] for each in request.resource_spans)
    short_id.span_id = short_parent.parent_span_id = b"1234"
    no_trace.trace_id = b""
    assert rejected(request) == 3


def test_a_time_before_1970_is_replaced_by_the_spans_other_time(tmp_path):
    (collected,), (old,) = trace(agent("a")), trace(agent("b"))
    collected.start = old.start = old.end = 2**63
    store(tmp_path, [old])
    with Collecting(tmp_path) as collecting:
        collecting.send([collected])
        collecting.wait()
    opened = Store(tmp_path)
    found = [each for each in TraceIndex(opened).find(Wanted(), 5) if not isinstance(each, int)]
    opened.close()
    assert [(each.start, each.seconds) for each in found] == [(START + 10**6, 0), (0, 0)]
