"""Whichever library makes the call, the trace and the session reach a peer, and only a peer."""

import json
from pathlib import Path
from typing import NamedTuple

import pytest
from inline_snapshot import snapshot

from onetree.analysis.tree import Tree
from onetree.testing import assert_one_tree, render
from tests.harness.collector import Collector
from tests.harness.doubles import Double
from tests.harness.environments import FOLDER, python_of
from tests.harness.processes import World, free_port
from tests.harness.waiting import eventually

pytestmark = pytest.mark.peer

PROGRAMS = Path(__file__).with_name("programs")

CALLS_A_TOOL = PROGRAMS / "call_a_tool.py"


class Run(NamedTuple):
    traces: dict
    stranger: Double


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    python, port = python_of("bindings1"), free_port()
    with (
        Collector() as collector,
        Double() as stranger,
        World(tmp_path_factory.mktemp("clients"), **collector.env) as world,
    ):
        peer = FOLDER / "bindings_peer.py"
        server = world.start(python, peer, "serve", port, free_port(), port=port, EXTRAS="lines")
        server.ready("/.well-known/agent-card.json")
        done = world.execute(python, FOLDER / "bindings_clients.py", server.url, stranger.url)
        assert done.returncode == 0, done.stderr
        eventually(lambda: sum(span.kind == "server" for span in collector.spans()) >= 20, "every request")
        server.kill()
    tree = Tree(collector.spans())
    return Run(
        {root.name.removeprefix("[caller] "): tree.traces[root.trace_id] for root in tree.roots}, stranger
    )


def tree_of(run, name):
    assert_one_tree(spans := run.traces[name])
    assert (spans[0].attributes["session.id"], spans[0].attributes["user.id"]) == ("chat-1", "ada")
    return render(spans).partition("\n")[2]


@pytest.mark.parametrize(
    "client", ["httpx.Client", "httpx.AsyncClient", "httpx2.Client", "httpx2.AsyncClient"]
)
def test_an_answer_a_failure_and_a_stream_left_early_are_two_hop_spans_each(run, client):
    assert tree_of(run, client) == snapshot("""\
├─ [caller] SendMessage
│  └─ [echo] SendMessage
│     └─ invoke_agent echo
├─ [caller] SendStreamingMessage (error)
│  └─ [echo] SendStreamingMessage (error)
│     └─ invoke_agent echo
└─ [caller] SendStreamingMessage (cancelled)
   └─ [echo] SendStreamingMessage (cancelled)
      └─ invoke_agent echo
""")


def test_an_app_in_the_same_process_has_its_hop_span_too(run):
    assert tree_of(run, "ASGITransport") == snapshot("""\
├─ [caller] SendMessage
│  └─ [caller] SendMessage
│     └─ invoke_agent echo
└─ [caller] SendStreamingMessage (error)
   └─ [caller] SendStreamingMessage (error)
      └─ invoke_agent echo
""")


@pytest.mark.parametrize("library", ["requests", "aiohttp"])
def test_the_stock_span_of_another_library_leads_to_the_servers_hop(run, library):
    assert tree_of(run, library) == snapshot("""\
├─ [caller] POST
│  └─ [echo] SendMessage
│     └─ invoke_agent echo
└─ [caller] POST
   └─ [echo] SendMessage
      └─ invoke_agent echo
""")


def test_an_agent_that_is_no_peer_gets_the_trace_and_not_the_session(run):
    trace_id = run.traces["a stranger"][0].trace_id
    sent = [
        (trace_id in each.headers["traceparent"], each.headers["baggage"]) for each in run.stranger.requests
    ]
    assert sent == [(True, None)] * 4


def test_the_tasks_of_another_api_are_no_hops(run):
    assert render(run.traces["another API"]) == snapshot("""\
[caller] another API
├─ [caller] GET (error)
│  └─ [echo] GET /{tenant}
└─ [caller] POST (error)
   └─ [echo] POST /{tenant}
""")


def test_an_http_mcp_server_gets_traceparent_in_the_header_too(world):
    results = {
        "initialize": {
            "protocolVersion": "2025-06-18",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "docs", "version": "1"},
        },
        "tools/list": {"tools": []},
        "tools/call": {"content": []},
    }

    def answer(request):
        call = json.loads(request.body or "{}")
        if "id" not in call:
            return request.reply(202 if call else 405, b"")
        unknown = {"error": {"code": -32601, "message": "Method not found"}}
        outcome = {"result": results[call["method"]]} if call["method"] in results else unknown
        request.reply(200, {"jsonrpc": "2.0", "id": call["id"], **outcome})

    with Double(answer) as server, Collector() as collector:
        done = world.python(CALLS_A_TOOL, SERVER=server.url, **collector.env)
    assert done.returncode == 0, done.stderr
    call, by_strands = (request for request in server.requests if b"tools/call" in request.body)
    span, _ = (span for span in collector.spans() if "tools/call" in span.name)
    assert call.headers["traceparent"] == call.json["params"]["_meta"]["traceparent"]
    assert f"-{span.trace_id}-{span.id}-" in call.headers["traceparent"]
    assert "chat-1" not in f"{call.headers}{call.json}"
    assert "private" not in f"{call.headers}{call.json}{by_strands.headers}{by_strands.json}"
