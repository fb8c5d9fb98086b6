"""A hop lets chunks wait and joins them. It must still read every stream as the caller does."""

import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onetree.tracing.a2a_wire.chunks import join_chunks
from onetree.tracing.a2a_wire.errors import CallError
from onetree.tracing.a2a_wire.methods import JSON_RPC, Call
from onetree.tracing.a2a_wire.reply import Reply
from onetree.tracing.a2a_wire.responses import ResponseReader
from onetree.tracing.a2a_wire.shapes import Malformed, read_result
from onetree.tracing.hops.exchange import Exchange
from tests.harness.a2a_events import chunk, said, status

pytestmark = pytest.mark.fast

CALL = Call("SendStreamingMessage", "0.3", JSON_RPC)
STREAM = "text/event-stream"

SHAPES = [
    lambda text: {"result": chunk(text, append=True)},
    lambda text: {"result": chunk(text, append=True, id="other")},
    lambda text: {"result": chunk(text, append=True, id="")},
    lambda text: {"result": chunk(text)},
    lambda text: {"result": chunk(text, "and more", append=True)},
    lambda text: {"result": chunk({"text": text, "metadata": {"adk_thought": True}}, append=True)},
    lambda text: {"result": chunk({"data": {"text": text}}, append=True)},
    lambda text: {"result": {"metadata": {"text": text}, **chunk("same", append=True)}},
    lambda text: {"result": said(text)},
    lambda text: {"result": status("working", text)},
    lambda text: {"result": status("failed", text)},
    lambda text: {"result": {"artifact": text}},
    lambda text: {"error": {"code": -32603, "message": text}},
]
TEXTS = st.lists(
    st.sampled_from(["", " ", "\n\n", "word ", 'a "status"', "\\", "é😀"]), min_size=1, max_size=8
)
RUNS = st.lists(st.tuples(st.sampled_from(SHAPES[:1] * 6 + SHAPES), TEXTS), min_size=1, max_size=5)


def event(document, end="\n\n", is_ascii=True):
    return f"data: {json.dumps(document, ensure_ascii=is_ascii)}{end}".encode()


def listening():
    exchange = Exchange()
    exchange.on_request(CALL)
    exchange.on_headers(200, STREAM)
    return exchange


@settings(max_examples=300)
@given(RUNS, st.sampled_from(["\n\n", "\r\n\r\n"]), st.booleans(), st.sampled_from([None, 7, 500, 10**6]))
def test_the_hop_and_the_caller_agree(runs, end, is_ascii, piece_size):
    pieces = [event(shape(text), end, is_ascii) for shape, texts in runs for text in texts]
    stream = b"".join(pieces)
    if piece_size:
        pieces = [stream[start : start + piece_size] for start in range(0, len(stream), piece_size)]

    callers = Reply()
    with suppress(CallError, Malformed):
        for result in ResponseReader(JSON_RPC, 200, STREAM).feed(stream):
            callers.add(read_result(result))
    exchange = listening()
    for piece in pieces:
        exchange.on_piece(piece)
    exchange.catch_up()
    hops = exchange.reply
    assert (hops.said, hops.chunks, hops.state) == (callers.said, callers.chunks, callers.state)


def test_a_run_of_chunks_becomes_one_event():
    stream = b"".join(event(SHAPES[0](f"w{number} ")) for number in range(200))
    joined = list(join_chunks(stream, CALL))
    assert b"".join(each.piece for each in joined).count(b"data:") == 2
    assert sum(each.saved for each in joined) == 198


def test_chunks_wait_within_a_limit_and_the_end_is_seen_at_once():
    exchange = listening()
    for _ in range(100):
        exchange.on_piece(event(SHAPES[0]("word ")))
    assert exchange.reply.chunks == 1
    for _ in range(900):
        exchange.on_piece(event(SHAPES[0]("word ")))
    assert 500 < exchange.reply.chunks < 1000
    exchange.on_piece(event({"result": status("completed")}))
    assert (exchange.is_over, exchange.reply.chunks) == (True, 1000)
