"""A response gives the same results however its bytes are framed and split."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from onetree.tracing.a2a_wire.errors import CallError
from onetree.tracing.a2a_wire.reply import Reply
from onetree.tracing.a2a_wire.responses import ResponseReader
from onetree.tracing.a2a_wire.shapes import Malformed, read_result
from onetree.tracing.a2a_wire.sse import TooLarge

pytestmark = [pytest.mark.fast, pytest.mark.library]

STREAM = "text/event-stream"


def results(pieces, binding="JSONRPC", status=200, content_type=STREAM, **options):
    reader = ResponseReader(binding, status, content_type, **options)
    return [*(result for piece in pieces for result in reader.feed(piece)), *reader.close()]


@given(
    texts=st.lists(st.text(st.sampled_from("a 日\u2028\n:"), max_size=4), max_size=3),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    indent=st.sampled_from([None, 1]),
    ending=st.sampled_from(["\n\n", "\n", ""]),
    cuts=st.sets(st.integers(0, 200)),
)
def test_a_stream_is_read_however_it_is_framed_and_split(texts, newline, indent, ending, cuts):
    documents = [json.dumps({"result": text}, ensure_ascii=False, indent=indent) for text in texts]
    events = [": ping\ndata: " + document.replace("\n", "\ndata:") for document in documents]
    data = ("\ufeff" + "\n\n".join(events) + ending).replace("\n", newline).encode()
    starts = sorted({0, *cuts})
    assert results(data[start:end] for start, end in zip(starts, [*starts[1:], None], strict=True)) == texts


def test_an_event_past_the_limit_is_refused_before_its_end():
    with pytest.raises(TooLarge):
        next(ResponseReader("JSONRPC", 200, STREAM, limit=100).feed(b"data: " + b"x" * 100))


@pytest.mark.parametrize(
    ("binding", "status", "body", "expected"),
    [
        ("JSONRPC", 200, {"error": {"code": -32001, "message": "No."}}, (-32001, None, "TASK_NOT_FOUND")),
        ("JSONRPC", 200, {"result": {}, "error": {"code": 7, "message": "No."}}, (7, None, None)),
        ("JSONRPC", 403, {"Message": "No."}, (None, 403, None)),
        ("HTTP+JSON", 404, {"message": "No."}, (-32001, 404, None)),
        ("HTTP+JSON", 429, {"message": "No."}, (None, 429, None)),
        (
            "HTTP+JSON",
            400,
            {"error": {"code": 400, "message": "No.", "details": [{"reason": "TASK_NOT_CANCELABLE"}]}},
            (-32002, 400, "TASK_NOT_CANCELABLE"),
        ),
    ],
)
def test_an_error_has_its_code_its_status_and_its_reason(binding, status, body, expected):
    with pytest.raises(CallError, match=r"^No\.$") as raised:
        results([json.dumps(body).encode()], binding, status, "application/json")
    assert (raised.value.code, raised.value.status, raised.value.reason) == expected


WORDS = st.sampled_from(
    ["status", "state", "message", "artifact", "artifacts", "parts", "file", "data", "text"]
)
ANY_JSON = st.recursive(
    st.none() | st.integers() | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=8,
)


@given(ANY_JSON, st.booleans())
def test_any_json_is_either_taken_or_called_malformed(given, is_protobuf_0_3):
    try:
        result = read_result(given, is_protobuf_0_3=is_protobuf_0_3)
    except Malformed:
        return
    reply = Reply()
    reply.add(result)
    assert isinstance(reply.said, str)
