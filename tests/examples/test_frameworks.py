"""Each framework's example, in its own environment: with its tracing lines, and without them under `onetree run`."""

import re
import secrets
from typing import NamedTuple

import pytest
from inline_snapshot import snapshot

from onetree.analysis.tree import Tree
from onetree.testing import assert_one_tree, render
from tests.harness import frameworks
from tests.harness.collector import Collector
from tests.harness.environments import python_of
from tests.harness.frameworks import AGENTS, SETTINGS, FrameworkModels
from tests.harness.langfuse import Langfuse
from tests.harness.models import CACHED_INPUT, FRESH_INPUT, OUTPUT, TOKENS_PER_CALL
from tests.harness.processes import ROOT, World, http
from tests.harness.traces import findings
from tests.harness.waiting import eventually

pytestmark = pytest.mark.peer

QUESTION = "What is a hop? 日本語で。"
TREES = {
    "adk": """\
[adk_expert] SendStreamingMessage
└─ [adk_expert] invoke_workflow adk_expert
   └─ invoke_agent adk_expert
      ├─ [adk_expert] generate_content test-model
      ├─ [adk_expert] execute_tool search_docs
      └─ [adk_expert] generate_content test-model
""",
    "pydantic_ai": """\
[pydantic-expert] SendStreamingMessage
└─ invoke_agent pydantic-expert
   ├─ [pydantic-expert] chat test-model
   ├─ [pydantic-expert] execute_tool search_docs
   └─ [pydantic-expert] chat test-model
""",
    "langgraph": """\
[langgraph-expert] SendStreamingMessage
└─ [langgraph-expert] invoke_workflow langgraph-expert
   ├─ [langgraph-expert] chat test-model
   ├─ [langgraph-expert] execute_tool search_docs
   └─ [langgraph-expert] chat test-model
""",
    "openai_agents": """\
[openai-expert] SendStreamingMessage
└─ [openai-expert] invoke_workflow Agent workflow
   └─ invoke_agent openai-expert
      ├─ [openai-expert] chat test-model
      ├─ [openai-expert] execute_tool search_docs
      └─ [openai-expert] chat test-model
""",
}


class Running(NamedTuple):
    world: World
    children: dict
    collector: Collector
    langfuse: Langfuse
    known: set
    """The traces that a test has taken already, whose last spans may still be on their way."""

    def ask(self, framework, question, baggage="session.id=chat-1,user.id=ada", at_least=1):
        message = {"messageId": secrets.token_hex(8), "role": "ROLE_USER", "parts": [{"text": question}]}
        call = {"jsonrpc": "2.0", "id": 1, "method": "SendStreamingMessage", "params": {"message": message}}
        http.post(self.children[framework].url, json=call, headers={"A2A-Version": "1.0", "baggage": baggage})
        return self.new_trace(at_least)

    def new_trace(self, at_least):
        """Its spans, once `at_least` of them and their root have arrived."""

        def arrived():
            tree = Tree(span for span in self.collector.spans() if span.trace_id not in self.known)
            return tree.roots and not tree.orphans and len(tree.spans) >= at_least and tree.spans

        spans = eventually(arrived, "the whole trace")
        self.known.add(spans[0].trace_id)
        self.collector.requests.clear()
        return spans


def running(folder, edit, launcher):
    with (
        Collector() as collector,
        Langfuse() as langfuse,
        FrameworkModels() as models,
        World(folder, **collector.env, **langfuse.env, **models.env(), **SETTINGS) as world,
    ):
        examples = frameworks.copy_examples(folder / "examples", edit)
        children = {name: frameworks.start_child(world, name, examples, *launcher(name)) for name in AGENTS}
        for child in children.values():
            child.ready("/.well-known/agent-card.json")
        yield Running(world, children, collector, langfuse, set())


@pytest.fixture(scope="module")
def lines(tmp_path_factory):
    yield from running(tmp_path_factory.mktemp("lines"), frameworks.allowing_raw, lambda _: ())


@pytest.fixture(scope="module")
def no_lines(tmp_path_factory):
    def launcher(name):
        return python_of(name), "-m", "onetree", "run", "--name", AGENTS[name], "--"

    yield from running(tmp_path_factory.mktemp("run"), frameworks.without_tracing, launcher)


@pytest.fixture(params=["lines", "no_lines"])
def either(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize("framework", AGENTS)
def test_each_question_is_one_tree_with_one_session_and_the_true_tokens(either, framework):
    size = TREES[framework].count("\n")
    for baggage in ("session.id=chat-1,user.id=ada", "session.id=chat-2,user.id=bob", "other=1"):
        spans = either.ask(framework, QUESTION, baggage, size)
        assert_one_tree(spans)
        assert render(spans) == TREES[framework]
        tree = Tree(spans)
        named, hop = dict(entry.split("=") for entry in baggage.split(",")), tree.roots[0].attributes
        assert hop["session.id"] == named.get("session.id", hop["gen_ai.conversation.id"])
        assert hop.get("user.id") == named.get("user.id")
        assert tree.tokens == sum(tree.reported.values()) == 2 * TOKENS_PER_CALL
        assert findings(spans) == []
        assert {span.usage[1:5] for span in tree.counted} == {(FRESH_INPUT, CACHED_INPUT, 0, OUTPUT)}
    models = [span for span, role in tree.roles.items() if role == "model"]
    assert all(QUESTION in span.attributes["gen_ai.input.messages"] for span in models)
    assert not re.search("onetree|Traceback|instrument", either.children[framework].log)


@pytest.mark.parametrize("framework", AGENTS)
def test_a_failed_model_call_is_an_error_on_the_hop(lines, framework):
    tree = Tree(lines.ask(framework, "fail", at_least=TREES[framework].count("\n") - 2))
    (model,) = (span for span, role in tree.roles.items() if role == "model")
    assert (model.error is not None, tree.roots[0].error is not None, tree.tokens) == (True, True, 0)


def test_pydantic_ais_agent_has_its_question_and_answer_as_text(lines):
    spans = lines.ask("pydantic_ai", QUESTION, at_least=5)
    (agent,) = (span.attributes for span in spans if span.name.startswith("invoke_agent"))
    assert (agent["input.value"], agent["output.value"]) == (QUESTION, "w0 w1 w2 w3 w4 ")


@pytest.mark.parametrize("framework", AGENTS)
def test_the_docs_have_the_true_numbers_of_spans(lines, framework):
    page = (ROOT / "docs" / "frameworks.md").read_text(encoding="utf-8").replace(",", "")
    before, after = map(int, re.search(rf"{framework}_child\.py.*\| (\d+) \| (\d+) \|\n", page).groups())
    assert len(lines.ask(framework, "words=200", at_least=after)) == after
    # a2a-sdk has a span for each look into a queue, and how often it looks depends on timing.
    raw = lines.ask(framework, "words=200", "session.id=chat-1,onetree.raw=true", 0.9 * before)
    assert len(raw) == pytest.approx(before, rel=0.1)


def test_a_remote_agent_of_adk_is_in_its_parents_tree(lines):
    parent = python_of("adk"), frameworks.EXAMPLES / "adk_parent.py", lines.children["adk"].url, QUESTION
    done = lines.world.execute(*parent)
    assert (done.returncode, "w0 w1 w2 w3 w4" in done.stdout) == (0, True), done.stderr
    assert_one_tree(spans := lines.new_trace(13))
    assert render(spans) == snapshot("""\
[adk_parent] invoke_workflow adk_parent
├─ invoke_agent adk_parent
│  ├─ [adk_parent] generate_content test-model
│  └─ [adk_parent] execute_tool transfer_to_agent
└─ invoke_agent expert
   ├─ [adk_parent] GetAgentCard adk_expert
   └─ [adk_parent] SendStreamingMessage
      └─ [adk_expert] SendStreamingMessage
         └─ [adk_expert] invoke_workflow adk_expert
            └─ invoke_agent adk_expert
               ├─ [adk_expert] generate_content test-model
               ├─ [adk_expert] execute_tool search_docs
               └─ [adk_expert] generate_content test-model
""")
    root = spans[0].attributes
    assert (root["user.id"], root["input.value"], root["output.value"]) == (
        "reader",
        QUESTION,
        "w0 w1 w2 w3 w4",
    )
    assert (Tree(spans).tokens, findings(spans)) == (3 * TOKENS_PER_CALL, [])


def test_our_strands_parent_asks_them_all_in_one_tree(lines):
    urls = ",".join(child.url for child in lines.children.values())
    answer = lines.world.ask(
        f"Ask {' and '.join(AGENTS.values())}", "--session", "all", ONETREE_AGENT_URLS=urls
    )
    lines.known.add(answer["trace_id"])
    assert answer["answer"].count("w0 w1 w2 w3 w4") == 4
    assert_one_tree(spans := lines.langfuse.trace(answer["trace_id"], 42))
    assert render(spans) == snapshot("""\
invoke_agent parent
├─ [parent] execute_event_loop_cycle
│  ├─ [parent] chat
│  └─ [parent] execute_tool a2a_list_discovered_agents
│     ├─ [parent] GetAgentCard adk_expert
│     ├─ [parent] GetAgentCard langgraph-expert
│     ├─ [parent] GetAgentCard openai-expert
│     └─ [parent] GetAgentCard pydantic-expert
├─ [parent] execute_event_loop_cycle
│  ├─ [parent] chat
│  ├─ [parent] execute_tool a2a_send_message
│  │  └─ [parent] SendStreamingMessage
│  │     └─ [adk_expert] SendStreamingMessage
│  │        └─ [adk_expert] invoke_workflow adk_expert
│  │           └─ invoke_agent adk_expert
│  │              ├─ [adk_expert] generate_content test-model
│  │              ├─ [adk_expert] execute_tool search_docs
│  │              └─ [adk_expert] generate_content test-model
│  ├─ [parent] execute_tool a2a_send_message
│  │  └─ [parent] SendStreamingMessage
│  │     └─ [langgraph-expert] SendStreamingMessage
│  │        └─ [langgraph-expert] invoke_workflow langgraph-expert
│  │           ├─ [langgraph-expert] chat test-model
│  │           ├─ [langgraph-expert] execute_tool search_docs
│  │           └─ [langgraph-expert] chat test-model
│  ├─ [parent] execute_tool a2a_send_message
│  │  └─ [parent] SendStreamingMessage
│  │     └─ [openai-expert] SendStreamingMessage
│  │        └─ [openai-expert] invoke_workflow Agent workflow
│  │           └─ invoke_agent openai-expert
│  │              ├─ [openai-expert] chat test-model
│  │              ├─ [openai-expert] execute_tool search_docs
│  │              └─ [openai-expert] chat test-model
│  └─ [parent] execute_tool a2a_send_message
│     └─ [parent] SendStreamingMessage
│        └─ [pydantic-expert] SendStreamingMessage
│           └─ invoke_agent pydantic-expert
│              ├─ [pydantic-expert] chat test-model
│              ├─ [pydantic-expert] execute_tool search_docs
│              └─ [pydantic-expert] chat test-model
└─ [parent] execute_event_loop_cycle
   └─ [parent] chat
""")
    observations = lines.langfuse.observations(answer["trace_id"])
    assert ({row["sessionId"] for row in observations}, findings(spans)) == ({"all"}, [])
    used = sum(row["usageDetails"].get("total", 0) for row in observations)
    assert used == Tree(spans).tokens == (3 + 2 * 4) * TOKENS_PER_CALL
