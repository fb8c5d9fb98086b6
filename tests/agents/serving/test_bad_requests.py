"""A bad request gets the error that the specification names."""

import json
import socket
import sys
from pathlib import Path

import pytest
from a2a.types import AgentCard
from hypothesis import given
from hypothesis import strategies as st

from onetree.agents.request_body import RequestBody
from onetree.agents.serving.gate import MAX_BODY
from onetree.agents.serving.validation import examine
from tests.harness.client import Caller, message
from tests.harness.processes import free_port, http


def call(method, params, **more):
    return json.dumps({"jsonrpc": "2.0", "id": 7, "method": method, "params": params, **more})


def send(*parts, **fields):
    return call("message/send", message("hooks", **({"parts": parts} if parts else {}), **fields))


def file(**fields):
    return {"kind": "file", "file": fields}


WEBHOOK = {"id": "w" * 201, "url": "http://127.0.0.1:1"}
BAD = {
    "cut JSON": ('{"jsonrpc":', -32700),
    "no body": ("", -32700),
    "deep nesting": ("[" * 100_000, -32700),
    "half a surrogate pair": (send({"kind": "text", "text": "\ud800"}), -32700),
    "a batch": ("[]", -32600),
    "JSON-RPC 1.0": (call("tasks/get", {"id": "x"}, jsonrpc="1.0"), -32600),
    "an object as id": (call("tasks/get", {"id": "x"}, id={}), -32600),
    "an unknown method": (call("tasks/send", {}), -32601),
    "no params": (call("message/send", None), -32602),
    "no parts": (send(parts=[]), -32602),
    "too many parts": (send(*[{"kind": "text", "text": "a"}] * 101), -32602),
    "blank text": (send({"kind": "text", "text": " \n"}), -32602),
    "an unknown kind of part": (send({"kind": "video", "text": "a"}), -32602),
    "an unknown kind under its old name": (send({"type": "video", "text": "a"}), -32602),
    "a file that is not base64": (send(file(bytes="a")), -32602),
    "a file with no address": (send(file(uri="")), -32602),
    "an unknown role": (send(role="admin"), -32602),
    "a long contextId": (send(contextId="c" * 201), -32602),
    "a long context_id": (send(context_id="c" * 201), -32602),
    "a long id of a webhook": (
        call("tasks/pushNotificationConfig/set", {"taskId": "x", "pushNotificationConfig": WEBHOOK}),
        -32602,
    ),
    "NUL in an id": (call("tasks/get", {"id": "a\0"}), -32602),
    "a negative historyLength": (call("tasks/get", {"id": "x", "historyLength": -1}), -32602),
    "a negative history_length": (call("tasks/get", {"id": "x", "history_length": -1}), -32602),
    "an unknown task": (call("tasks/get", {"id": "x"}), -32001),
    "a message to an unknown task": (send(taskId="x"), -32001),
    "only a file of a type that is not on the card": (send(file(bytes="AAAA", mimeType="video/mp4")), -32005),
    "the extended card": (call("agent/getAuthenticatedExtendedCard", {}), -32007),
}


@pytest.mark.parametrize("fault", BAD)
def test_it_gets_its_error_code(llm, fault):
    body, code = BAD[fault]
    response = http.post(llm.strands.url, content=body)
    assert (response.status_code, response.json()["error"]["code"]) == (200, code)
    assert response.json().get("id", "absent") == (7 if code != -32700 and '"id": 7' in body else None)


def test_a_task_that_has_ended_takes_no_more(llm):
    caller = Caller(llm.strands.url)
    done, waiting = caller.send("hooks"), caller.send("vague")
    assert caller.error("tasks/cancel", {"id": done["id"]}) == -32002
    assert caller.error("message/send", message("more", taskId=done["id"])) == -32602
    assert caller.error("message/send", message("more", taskId=waiting["id"], contextId="other")) == -32602
    assert (caller.state(done), caller.state(waiting)) == ("completed", "input-required")
    for length in (0, 1):
        assert (
            caller.call("tasks/get", {"id": done["id"], "historyLength": length})["history"]
            == done["history"][2 - length :]
        )


@pytest.mark.parametrize(
    "rest",
    [
        b"Content-Length: 999999999999\r\n\r\n",
        b"Transfer-Encoding: chunked\r\n\r\nfffffff\r\n" + b" " * (MAX_BODY + 1),
    ],
    ids=["declared", "chunked"],
)
def test_an_oversized_body_gets_413_before_it_has_all_been_sent(llm, rest):
    with socket.create_connection(("127.0.0.1", llm.strands.port), timeout=30) as connection:
        connection.sendall(b"POST / HTTP/1.1\r\nHost: localhost\r\n" + rest)
        assert connection.recv(12) == b"HTTP/1.1 413"


KEYS = [
    "id",
    "message",
    "parts",
    "kind",
    "text",
    "file",
    "bytes",
    "mimeType",
    "configuration",
    "task_id",
    "historyLength",
    "pushNotificationConfig",
]
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=3),
)
CARD = AgentCard(
    name="",
    description="",
    url="",
    version="",
    capabilities={},
    skills=[],
    default_input_modes=["text/plain"],
    default_output_modes=[],
)


@pytest.mark.parametrize(
    ("flood", "said"),
    [
        ({"parts": [{}] * 1000}, "The message needs 1 to 100 parts."),
        ({"extensions": [0] * 1000}, "The params have 1,000 faults."),
    ],
)
def test_a_flood_of_faults_gets_one_sentence(flood, said):
    refusal = examine(RequestBody.parse(send(**flood).encode()), CARD)
    assert refusal["error"] == {"code": -32602, "message": said}


@given(VALUES, VALUES)
def test_no_shape_of_request_breaks_the_check(params, part):
    for body in (call("message/send", params), send(part), send({"file": part})):
        verdict = examine(RequestBody.parse(body.encode()), CARD)
        assert verdict is None or verdict["error"]["code"] in (-32602, -32003, -32005)


@pytest.mark.slow
def test_an_offer_of_h2c_keeps_its_body_even_where_httptools_is_installed(world):
    """Java's HTTP client makes that offer by default, and under httptools uvicorn drops the body."""
    port = free_port()
    command = (sys.executable, "-m", "onetree", "child", "strands", "--port", port)
    folder = Path(__file__).with_name("programs") / "with_httptools"
    child = world.start(*command, port=port, PYTHONPATH=folder).ready()
    offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AAMAAABk"}
    assert Caller(child.url, **offer).send("hooks")["status"]["state"] == "completed"
