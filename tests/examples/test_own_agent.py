"""More children than the two experts, and the how-to for adding one."""

import re
import shutil
import signal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from onetree.agents.commands import roster
from onetree.errors import UsageProblem
from onetree.testing import assert_one_tree, render
from tests.harness.processes import ROOT, free_port
from tests.harness.waiting import eventually

EXAMPLE = ROOT / "examples/own_agent.py"
HOW_TO = (ROOT / "docs/add-an-agent.md").read_text()


def until_ready(children):
    eventually(lambda: "ready. Run" in children.log or children.poll() is not None, seconds=120)
    assert children.poll() is None, children.log
    return children


def test_the_how_to_shows_the_whole_example():
    assert f"```python\n{EXAMPLE.read_text()}```" in HOW_TO
    assert len(EXAMPLE.read_text().splitlines()) <= 30


@pytest.mark.slow
def test_the_parent_finds_a_third_child_with_no_setting_and_the_tree_is_the_how_tos(world):
    world.env["ONETREE_AGENT_URLS"] = None
    children = until_ready(world.launch("children", EXAMPLE, "--port", 0))
    assert "own_agent │ http-expert is ready" in children.log
    assert "All 3 children are ready" in children.log
    assert (world.home / "children.ports").exists()

    answer = world.ask(re.search(r'onetree parent "(.*)"', HOW_TO)[1])
    assert answer["answer"].startswith("429 Too Many Requests")
    assert answer["agents"] == ["http-expert"]
    eventually(lambda: len(world.stored(answer["trace_id"])) == 20)
    assert_one_tree(spans := world.stored(answer["trace_id"]))
    assert f"```text\n{render(spans)}```" in HOW_TO

    children.send_signal(signal.SIGINT)
    assert children.wait(30) == 0
    assert not (world.home / "children.ports").exists()


def test_a_child_is_found_by_name_and_an_address_that_the_setting_lacks_is_named(world):
    shutil.copy(EXAMPLE, world.folder / "child_agent_status.py")
    children = until_ready(world.launch("children", "--only", "Status", "--port", port := free_port()))
    assert children.log.splitlines()[:2] == [
        f"status │ http-expert is ready at http://127.0.0.1:{port}/",
        f"The parent will not look at http://127.0.0.1:{port}. Add that to ONETREE_AGENT_URLS.",
    ]


def test_a_child_that_is_named_twice_runs_once_and_an_unknown_one_is_refused():
    names = ["strands", "langchain", str(EXAMPLE), " LangChain", str(ROOT / "child_agent_strands.py")]
    assert roster.choose([*names, str(EXAMPLE)]) == names[:3]
    with pytest.raises(UsageProblem, match="There is no child called nope"):
        roster.choose(["nope"])


@pytest.mark.parametrize(
    ("children", "urls", "ports"),
    [
        (3, "http://127.0.0.1:7001 http://localhost:7002/ http://127.0.0.1:7003", [7001, 7002, 7003]),
        (2, "http://127.0.0.1:7001 http://127.0.0.1:7002 http://127.0.0.1:7003", [7001, 7002]),
        (2, "https://far.example http://127.0.0.1:7001 http://127.0.0.1:7002", [7001, 7002]),
        (2, "https://far.example http://127.0.0.1:9002", [9001, 9002]),
        (2, "http://localhost:8080/agents/a http://localhost:8080/agents/b", [9001, 9002]),
        (3, "http://127.0.0.1:9001 http://127.0.0.1:9002", [9001, 9002, 9003]),
    ],
)
def test_children_listen_where_the_parent_will_look(children, urls, ports):
    assert roster.ports_for(children, urls.split()) == ports


@given(st.integers(1, 6), st.lists(st.integers(9000, 9006).map("http://localhost:{}".format), min_size=1))
def test_no_two_children_get_one_port(children, urls):
    assert len(set(roster.ports_for(children, urls))) == children
