"""Peers on a2a-sdk 1.x and on @a2a-js/sdk 1.x, which speak A2A 1.0, as clients and as servers."""

import asyncio
import base64
import json
from contextlib import aclosing
from dataclasses import replace

import httpx
import pytest

from onetree.agents.delegation.remote import RemoteAgent
from onetree.agents.delegation.transport import Transport
from onetree.errors import Problem
from onetree.testing import assert_one_tree, render
from tests.harness.client import text_of, words
from tests.harness.doubles import Double
from tests.harness.environments import FOLDER, node, python_of
from tests.harness.langfuse import INGESTION, PUBLIC_KEY, SECRET_KEY
from tests.harness.processes import free_port
from tests.harness.waiting import eventually

pytestmark = pytest.mark.peer

TOKEN = "a-token-for-the-peers"
INTERFACES = ("jsonrpc-1.0", "http-1.0", "jsonrpc-0.3", "http-0.3")
CALLERS_TREES = {
    "python": """\
invoke_agent caller
├─ CancelTask (error)
│  └─ [strands-expert] CancelTask (error)
├─ CreateTaskPushNotificationConfig
│  └─ [strands-expert] CreateTaskPushNotificationConfig
├─ CreateTaskPushNotificationConfig
│  └─ [strands-expert] CreateTaskPushNotificationConfig
├─ DeleteTaskPushNotificationConfig
│  └─ [strands-expert] DeleteTaskPushNotificationConfig
├─ GetTask
│  └─ [strands-expert] GetTask
├─ GetTaskPushNotificationConfig
│  └─ [strands-expert] GetTaskPushNotificationConfig
├─ ListTaskPushNotificationConfigs
│  └─ [strands-expert] ListTaskPushNotificationConfigs
├─ ListTasks
│  └─ [strands-expert] ListTasks
├─ SendStreamingMessage
│  └─ [strands-expert] SendStreamingMessage
│     ├─ [strands-expert] PushNotification
│     ├─ [strands-expert] PushNotification
│     ├─ [strands-expert] PushNotification
│     └─ invoke_agent strands-expert
│        ├─ [strands-expert] execute_event_loop_cycle
│        │  └─ [strands-expert] chat
│        └─ [strands-expert] execute_event_loop_cycle
│           └─ [strands-expert] execute_tool ask_user
├─ SendStreamingMessage
│  └─ [strands-expert] SendStreamingMessage
│     └─ invoke_agent strands-expert
│        └─ [strands-expert] execute_event_loop_cycle
│           ├─ [strands-expert] chat
│           └─ [strands-expert] execute_tool ask_user
└─ SubscribeToTask
   └─ [strands-expert] SubscribeToTask
""",
    "javascript": """\
invoke_agent caller
├─ call
│  └─ [strands-expert] CancelTask (error)
├─ call
│  └─ [strands-expert] CreateTaskPushNotificationConfig
├─ call
│  └─ [strands-expert] CreateTaskPushNotificationConfig
├─ call
│  └─ [strands-expert] DeleteTaskPushNotificationConfig
├─ call
│  └─ [strands-expert] GetTask
├─ call
│  └─ [strands-expert] GetTaskPushNotificationConfig
├─ call
│  └─ [strands-expert] ListTaskPushNotificationConfigs
├─ call
│  └─ [strands-expert] ListTasks
├─ call
│  └─ [strands-expert] SendMessage
│     ├─ [strands-expert] PushNotification
│     ├─ [strands-expert] PushNotification
│     ├─ [strands-expert] PushNotification
│     └─ invoke_agent strands-expert
│        ├─ [strands-expert] execute_event_loop_cycle
│        │  └─ [strands-expert] chat
│        └─ [strands-expert] execute_event_loop_cycle
│           └─ [strands-expert] execute_tool ask_user
├─ call
│  └─ [strands-expert] SendStreamingMessage
│     └─ invoke_agent strands-expert
│        └─ [strands-expert] execute_event_loop_cycle
│           ├─ [strands-expert] chat
│           └─ [strands-expert] execute_tool ask_user
└─ call
   └─ [strands-expert] SubscribeToTask
""",
}


@pytest.fixture(scope="module", params=["python", "javascript"])
def sdk(request):
    return request.param


@pytest.fixture(scope="module")
def peer(sdk):
    if sdk == "python":
        return python_of("a2a1"), FOLDER / "a2a1_peer.py"
    return node(), FOLDER / "js" / "peer.js"


@pytest.fixture(scope="module")
def exporting(llm):
    keys = base64.b64encode(f"{PUBLIC_KEY}:{SECRET_KEY}".encode()).decode()
    return {
        "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": llm.langfuse.url + INGESTION,
        "OTEL_EXPORTER_OTLP_HEADERS": f"authorization=Basic%20{keys}",
    }


@pytest.fixture(scope="module")
def server(llm, peer, exporting):
    port = free_port()
    server = llm.start(*peer, "serve", port, port=port, **exporting)
    yield server.ready("/http-1.0/.well-known/agent-card.json")
    server.terminate()


@pytest.fixture(scope="module")
def child(llm):
    child = llm.serve("child", "strands", ONETREE_TOKEN=TOKEN)
    yield child.ready()
    child.terminate()


@pytest.mark.parametrize("binding", ["JSONRPC", "HTTP+JSON"])
def test_its_client_uses_every_method_of_our_child_in_one_tree(llm, child, sdk, peer, exporting, binding):
    with Double() as hook:
        done = llm.execute(*peer, "call", child.url, binding, TOKEN, hook.url, **exporting)
        assert done.returncode == 0, done.stderr
        eventually(lambda: any("TASK_STATE_COMPLETED" in str(each.body) for each in hook.requests), "a push")
    told = json.loads(done.stdout)
    [scheme] = told["securitySchemes"].values()
    assert scheme["httpAuthSecurityScheme"]["scheme"].lower() == "bearer"
    assert told["asked"][-1]["statusUpdate"]["status"]["message"]["parts"][0] == {"text": "Which part?"}
    assert (told["webhook"], told["webhooks"]) == (hook.url, 1)
    first, *updates, last = told["subscribed"]
    assert first["task"]["status"]["state"] == "TASK_STATE_INPUT_REQUIRED"
    assert last["statusUpdate"]["status"]["state"] == "TASK_STATE_COMPLETED"
    assert text_of(*(each.get("artifactUpdate", {}) for each in updates)) == words(5)
    assert text_of(told["got"]) == text_of(hook.requests[-1].json["task"]) == words(5)
    assert told["listed"] == [told["got"]["id"]]
    assert "The task is already completed." in told["refused"]

    spans = llm.langfuse.trace(told["traceId"], CALLERS_TREES[sdk].count("\n"))
    assert_one_tree(spans)
    assert {span.attributes["session.id"] for span in spans} == {"from-1.0"}
    served = [
        span.attributes for span in spans if span.kind == "server" and "a2a.method.name" in span.attributes
    ]
    assert {each["a2a.protocol.version"] for each in served} == {"1.0"}
    # Pushes and the subscription run beside the rest. Without times, siblings are shown sorted.
    assert render(replace(span, start=0, end=1) for span in spans) == CALLERS_TREES[sdk]


@pytest.mark.parametrize("interface", INTERFACES)
def test_our_parent_calls_its_server_in_one_tree(llm, sdk, server, interface):
    answer = llm.ask("Hello", ONETREE_AGENT_URLS=f"{server.url}/{interface}")
    assert answer["answer"] == "You said: Hello"
    spans = llm.langfuse.trace(answer["trace_id"], 13)
    assert_one_tree(spans)
    assert len({span.attributes["session.id"] for span in spans}) == 1
    [hop] = (span.attributes for span in spans if span.name == "[parent] SendStreamingMessage")
    assert (hop["a2a.protocol.version"], hop["a2a.task.state"]) == (interface[-3:], "TASK_STATE_COMPLETED")
    served = {"python": "SendStreamingMessage", "javascript": "POST"}[sdk]
    assert (
        render(spans)
        == f"""\
invoke_agent parent
├─ [parent] execute_event_loop_cycle
│  ├─ [parent] chat
│  └─ [parent] execute_tool a2a_list_discovered_agents
│     └─ [parent] GetAgentCard echo
├─ [parent] execute_event_loop_cycle
│  ├─ [parent] chat
│  └─ [parent] execute_tool a2a_send_message
│     └─ [parent] SendStreamingMessage
│        └─ {served}
│           └─ invoke_agent echo
└─ [parent] execute_event_loop_cycle
   └─ [parent] chat
"""
    )


@pytest.mark.parametrize("interface", INTERFACES)
def test_our_parent_replies_to_its_question_takes_data_and_cancels(server, interface):
    def ask(text, context_id=None, task_id=None, timeout=60):
        return asyncio.run(RemoteAgent(url, timeout=timeout).ask(text, context_id, task_id, print))

    url, cancels = f"{server.url}/{interface}", server.log.count("canceled")
    asyncio.run(RemoteAgent(url).check_access())
    asked = ask("vague")
    assert (asked.state, asked.note) == ("TASK_STATE_INPUT_REQUIRED", "Which part?")
    answered = ask("data", asked.context_id, asked.task_id)
    assert (answered.task_id, json.loads(answered.text)) == (asked.task_id, {"prime": True})
    with pytest.raises(Problem, match="did not answer within"):
        ask("forever", timeout=1)
    eventually(lambda: server.log.count("canceled") > cancels, "a cancel")


@pytest.mark.parametrize("interface", INTERFACES)
def test_our_parent_subscribes_when_its_stream_breaks(server, interface, monkeypatch):
    call, answered = Transport.call, set()

    async def breaking(transport, method, *arguments):
        async with aclosing(call(transport, method, *arguments)) as results:
            async for result in results:
                answered.add(method)
                yield result
                if method == "message/stream":
                    raise httpx.ReadError("The stream broke.")

    monkeypatch.setattr(Transport, "call", breaking)
    reply = asyncio.run(RemoteAgent(f"{server.url}/{interface}").ask("slow", None, None, print))
    assert (reply.text, "tasks/resubscribe" in answered) == ("You said: slow", True)


@pytest.mark.parametrize("interface", INTERFACES[:2])
def test_our_parent_passes_on_why_it_refuses(server, interface):
    with pytest.raises(Problem, match=r"echo refused the message( with HTTP 404)?: .*not found"):
        asyncio.run(RemoteAgent(f"{server.url}/{interface}").ask("Hello", None, "no-such-task", print))


@pytest.mark.parametrize("sdk", ["python"], indirect=True)
def test_a_card_that_offers_a_version_which_its_server_refuses_is_blamed(server):
    with pytest.raises(Problem, match=r"refused A2A 0\.3 over JSONRPC, which its card offers"):
        asyncio.run(RemoteAgent(f"{server.url}/mislabelled").ask("Hello", None, None, print))
