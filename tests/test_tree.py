"""The main job, end to end: one question becomes one short tree in Langfuse."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from inline_snapshot import snapshot

from onetree.analysis.tree import Tree
from onetree.testing import assert_one_tree, render
from tests.harness.client import Caller
from tests.harness.langfuse import PROJECT
from tests.harness.models import TOKENS_PER_CALL

QUESTION = "Strandsで構造化出力を使うには？"
SESSION, USER = "会話 1+2,a=b;c%20", "利用者 +,=;"


@pytest.fixture(scope="module")
def asked(offline):
    answer = offline.ask(QUESTION, "--session", SESSION, "--user", USER)
    return answer, offline.langfuse.trace(answer["trace_id"], 21)


def test_a_question_to_one_child_is_this_tree(asked):
    assert_one_tree(asked[1])
    assert render(asked[1]) == snapshot("""\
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
│        └─ [strands-expert] SendStreamingMessage
│           └─ invoke_agent strands-expert
│              ├─ [strands-expert] execute_event_loop_cycle
│              │  ├─ [strands-expert] chat
│              │  └─ [strands-expert] execute_tool search_docs
│              │     └─ [strands-expert] MCP send tools/call search_docs
│              │        └─ [strands-docs] tools/call search_docs
│              └─ [strands-expert] execute_event_loop_cycle
│                 └─ [strands-expert] chat
└─ [parent] execute_event_loop_cycle
   └─ [parent] chat
""")


def test_the_answer_quotes_the_documentation_and_links_to_its_trace(offline, asked):
    answer, _ = asked
    assert re.search(r"Source:\*\* `\S*structured_output", answer["answer"])
    assert answer["url"] == f"{offline.langfuse.url}/project/{PROJECT}/traces/{answer['trace_id']}"
    assert answer["stderr"] == ""


def test_every_observation_has_the_session_the_user_and_its_agent(offline, asked):
    rows = offline.langfuse.observations(asked[0]["trace_id"])
    assert {(row["sessionId"], row["userId"], row["traceName"]) for row in rows} == {
        (SESSION, USER, "parent")
    }
    assert {(row["metadata"]["agent"], *row["tags"]) for row in rows} == {
        ("parent", "parent", "agent:parent"),
        ("strands-expert", "child", "agent:strands-expert"),
        ("strands-docs", "child", "agent:strands-docs"),
    }


def test_langfuse_shows_plain_text_and_the_right_types(offline, asked):
    rows = offline.langfuse.observations(asked[0]["trace_id"])
    (root,) = [row for row in rows if row["isRootObservation"]]
    assert (root["input"], root["output"]) == (QUESTION, asked[0]["answer"])
    assert sorted({(row["type"], row["name"]) for row in rows if row["type"] != "SPAN"}) == snapshot(
        [
            ("AGENT", "invoke_agent parent"),
            ("AGENT", "invoke_agent strands-expert"),
            ("GENERATION", "[parent] chat"),
            ("GENERATION", "[strands-expert] chat"),
            ("TOOL", "[parent] execute_tool a2a_list_discovered_agents"),
            ("TOOL", "[parent] execute_tool a2a_send_message"),
            ("TOOL", "[strands-docs] tools/call search_docs"),
            ("TOOL", "[strands-expert] execute_tool search_docs"),
        ]
    )
    for row in rows:
        assert "\\u" not in f"{row['input']}{row['output']}"
        assert (row["level"], row["totalUsage"]) == ("DEFAULT", 0)  # the offline model makes up no tokens


def test_both_hop_spans_describe_the_call(asked):
    answer, spans = asked
    client, server = sorted(
        (s for s in spans if s.name.endswith("SendStreamingMessage")), key=lambda s: s.start
    )
    assert (client.kind, server.kind, server.parent_id) == ("client", "server", client.id)
    for hop in (client, server):
        said = hop.attributes
        assert (said["a2a.method.name"], said["a2a.protocol.version"]) == ("SendStreamingMessage", "0.3")
        assert (said["a2a.task.state"], said["gen_ai.agent.name"]) == (
            "TASK_STATE_COMPLETED",
            "strands-expert",
        )
        assert (said["langfuse.observation.input"], said["langfuse.observation.output"]) == (
            QUESTION,
            answer["answer"],
        )
        assert said["onetree.a2a.chunk_count"] > 0
        assert 0 < said["onetree.a2a.time_to_first_chunk_ms"] <= hop.seconds * 1000 + 1
        changes = [event.attributes["a2a.task.state"].removeprefix("TASK_STATE_") for event in hop.events]
        assert changes == ["SUBMITTED", "WORKING", "COMPLETED"]
    for key in ("a2a.task.id", "a2a.message.id", "gen_ai.conversation.id"):
        assert client.attributes[key] == server.attributes[key]


def test_start_up_and_health_checks_make_no_traces(world, langfuse):
    (child,) = world.children("strands", **langfuse.env)
    child.ready("/.well-known/agent-card.json").terminate()
    assert child.wait(30) == 0
    assert langfuse.spans == []


def test_a_question_about_both_goes_to_both_at_once(llm):
    answer = llm.ask("Tools in Strands and LangChain? words=10 pause=0.1")
    spans = llm.langfuse.trace(answer["trace_id"], 32)
    assert_one_tree(spans)
    first, second = (span for span in spans if span.name.startswith("invoke_agent") and span.parent_id)
    assert {first.service, second.service} == {"strands-expert", "langchain-expert"}
    assert max(first.start, second.start) < min(first.end, second.end)


def test_a_long_answer_has_no_more_spans_and_the_model_gets_only_its_text(llm, models):
    answer = llm.ask("long-answer words=2000")
    assert answer["answer"] == " ".join(f"w{number}" for number in range(2000))
    assert models.about("long-answer")[-1].turn.results[1] == answer["answer"]
    assert len(llm.stored(answer["trace_id"])) in (20, 21)  # the MCP server stores its span by itself
    assert len(llm.langfuse.trace(answer["trace_id"], 21)) == 21


@pytest.mark.parametrize("provider", ["openai", "anthropic", "bedrock"])
def test_each_provider_gives_readable_model_calls_and_true_totals(world, langfuse, models, provider):
    # Strands changes what it records when the address has "langfuse" in it.
    world.env |= langfuse.env | models.env(provider) | {"LANGFUSE_BASE_URL": f"{langfuse.url}/langfuse/"}
    world.children("strands")
    done = world.run("parent", stdin="ツールとは？\nAnd hooks?\n")
    assert (done.returncode, done.stderr) == (0, "")

    first, second = re.findall(r"trace ([0-9a-f]{32})", done.stdout)
    for trace_id in (first, second):  # a later question does not carry the earlier one's tokens
        spans = langfuse.trace(trace_id, 20)
        rows = langfuse.observations(trace_id)
        assert len(spans) == 20
        assert Tree(spans).tokens == sum(row["totalUsage"] for row in rows) == 5 * TOKENS_PER_CALL
        assert all(span.is_model_call for span in spans if "gen_ai.usage." in str(list(span.attributes)))
        assert [row["type"] for row in rows if row["name"].startswith("invoke_agent")] == ["AGENT", "AGENT"]
    assert "600 tokens" in done.stdout
    for row in langfuse.observations(first):
        if row["type"] == "GENERATION":
            assert (row["model"], row["inputUsage"], row["usageDetails"]["input"]) == ("test-model", 100, 70)
            assert row["timeToFirstToken"] is not None
            assert json.loads(row["output"])["role"] == "assistant"
            assert "ツールとは？" in row["input"]


def test_a_failed_task_is_an_error_on_both_hops_and_the_tool(llm):
    answer = llm.ask("Please fail", code=1)
    assert "strands-expert's task ended as failed" in answer["stderr"]
    spans = llm.langfuse.trace(answer["trace_id"], 16)
    assert render(spans) == snapshot("""\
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
│        └─ [strands-expert] SendStreamingMessage (error)
│           └─ invoke_agent strands-expert (error)
│              └─ [strands-expert] execute_event_loop_cycle (error)
│                 └─ [strands-expert] chat (error)
└─ [parent] execute_event_loop_cycle
   └─ [parent] chat
""")
    hops = [span for span in spans if span.name.endswith("SendStreamingMessage")]
    assert [hop.attributes["error.type"] for hop in hops] == ["TASK_STATE_FAILED"] * 2


def test_fifty_concurrent_conversations_give_fifty_whole_trees(llm):
    parent = llm.serve("parent", "--serve").ready()
    callers = [Caller(parent.url, session=f"session {number}") for number in range(50)]
    with ThreadPoolExecutor(50) as pool:
        tasks = list(pool.map(lambda number: callers[number].send(f"concurrent-{number}."), range(50)))
    parent.terminate()
    assert {task["status"]["state"] for task in tasks} == {"completed"}
    parent.wait(30)

    for number, task in enumerate(tasks):
        (root,) = (span for span in llm.langfuse.spans if span.attributes.get("a2a.task.id") == task["id"])
        spans = llm.langfuse.trace(root.trace_id, 22)
        assert_one_tree(spans)
        assert (len(spans), root.attributes["session.id"]) == (22, f"session {number}")
        assert set(re.findall(r"concurrent-(\d+)", str([span.attributes for span in spans]))) == {str(number)}
    assert render(spans) == snapshot("""\
[parent] SendMessage
└─ invoke_agent parent
   ├─ [parent] execute_event_loop_cycle
   │  ├─ [parent] chat
   │  └─ [parent] execute_tool a2a_list_discovered_agents
   │     ├─ [parent] GetAgentCard langchain-expert
   │     └─ [parent] GetAgentCard strands-expert
   ├─ [parent] execute_event_loop_cycle
   │  ├─ [parent] chat
   │  └─ [parent] execute_tool a2a_send_message
   │     └─ [parent] SendStreamingMessage
   │        └─ [strands-expert] SendStreamingMessage
   │           └─ invoke_agent strands-expert
   │              ├─ [strands-expert] execute_event_loop_cycle
   │              │  ├─ [strands-expert] chat
   │              │  └─ [strands-expert] execute_tool search_docs
   │              │     └─ [strands-expert] MCP send tools/call search_docs
   │              │        └─ [strands-docs] tools/call search_docs
   │              └─ [strands-expert] execute_event_loop_cycle
   │                 └─ [strands-expert] chat
   └─ [parent] execute_event_loop_cycle
      └─ [parent] chat
""")


def test_compare_shows_the_stock_trace_beside_ours_in_one_session(offline):
    done = offline.run("compare")
    assert (done.returncode, done.stderr) == (0, "")
    before, after = re.findall(rf"/project/{PROJECT}/traces/(\w+)", done.stdout)
    raw = offline.langfuse.trace(before, len(offline.stored(before)))
    filtered = offline.langfuse.trace(after, 21)
    assert_one_tree(raw)
    assert len(raw) > 600
    assert re.search(rf"spans +{len(raw):,} +21\n", done.stdout)
    assert re.search(r"orphans +0 +0\n", done.stdout)
    by_rule = re.findall(r"^  \S.* ([\d,]+) *$", done.stdout.partition("by rule")[2], re.M)
    assert sum(int(count.replace(",", "")) for count in by_rule) == len(raw) - 21
    assert {"chat", "POST"} <= {span.name for span in raw}  # nothing is renamed
    assert len({span.attributes["session.id"] for span in raw + filtered}) == 1
    assert {span.attributes["langfuse.trace.tags"][0] for span in raw} == {"before"}
    assert {span.attributes["langfuse.trace.tags"][0] for span in filtered} == {"after"}
