"""What a person sees in Langfuse after using the real app: chats, costs, levels and links."""

import json
import re
import signal
from urllib.parse import unquote

from tests.harness.langfuse import PROJECT
from tests.harness.models import TOKENS_PER_CALL
from tests.harness.processes import free_port
from tests.harness.waiting import eventually

ROOTS_ONLY = "filter=isRootObservation%3Bboolean%3B%3B%3D%3Btrue"


def rows_of(world, trace_id, count):
    world.langfuse.trace(trace_id, count)
    return sorted(world.langfuse.observations(trace_id), key=lambda row: row["startTime"])


def roots(rows):
    return [(row["level"], row["statusMessage"]) for row in rows if row["isRootObservation"]]


def test_a_strands_call_after_a_tool_reads_as_a_chat(llm):
    answer = llm.ask("フックとは？")
    rows = rows_of(llm, answer["trace_id"], 21)
    first, second = (row for row in rows if row["name"] == "[strands-expert] chat")
    shown = json.loads(second["input"])
    system, user, assistant, result = shown["messages"]
    assert (system["role"], user) == ("system", {"role": "user", "content": "フックとは？"})
    assert (assistant, first["toolCallNames"]) == (json.loads(first["output"]), ["search_docs"])
    assert (result["role"], result["tool_call_id"]) == ("tool", assistant["tool_calls"][0]["id"])
    assert result["content"].startswith("**Source:**")
    offered = {tool["function"]["name"]: tool["function"]["parameters"] for tool in shown["tools"]}
    assert offered["search_docs"]["required"] == ["query"]
    assert json.loads(second["output"]) == {"role": "assistant", "content": "w0 w1 w2 w3 w4 "}
    assert not re.search("フック|w0 w1|Source", str(second["metadata"]))
    assert roots(rows) == [("DEFAULT", "")]
    assert "[strands-expert] chat" in llm.run("show", answer["url"]).stdout


def test_with_content_off_a_model_call_has_neither_messages_nor_tools(llm):
    rows = rows_of(llm, llm.ask("Hooks?", ONETREE_CAPTURE_CONTENT="false")["trace_id"], 21)
    own = [row for row in rows if row["metadata"]["agent"] == "parent"]
    assert {(row["input"], row["output"]) for row in own} == {(None, None)}
    assert not re.search("Hooks|target_agent_url|expert agents", str(own))


def test_a_refused_call_costs_nothing_and_the_root_names_the_child(llm):
    rows = rows_of(llm, llm.ask("Please fail", code=1)["trace_id"], 16)
    assert roots(rows) == [("WARNING", "The call to strands-expert failed.")]
    assert sum(row["totalUsage"] for row in rows) == 3 * TOKENS_PER_CALL
    (refused,) = (row for row in rows if row["name"] == "[strands-expert] chat")
    assert json.loads(refused["input"])["messages"][-1]["content"] == "Please fail"


def test_the_root_names_a_child_that_is_down_by_its_address(llm):
    down = f"127.0.0.1:{free_port()}"
    done = llm.run("parent", "--json", "Hooks?", ONETREE_AGENT_URLS=f"{llm.strands.url},http://{down}")
    rows = rows_of(llm, json.loads(done.stdout)["trace_id"], 21)
    assert roots(rows) == [("WARNING", f"The call to {down} failed.")]


def test_a_cancelled_question_costs_only_its_completed_calls(llm, models):
    parent = llm.launch("parent", "--json", "cost-of-cancel words=600 pause=0.1")
    eventually(lambda: len(models.about("cost-of-cancel")) == 4, "the child's second model call", 90)
    parent.send_signal(signal.SIGINT)
    parent.wait(30)
    trace_id = re.search(r'"trace_id": "(\w+)"', parent.log)[1]
    eventually(lambda: [s.name for s in llm.langfuse.trace(trace_id)].count("[strands-expert] chat") == 2)
    rows = llm.langfuse.observations(trace_id)
    assert roots(rows) == [("WARNING", "cancelled")]
    assert sum(row["totalUsage"] for row in rows) == 3 * TOKENS_PER_CALL


def test_the_chat_links_to_its_session_with_only_the_roots(llm):
    session = "会話 a/b?c#d"
    done = llm.run("parent", "--session", session, "Hooks?")
    link = re.search(rf"Session: +{llm.langfuse.url}/project/{PROJECT}/sessions/([\w%]+)\?(\S+)", done.stdout)
    assert (unquote(link[1]), link[2]) == (session, ROOTS_ONLY)


def test_compare_links_to_the_session_of_both_traces(llm):
    done = llm.run("compare")
    (session,) = re.findall(rf"/sessions/(\w+)\?{ROOTS_ONLY}\n", done.stdout)
    first_spans = (llm.langfuse.trace(each, 1)[0] for each in re.findall(r"/traces/(\w+)", done.stdout))
    assert [span.attributes["session.id"] for span in first_spans] == [session, session]


def test_check_says_what_a_large_download_cannot_show(llm):
    trace_id = llm.ask("Hooks? words=200", "--raw")["trace_id"]
    eventually(lambda: len(llm.langfuse.trace(trace_id)) >= 350)
    (llm.folder / "download.json").write_text(json.dumps(llm.langfuse.download(trace_id)))
    found = {f["code"]: f for f in json.loads(llm.run("check", "download.json", "--json").stdout)["findings"]}
    assert found.keys() == {"noise", "no-attributes"}
    assert "cannot be judged" in found["no-attributes"]["message"]
    assert re.search(rf"URL.*/traces/{trace_id}", found["no-attributes"]["remedy"])
