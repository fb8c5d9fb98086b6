"""The shapes of the two A2A versions, and the choice of an interface from a card."""

from base64 import b64encode

import pytest
from a2a.types import Message
from hypothesis import given
from hypothesis import strategies as st

from onetree.agents.translation import client
from onetree.agents.translation.interfaces import choose_interface
from onetree.errors import Problem
from onetree.tracing.a2a_wire.cards import Interface
from onetree.tracing.a2a_wire.conversion import message_in_0_3
from onetree.tracing.a2a_wire.shapes import read_object

pytestmark = pytest.mark.fast

HERE = "https://agents.test/a"

names = st.sampled_from(["kind", "task_id", "value", "data", "parts"])
values = st.sampled_from([None, 0, False, "", "text", [], [1], {}, {"kind": None}])
objects = st.dictionaries(names, values, max_size=2)
about_file = {"filename": st.just("a.txt"), "mediaType": st.just("text/plain")}
parts = st.one_of(
    st.fixed_dictionaries(content, optional={"metadata": st.just({"task_id": None}), **about})
    for content, about in (
        ({"text": st.sampled_from(["", " ", "text"])}, {}),
        ({"data": values | objects}, {}),
        ({"url": st.just(HERE)}, about_file),
        ({"raw": st.binary(min_size=1, max_size=5).map(lambda raw: b64encode(raw).decode())}, about_file),
    )
)


@given(st.lists(parts, max_size=3))
def test_a_message_of_1_0_becomes_a_valid_one_of_0_3_and_comes_back_the_same(parts):
    new = {"messageId": "m", "role": "ROLE_USER", "parts": parts}
    old = Message.model_validate(message_in_0_3(new)).model_dump(mode="json", exclude_none=True)
    assert read_object(old) == new


def test_every_spelling_of_protobuf_json_is_read():
    given = {"message_id": "m", "task_id": "", "role": 1, "parts": [{"raw": "-_8", "media_type": "a/b"}]}
    file = {"kind": "file", "file": {"bytes": "+/8=", "mimeType": "a/b"}}
    assert message_in_0_3(given) == {"kind": "message", "messageId": "m", "role": "user", "parts": [file]}


def card(*interfaces):
    keys = ("url", "protocolBinding", "protocolVersion", "tenant")
    return {"supportedInterfaces": [dict(zip(keys, each, strict=False)) for each in interfaces]}


@pytest.mark.parametrize(
    ("offered", "chosen"),
    [
        ({"url": HERE}, Interface(HERE)),
        ({"url": f"{HERE}/rest", "preferredTransport": "HTTP+JSON"}, Interface(f"{HERE}/rest", "HTTP+JSON")),
        (card((HERE, "JSONRPC", "1.0"), (HERE, "JSONRPC", "0.3.0")), Interface(HERE)),
        (
            card(("a:50051", "GRPC"), (HERE, "HTTP+JSON", "1.0", "t")),
            Interface(HERE, "HTTP+JSON", "1.0", "t"),
        ),
        (card(("http://localhost:9/a/rpc", "JSONRPC", "1.0.1")), Interface(f"{HERE}/rpc", version="1.0")),
        (card(("https://elsewhere.test/a/rpc", "JSONRPC")), Interface(f"{HERE}/", version="1.0")),
        (card((f"{HERE}/../b", "JSONRPC")), Interface(f"{HERE}/", version="1.0")),
    ],
)
def test_the_interface_comes_from_the_card_and_stays_at_the_configured_address(offered, chosen):
    assert choose_interface(offered, HERE) == chosen


@pytest.mark.parametrize("url", [f"{HERE}/", f"{HERE}/?qualifier=DEFAULT", "https://elsewhere.test"])
def test_the_configured_query_is_on_every_call(url):
    def address(binding):
        interface = choose_interface(card((url, binding)), f"{HERE}?qualifier=prod")
        return client.request_for(interface, "tasks/get", {"id": "t", "historyLength": 1})["url"]

    assert address("JSONRPC") == f"{HERE}/?qualifier=prod"
    assert address("HTTP+JSON") == f"{HERE}/tasks/t?qualifier=prod&historyLength=1"


@pytest.mark.parametrize(
    ("offered", "named"),
    [
        (card(("a:50051", "GRPC", "1.0")), "A2A 1.0 over gRPC"),
        ({"url": "a:50051", "preferredTransport": "GRPC"}, "A2A 0.3 over gRPC"),
        (card((HERE, "JSONRPC", "2.0")), "A2A 2.0 over JSONRPC"),
    ],
)
def test_an_agent_that_offers_nothing_which_onetree_speaks_is_told_so(offered, named):
    with pytest.raises(Problem, match=f"offers only {named}, and onetree speaks"):
        choose_interface(offered, HERE)
