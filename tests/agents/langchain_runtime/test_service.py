"""The LangChain expert under LangChain's own `create_agent`: it does all that it does under Strands."""

import json
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
from inline_snapshot import snapshot

from onetree.analysis.tree import Tree
from onetree.testing import assert_one_tree, render
from tests.harness.client import Caller, message, states, text_of, until_first_chunk
from tests.harness.models import TOKENS_PER_CALL, Models
from tests.harness.processes import ROOT, free_port, http
from tests.harness.waiting import eventually

pytestmark = pytest.mark.slow

PROGRAMS = Path(__file__).with_name("programs")

CHILD = "child", "langchain", "--runtime", "langchain"
CARD = "/.well-known/agent-card.json"


@pytest.fixture(scope="module")
def child(llm):
    """On the scripted model. It shares its database with `llm.langchain`, the same expert under Strands."""
    yield (child := llm.serve(*CHILD).ready())
    child.terminate()
    assert child.wait(30) == 0


def ask(llm, child, question, *arguments, **options):
    return llm.ask(question, *arguments, ONETREE_AGENT_URLS=f"{llm.strands.url},{child.url}", **options)


def below_the_hop(langfuse, caller, count):
    """The child's own spans, from its agent down."""
    spans = langfuse.trace(caller.trace_id, count)
    return [span for span in spans if "a2a.method.name" not in span.attributes]


def drawn(spans):
    return render(spans).replace(" (orphan)", "")


def test_a_question_is_this_tree(llm, child):
    question = "LangChainのツールとは？"
    answer = ask(llm, child, question, "--session", "s1", "--user", "u1")
    spans = llm.langfuse.trace(answer["trace_id"], 19)
    assert_one_tree(spans)
    assert render(spans) == snapshot("""\
invoke_agent parent
├─ [parent] execute_event_loop_cycle
│  ├─ [parent] chat
│  └─ [parent] execute_tool a2a_list_discovered_agents
│     ├─ [parent] GetAgentCard langchain-expert
│     └─ [parent] GetAgentCard strands-expert
├─ [parent] execute_event_loop_cycle
│  ├─ [parent] chat
│  └─ [parent] execute_tool a2a_send_message
│     └─ [parent] SendStreamingMessage
│        └─ [langchain-expert] SendStreamingMessage
│           └─ invoke_agent langchain-expert
│              ├─ [langchain-expert] chat test-model
│              ├─ [langchain-expert] execute_tool search_docs
│              │  └─ [langchain-expert] MCP send tools/call search_docs
│              │     └─ [langchain-docs] tools/call search_docs
│              └─ [langchain-expert] chat test-model
└─ [parent] execute_event_loop_cycle
   └─ [parent] chat
""")
    assert render(spans).replace("test-model", "my-model") in (ROOT / "docs" / "langchain.md").read_text()

    rows = llm.langfuse.observations(answer["trace_id"])
    assert Tree(spans).tokens == sum(row["totalUsage"] for row in rows) == 5 * TOKENS_PER_CALL
    assert {(row["sessionId"], row["userId"], row["traceName"], row["level"]) for row in rows} == {
        ("s1", "u1", "parent", "DEFAULT")
    }
    assert [row["name"] for row in rows if row["isRootObservation"]] == ["invoke_agent parent"]
    assert [(row["input"], row["output"]) for row in rows if row["type"] == "AGENT"] == [
        (question, "w0 w1 w2 w3 w4")
    ] * 2
    for row in rows:
        assert "langgraph_" not in str(list(row["metadata"]))  # it would hide the other agents in the graph
        if row["type"] == "GENERATION":
            assert question in row["input"]
            assert row["timeToFirstToken"] is not None


def test_a_raw_trace_keeps_the_stock_spans_and_names(llm, child):
    answer = ask(llm, child, "LangChain words=30", "--raw")

    def whole():
        spans = llm.stored(answer["trace_id"])
        return "langchain-docs" in {span.service for span in spans} and not Tree(spans).orphans and spans

    spans = eventually(whole)
    assert_one_tree(spans)
    own = [span.name for span in spans if span.service == "langchain-expert"]
    assert len(own) > 90
    assert {"POST", "chat test-model", "execute_tool search_docs"} <= {
        name.removesuffix(" /") for name in own
    }


def test_the_card_is_the_same(llm, child):
    ours, theirs = (http.get(each.url + CARD).text for each in (child, llm.langchain))
    assert json.loads(ours) == json.loads(theirs.replace(llm.langchain.url, child.url))


def test_progress_and_the_first_words_arrive_while_it_works(child):
    with Caller(child.url).stream("words=10 pause=0.05") as stream:
        events = list(stream)
    notes = [e["status"]["message"]["parts"][0]["text"] for e in events if "message" in e.get("status", ())]
    assert (states(events), notes) == (["submitted", "working", "completed"], ["calling search_docs"])
    assert text_of(*events) == "".join(f"w{number} " for number in range(10))
    assert sum(bool(text_of(event)) for event in events) > 1


def test_a_question_back_is_no_error_and_plain_text_resumes_it(llm, child, models):
    first, second = Caller(child.url, traced=True), Caller(child.url, traced=True)
    task = first.send("vague-1")
    assert task["status"]["state"] == "input-required"
    assert task["status"]["message"]["parts"][0]["text"] == "Which part?"
    assert second.send("この部分", taskId=task["id"])["status"]["state"] == "completed"
    turn = models.about("vague-1")[-1].turn
    assert (turn.questions, turn.results) == (["vague-1"], ["この部分"])

    asking, resumed = below_the_hop(llm.langfuse, first, 4), below_the_hop(llm.langfuse, second, 3)
    assert drawn(asking) + drawn(resumed) == snapshot("""\
invoke_agent langchain-expert
├─ [langchain-expert] chat test-model
└─ [langchain-expert] execute_tool ask_user
invoke_agent langchain-expert
└─ [langchain-expert] chat test-model
""")
    rows = llm.langfuse.observations(first.trace_id) + llm.langfuse.observations(second.trace_id)
    assert [(row["input"], row["output"]) for row in rows if row["type"] == "AGENT"] == [
        ("vague-1", "Which part?"),
        ("この部分", "w0 w1 w2 w3 w4"),
    ]


def test_a_strands_client_can_reply_with_a_data_part(child, models):
    caller = Caller(child.url)
    task = caller.send("vague-2")
    (asked,) = task["status"]["message"]["parts"][1]["data"]["interrupts"]
    reply = {"interruptResponse": {"interruptId": asked["interruptId"], "response": "that one"}}
    caller.call("message/send", message("", taskId=task["id"], parts=[{"kind": "data", "data": reply}]))
    assert models.about("vague-2")[-1].turn.results == ["that one"]


def test_files_and_data_reach_the_model(child, models):
    parts = [
        {"kind": "text", "text": "attached-1"},
        {"kind": "data", "data": {"名前": 1}},
        {"kind": "file", "file": {"bytes": "aGk=", "mimeType": "image/png"}},
        {"kind": "file", "file": {"bytes": "aGk=", "mimeType": "application/pdf", "name": "a.pdf"}},
        {"kind": "file", "file": {"uri": f"{models.url}/never-fetched"}},
    ]
    assert Caller(child.url).call("message/send", message("", parts=parts))["status"]["state"] == "completed"
    sent = models.about("attached-1")[0].json["messages"][-1]["content"]
    assert [block["type"] for block in sent] == ["text", "text", "image_url", "file", "text"]
    assert sent[1]["text"] == '{"名前": 1}'


def test_an_answer_cut_off_by_the_token_limit_is_a_failure(llm, child):
    assert "reached its token limit" in ask(llm, child, "LangChain stop=length", code=1)["stderr"]


def test_a_failure_is_an_error_up_to_the_parents_tool(llm, child):
    answer = ask(llm, child, "LangChain, please fail", code=1)
    assert "The model openai:test-model failed" in answer["stderr"]
    assert render(llm.langfuse.trace(answer["trace_id"], 15)) == snapshot("""\
invoke_agent parent
├─ [parent] execute_event_loop_cycle
│  ├─ [parent] chat
│  └─ [parent] execute_tool a2a_list_discovered_agents
│     ├─ [parent] GetAgentCard langchain-expert
│     └─ [parent] GetAgentCard strands-expert
├─ [parent] execute_event_loop_cycle
│  ├─ [parent] chat
│  └─ [parent] execute_tool a2a_send_message (error)
│     └─ [parent] SendStreamingMessage (error)
│        └─ [langchain-expert] SendStreamingMessage (error)
│           └─ invoke_agent langchain-expert (error)
│              └─ [langchain-expert] chat test-model (error)
└─ [parent] execute_event_loop_cycle
   └─ [parent] chat
""")


def test_a_cancel_is_marked_and_is_not_remembered(llm, child, models):
    caller = Caller(child.url, traced=True)
    context = cancel_while_it_answers(caller, models, "cancel-1 words=400 pause=0.05")
    assert drawn(below_the_hop(llm.langfuse, caller, 8)) == snapshot("""\
invoke_agent langchain-expert (cancelled)
├─ [langchain-expert] chat test-model
├─ [langchain-expert] execute_tool search_docs
│  └─ [langchain-expert] MCP send tools/call search_docs
│     └─ [langchain-docs] tools/call search_docs
└─ [langchain-expert] chat test-model (cancelled)
""")
    caller.send("cancel-2", contextId=context)
    assert models.about("cancel-2")[0].turn.questions == ["cancel-2"]


def test_a_cancel_hangs_up_on_a_model_that_never_pauses(child, models):
    cancel_while_it_answers(Caller(child.url), models, "cancel-3 words=100000")


def cancel_while_it_answers(caller, models, question):
    with caller.stream(question) as events:
        chunk = until_first_chunk(events)
        assert caller.call("tasks/cancel", {"id": chunk["taskId"]})["status"]["state"] == "canceled"
    eventually(lambda: models.about(question)[-1].hung_up, "the model call to stop")
    return chunk["contextId"]


def test_the_runtimes_take_turns_in_one_conversation(llm, child, models):
    langchain, strands = Caller(child.url), Caller(llm.langchain.url)
    # Each finds an answer of the other's, and a question back that was left open.
    turns = [(langchain, "turn-0"), (strands, "turn-1"), (langchain, "vague turn-2"), (strands, "turn-3")]
    turns += [(strands, "vague turn-4"), (langchain, "turn-5"), (strands, "turn-6")]
    for number, (caller, question) in enumerate(turns):
        state = caller.send(question, contextId="shared")["status"]["state"]
        assert state == ("input-required" if "vague" in question else "completed")
        request = models.about("turn-0")[-1]
        assert request.turn.questions == [question for _, question in turns[: number + 1]]
        sent = request.json["messages"]
        calls = [call["id"] for each in sent for call in each.get("tool_calls", ())]
        assert calls == [each["tool_call_id"] for each in sent if each["role"] == "tool"]


@pytest.mark.parametrize("asker", ["strands", "langchain"])
def test_a_question_back_is_answered_under_the_other_runtime(llm, child, models, asker):
    first, second = (llm.langchain, child) if asker == "strands" else (child, llm.langchain)
    task = Caller(first.url).send(f"vague-{asker}")
    assert Caller(second.url).send("the reply", taskId=task["id"])["status"]["state"] == "completed"
    assert "the reply" in str(models.about(f"vague-{asker}")[-1].json)


def test_concurrent_conversations_stay_apart(llm, child):
    callers = [Caller(child.url, traced=True, session=f"apart-{number}") for number in range(10)]
    with ThreadPoolExecutor(10) as pool:
        list(pool.map(lambda number: callers[number].send(f"apart-{number} pause=0.02"), range(10)))
    for number, caller in enumerate(callers):
        spans = llm.langfuse.trace(caller.trace_id, 7)
        assert (len(spans), len(Tree(spans).orphans)) == (7, 1)  # the caller's span is never sent
        assert set(re.findall(r"apart-(\d+)", str([span.attributes for span in spans]))) == {str(number)}


def test_an_mcp_server_that_died_is_started_again(child, models):
    (server,) = psutil.Process(child.pid).children()
    server.kill()
    eventually(lambda: not server.is_running())
    Caller(child.url).send("revived trim messages")
    assert "**Source:**" in models.about("revived")[-1].turn.results[0]


class SmallModels(Models):
    """Its context holds two questions."""

    def answer(self, request):
        if len(set(re.findall(r"long-\d", str(request.json)))) <= 2:
            return super().answer(request)
        error = {"type": "invalid_request_error", "message": "prompt is too long: 9 tokens > 8 maximum"}
        request.reply(400, {"type": "error", "error": error})


OTHER_SERVER = PROGRAMS / "other_mcp_server.py"


@pytest.mark.parametrize("provider", ["anthropic", "bedrock"])
def test_the_other_providers_with_another_mcp_server(world, langfuse, provider):
    (script := world.folder / "other server.py").symlink_to(OTHER_SERVER)
    if provider == "anthropic":
        server = world.start(sys.executable, script, port := free_port())
        eventually(lambda: "Uvicorn running" in server.log)
        mcp = f"http://127.0.0.1:{port}/mcp"
    else:
        mcp = f"{sys.executable} '{script}'"
    with SmallModels() as models:
        child = world.serve(*CHILD, ONETREE_LANGCHAIN_MCP=mcp, **langfuse.env, **models.env(provider)).ready()
        caller = Caller(child.url, traced=True, session="private-session")
        assert text_of(caller.send("long-0", contextId="c")) == "w0 w1 w2 w3 w4 "
        got = models.requests[-1].turn.results[0]
        assert caller.trace_id in got
        assert "private-session" not in got
        assert Tree(langfuse.trace(caller.trace_id, 6)).tokens == 2 * TOKENS_PER_CALL
        calls = [row for row in langfuse.observations(caller.trace_id) if row["type"] == "GENERATION"]
        assert [(row["inputUsage"], row["usageDetails"]["input"]) for row in calls] == [(100, 70)] * 2

        caller = Caller(child.url, traced=True)
        assert caller.send("long-1 broken", contextId="c")["status"]["state"] == "completed"
        assert models.requests[-1].turn.questions == ["long-0", "long-1 broken"]
        failed = {span.name for span in langfuse.trace(caller.trace_id, 6) if span.error is not None}
        assert failed - {"[langchain-expert] MCP send tools/call search_docs"} == {
            "[langchain-expert] execute_tool search_docs"
        }
        if provider == "anthropic":
            assert caller.send("long-2", contextId="c")["status"]["state"] == "completed"
            assert models.requests[-1].turn.questions == ["long-1 broken", "long-2"]

        assert f"The model {provider}:test-model failed" in str(caller.send("fail")["status"])
        cut_off = caller.send("stop=max_tokens")["status"]
        assert (cut_off["state"], "reached its token limit" in str(cut_off)) == ("failed", True)
        cancel_while_it_answers(caller, models, "words=400 pause=0.05")
        cancel_while_it_answers(caller, models, "words=100000")
