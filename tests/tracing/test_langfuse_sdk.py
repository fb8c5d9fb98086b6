"""Langfuse's own SDK above the parent: its experiments, environments and tags reach the children."""

import json
import sys
from pathlib import Path

import pytest
from inline_snapshot import snapshot

from onetree.testing import assert_one_tree, render
from tests.harness.langfuse import Langfuse
from tests.harness.models import TOKENS_PER_CALL
from tests.harness.processes import ROOT, World
from tests.harness.traces import findings

pytestmark = pytest.mark.peer

PROGRAMS = Path(__file__).with_name("programs")

EXAMPLE = ROOT / "examples" / "experiment.py"
PROPAGATING = PROGRAMS / "propagate_attributes.py"


@pytest.fixture(scope="module")
def app(tmp_path_factory, indexes, models):
    """One child under Strands and one under LangChain."""
    with (
        Langfuse() as langfuse,
        World(tmp_path_factory.mktemp("sdk"), indexes, **langfuse.env, **models.env()) as world,
    ):
        world.langfuse = langfuse
        children = (
            world.serve("child", "strands"),
            world.serve("child", "langchain", "--runtime", "langchain"),
        )
        world.env["ONETREE_AGENT_URLS"] = ",".join(child.ready().url for child in children)
        yield world


@pytest.fixture(scope="module")
def items(app):
    """The trace of each item of a dataset, after the example has run it."""
    questions = {"Tools in Strands?": 23, "Tools in LangChain?": 21, "Strands, please fail": 18}
    app.langfuse.datasets["questions"] = list(questions)
    app.langfuse.spans.clear()
    done = app.execute(sys.executable, EXAMPLE, "questions")
    assert (done.returncode, "w0 w1 w2" in done.stdout) == (0, True), done.stderr
    roots = {s.attributes.get("langfuse.observation.input"): s for s in app.langfuse.spans if not s.parent_id}
    assert roots.keys() == questions.keys()  # The SDK's own requests make no traces.
    return [app.langfuse.trace(roots[question].trace_id, count) for question, count in questions.items()]


def test_an_item_is_one_tree_under_the_sdks_spans(items):
    for spans in items:
        assert_one_tree(spans)
        assert (findings(spans), len({span.id for span in spans})) == ([], len(spans))
    assert render(items[1]) == snapshot("""\
[parent] experiment-item-run
└─ [parent] experiment-item-task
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


def test_an_experiments_cost_includes_the_children(app, items):
    counted = [app.langfuse.experiment_tokens(spans[0].trace_id) for spans in items]
    assert counted == [5 * TOKENS_PER_CALL, 5 * TOKENS_PER_CALL, 3 * TOKENS_PER_CALL]
    for number, spans in enumerate(items):  # The items ran at the same time.
        assert {span.attributes["langfuse.experiment.item.id"] for span in spans} == {f"item-{number}"}


def test_an_item_whose_child_failed_is_a_warning(app, items):
    rows = [row for spans in items for row in app.langfuse.observations(spans[0].trace_id)]
    assert [(row["level"], row["statusMessage"]) for row in rows if row["isRootObservation"]] == [
        ("DEFAULT", ""),
        ("DEFAULT", ""),
        ("WARNING", "The call to strands-expert failed."),
    ]


def test_a_langchain_call_reads_as_a_chat(app, items):
    rows = app.langfuse.observations(items[1][0].trace_id)
    first, second = (row for row in rows if row["name"] == "[langchain-expert] chat test-model")
    shown = json.loads(second["input"])
    assert [message["role"] for message in shown["messages"]] == ["system", "user", "assistant", "tool"]
    assert shown["messages"][1]["content"] == "Tools in LangChain?"
    assert shown["messages"][3]["content"].startswith("**Source:**")
    assert first["toolCallNames"] == ["search_docs"]
    assert "search_docs" in [tool["function"]["name"] for tool in shown["tools"]]
    assert json.loads(second["output"]) == {"role": "assistant", "content": "w0 w1 w2 w3 w4 "}
    assert "Tools in LangChain?" not in str(second["metadata"])


def test_the_example_has_questions_of_its_own_and_says_what_it_lacks(app):
    assert app.execute(sys.executable, EXAMPLE).stdout.count("w0 w1 w2") == 2
    done = app.execute(sys.executable, EXAMPLE, LANGFUSE_PUBLIC_KEY=None, LANGFUSE_SECRET_KEY=None)
    assert (done.returncode, done.stderr.startswith("An experiment needs Langfuse.")) == (1, True)


def test_the_environment_and_the_tags_reach_a_child_and_do_not_stay_there(app):
    done = app.python(PROPAGATING)
    assert done.returncode == 0, done.stderr
    seen = []
    for trace_id in done.stdout.split():
        assert_one_tree(app.langfuse.trace(trace_id, 22))
        seen.append(
            sorted({(row["environment"], *row["tags"]) for row in app.langfuse.observations(trace_id)})
        )
    agents = [("child", "agent:strands-docs"), ("child", "agent:strands-expert"), ("parent", "agent:parent")]
    assert seen == [
        [(*shared, *own) for own in agents]
        for shared in (("staging", "beta", "it's 日本語"), ("canary", "gamma"), ("default",))
    ]
