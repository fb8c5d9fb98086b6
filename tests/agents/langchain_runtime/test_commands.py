"""Choosing the LangChain runtime on the command line."""

import re
from pathlib import Path

import pytest
from inline_snapshot import snapshot

from onetree.analysis.tree import Tree
from onetree.testing import assert_one_tree, render
from tests.harness.client import Caller, message
from tests.harness.langfuse import Langfuse
from tests.harness.processes import World, free_port
from tests.harness.waiting import eventually

pytestmark = pytest.mark.slow

PROGRAMS = Path(__file__).with_name("programs")


def test_both_children_offline_with_a_token_and_without_content(tmp_path, indexes):
    urls = [f"http://127.0.0.1:{free_port()}" for _ in range(2)]
    env = {"ONETREE_AGENT_URLS": ",".join(urls), "ONETREE_TOKEN": "t0ken", "ONETREE_CAPTURE_CONTENT": "false"}
    with Langfuse() as langfuse, World(tmp_path, indexes, **langfuse.env, **env) as world:
        both = world.launch("children", "--runtime", "LangChain")
        eventually(lambda: "Both children are ready" in both.log or both.poll(), seconds=120)
        assert len(both.log.splitlines()) == 3, both.log
        assert Caller(urls[1]).post("message/send", message("Hello")).status_code == 401

        assert "Which feature" in world.ask("LangChain?", "--session", "s")["answer"]
        answer = world.ask("Trim messages", "--session", "s")
        assert "trim_messages" in answer["answer"]
        spans = langfuse.trace(answer["trace_id"], 14)  # the reply goes straight to the child that asked
        assert_one_tree(spans)
        assert "[langchain-expert] chat offline" in render(spans)
        assert Tree(spans).tokens == 0
        assert not re.search(rb"(?i)trim.messages|Which feature", b"".join(langfuse.bodies))


def test_an_mcp_server_that_does_not_start_is_one_line(world):
    done = world.run(
        "child", "langchain", "--runtime", "langchain", "--port", 0, ONETREE_LANGCHAIN_MCP="no-such-program"
    )
    assert done.returncode == 1
    assert re.fullmatch(r"The MCP server did not start \(.+\)\. Check ONETREE_LANGCHAIN_MCP\.\n", done.stderr)


def test_the_strands_expert_has_one_runtime(world):
    done = world.run("child", "strands", "--runtime", "langchain")
    assert (done.returncode, done.stderr) == snapshot(
        (2, "child_agent_strands has no create_langchain_app(address). Leave out --runtime langchain.\n")
    )


def test_langchain_is_not_imported_unless_it_is_chosen(world):
    done = world.python(PROGRAMS / "list_imports.py")
    assert "strands" in done.stdout.split()
    assert not re.search("langchain|langgraph|fastmcp", done.stdout)
