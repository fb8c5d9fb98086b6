"""The technique in plain OpenTelemetry, on the unmodified server and provider."""

import ast
import sys

import pytest
from inline_snapshot import snapshot

from onetree.testing import assert_one_tree
from tests.harness.processes import ROOT, free_port
from tests.harness.releases import CARD

EXAMPLE = ROOT / "examples" / "by_hand"


def test_with_no_keys_it_prints_the_answer_and_one_tree(world):
    done = world.python(EXAMPLE / "run.py")
    assert done.returncode == 0, done.stderr
    assert done.stdout == snapshot("""\
Baggage is a header that carries values, such as the session, from one process to the next.

invoke_agent parent
├─ [parent] execute_event_loop_cycle
│  ├─ [parent] chat
│  └─ [parent] execute_tool a2a_list_discovered_agents
├─ [parent] execute_event_loop_cycle
│  ├─ [parent] chat
│  └─ [parent] execute_tool a2a_send_message
│     └─ [expert] POST /
│        └─ invoke_agent expert
│           ├─ [expert] execute_event_loop_cycle
│           │  ├─ [expert] chat
│           │  └─ [expert] execute_tool search_docs
│           └─ [expert] execute_event_loop_cycle
│              └─ [expert] chat
└─ [parent] execute_event_loop_cycle
   └─ [parent] chat

16 spans in one tree. The tracing is in examples/by_hand/tracing.py.
""")


@pytest.mark.slow
def test_with_keys_langfuse_gets_one_tree_for_each_question_and_the_model_no_session(world, langfuse, models):
    world.env |= langfuse.env | models.env()
    port = free_port()
    child = world.start(sys.executable, EXAMPLE / "child.py", "--port", port, port=port).ready(CARD)
    for question in ("by-hand words=3", "by-hand words=300"):
        world.python(EXAMPLE / "parent.py", child.url, question).check_returncode()
    child.terminate()
    child.wait(30)

    roots = [span for span in langfuse.spans if not span.parent_id]
    short, long = (langfuse.trace(root.trace_id) for root in roots)
    assert len(short) == len(long) == len(langfuse.spans) / 2
    for spans in (short, long):
        assert_one_tree(spans)
        assert all(span.attributes["gen_ai.agent.name"] == span.service for span in spans)
    assert short[0].attributes["session.id"] != long[0].attributes["session.id"]
    assert {request.headers["baggage"] for request in models.about("by-hand")} == {None}


def test_only_the_model_comes_from_onetree():
    imported = [
        (file.name, ast.unparse(node))
        for file in sorted(EXAMPLE.glob("*.py"))
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.Import | ast.ImportFrom) and "onetree" in ast.unparse(node)
    ]
    assert imported == [
        (name, "from onetree.agents.models import load_model") for name in ("child.py", "parent.py")
    ]
