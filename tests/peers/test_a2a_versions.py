"""Peers on a2a-sdk 1.x, which speaks A2A 1.0."""

import asyncio
import base64
import json

import pytest
from inline_snapshot import snapshot

from onetree.agents.delegation.remote import RemoteAgent
from onetree.errors import Problem
from onetree.testing import assert_one_tree, render
from tests.harness.client import words
from tests.harness.environments import FOLDER, python_of
from tests.harness.langfuse import INGESTION, PUBLIC_KEY, SECRET_KEY
from tests.harness.processes import free_port

PEER = FOLDER / "a2a1_peer.py"


@pytest.fixture(scope="module")
def exporting(llm):
    keys = base64.b64encode(f"{PUBLIC_KEY}:{SECRET_KEY}".encode()).decode()
    return {
        "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": llm.langfuse.url + INGESTION,
        "OTEL_EXPORTER_OTLP_HEADERS": f"authorization=Basic%20{keys}",
    }


@pytest.fixture(scope="module")
def server(llm, exporting):
    port = free_port()
    server = llm.start(python_of("a2a1"), PEER, "serve", port, port=port, **exporting)
    yield server.ready("/new/.well-known/agent-card.json")
    server.terminate()


def test_its_client_calls_our_child_and_replies_to_a_question_back_in_one_tree(llm, exporting):
    done = llm.execute(python_of("a2a1"), PEER, "call", llm.strands.url, "vague", "hooks", **exporting)
    assert done.returncode == 0, done.stderr
    told = json.loads(done.stdout)
    assert (told["states"], told["answer"]) == (
        ["TASK_STATE_INPUT_REQUIRED", "TASK_STATE_COMPLETED"],
        words(5),
    )
    spans = llm.langfuse.trace(told["trace_id"], 14)
    assert_one_tree(spans)
    assert {span.attributes["session.id"] for span in spans} == {"from-1.0"}
    assert render(spans) == snapshot("""\
invoke_agent caller
├─ SendStreamingMessage
│  └─ [strands-expert] SendStreamingMessage
│     └─ invoke_agent strands-expert
│        └─ [strands-expert] execute_event_loop_cycle
│           ├─ [strands-expert] chat
│           └─ [strands-expert] execute_tool ask_user
└─ SendStreamingMessage
   └─ [strands-expert] SendStreamingMessage
      └─ invoke_agent strands-expert
         ├─ [strands-expert] execute_event_loop_cycle
         │  └─ [strands-expert] execute_tool ask_user
         └─ [strands-expert] execute_event_loop_cycle
            └─ [strands-expert] chat
""")


def test_our_parent_calls_its_server_in_compatible_mode_in_one_tree(llm, server):
    answer = llm.ask("Hello", ONETREE_AGENT_URLS=f"{server.url}/both")
    assert answer["answer"] == "You said: Hello"
    spans = llm.langfuse.trace(answer["trace_id"], 13)
    assert_one_tree(spans)
    assert render(spans) == snapshot("""\
invoke_agent parent
├─ [parent] execute_event_loop_cycle
│  ├─ [parent] chat
│  └─ [parent] execute_tool a2a_list_discovered_agents
│     └─ [parent] GetAgentCard echo
├─ [parent] execute_event_loop_cycle
│  ├─ [parent] chat
│  └─ [parent] execute_tool a2a_send_message
│     └─ [parent] SendStreamingMessage
│        └─ SendStreamingMessage
│           └─ invoke_agent echo
└─ [parent] execute_event_loop_cycle
   └─ [parent] chat
""")


def test_our_parent_calls_a_server_of_only_the_new_version(server):
    assert (
        asyncio.run(RemoteAgent(f"{server.url}/new").ask("Hello", None, None, print)).text
        == "You said: Hello"
    )


def test_a_card_that_offers_a_version_which_its_server_refuses_is_blamed(server):
    with pytest.raises(Problem, match=r"refused A2A 0\.3 over JSONRPC, which its card offers"):
        asyncio.run(RemoteAgent(f"{server.url}/mislabelled").ask("Hello", None, None, print))
