"""What was copied from a release, or stored by one, keeps working. The release comes from git's history."""

import ast
import json
import pkgutil
import re
import sys

import pytest

from onetree.testing import assert_one_tree, render
from tests.harness.client import Caller, message, text_of, words
from tests.harness.collector import Collector
from tests.harness.langfuse import Langfuse
from tests.harness.processes import free_port, http
from tests.harness.releases import CARD, LATEST, WITH_STORES, as_released, start, unpacked
from tests.harness.traces import read
from tests.harness.voice import Voicevox

pytestmark = pytest.mark.peer


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    return unpacked(LATEST, tmp_path_factory.mktemp("release"))


def test_every_name_that_its_docs_and_files_show_is_still_there(release):
    shown = []
    for file in (*release.glob("*.py"), *release.glob("examples/**/*.py")):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("onetree"):
                shown += [f"{node.module}.{alias.name}" for alias in node.names]
    manual = (release / "docs/architecture.md").read_text()
    for module, names in re.findall(r"(?m)^\| `(onetree[\w.]*)`(?::| \|) ((?:`\w+`,? ?)+) \|", manual):
        shown += [f"{module}.{name}" for name in re.findall(r"\w+", names)]
    assert {"onetree.tracing.a2a_wire.text_of", "onetree.agents.tools.current_time"} <= set(shown)
    assert all(pkgutil.resolve_name(name) is not None for name in shown)


def test_its_five_files_give_one_tree(world, release, langfuse):
    world.env |= langfuse.env
    children = [
        start(world, release / "child_agent_strands.py"),
        start(world, release / "child_agent_langchain.py", "--runtime", "langchain"),
    ]
    world.env["ONETREE_AGENT_URLS"] = ",".join(child.ready().url for child in children)
    for topic, count in (("Strands", 21), ("LangChain", None)):
        question = f"How do I define a tool in {topic}?"
        done = world.execute(sys.executable, release / "parent_agent.py", "--json", question)
        assert done.returncode == 0, done.stderr
        spans = langfuse.trace(json.loads(done.stdout)["trace_id"], count)
        assert_one_tree(spans)
        assert f"invoke_agent {topic.lower()}-expert" in render(spans)


def test_its_examples_of_three_lines_run(world, release, models):
    examples, ports = release / "examples" / "three_lines", (free_port(), free_port())
    with Collector() as collector:
        world.env |= collector.env | models.env()
        stock, plain = (
            world.start(sys.executable, examples / file, port, port=port).ready(CARD)
            for file, port in zip(("stock_child.py", "plain_child.py"), ports, strict=True)
        )
        assert text_of(Caller(stock.url).send("Hello")) == words(5)
        assert text_of({"artifact": Caller(plain.url).send("one two")}) == "6 letters"
        for parent in ("stock_parent.py", "vended_parent.py"):
            done = world.execute(
                sys.executable, examples / parent, stock.url, "Hello", ONETREE_MODEL="offline"
            )
            assert done.returncode == 0, done.stderr
        assert {span.service for span in collector.spans(8)} >= {"poet", "editor"}


def test_its_voice_example_speaks(world, release):
    with Voicevox() as voicevox:
        page = start(
            world, release / "examples" / "voice" / "run_voice.py", VOICEVOX_URL=voicevox.url
        ).ready()
        call = {"jsonrpc": "2.0", "id": 1, "method": "message/send", "params": message("こんにちは。")}
        task = http.post(f"{page.url}/agents/speech", json=call).json()["result"]
    assert task["status"]["state"] == "completed"
    assert any("file" in part for artifact in task["artifacts"] for part in artifact["parts"])


@pytest.mark.parametrize("commit", WITH_STORES)
def test_its_stores_open_whole_with_unsent_spans_and_a_waiting_task(world, commit, models):
    release = unpacked(commit, world.folder / "release")
    with Langfuse() as down:
        world.env |= down.env | models.env()
    old = as_released(world, release)
    child = start(world, "-m", "onetree", "child", "strands", **old).ready()
    world.env["ONETREE_AGENT_URLS"], caller = child.url, Caller(child.url)
    finished, waiting = caller.send("hooks"), caller.send("vague")
    parent = sys.executable, "-m", "onetree", "parent", "--json", "--session", "kept"
    trace_id = json.loads(world.execute(*parent, "The released question", **old).stdout)["trace_id"]
    child.terminate()
    child.wait(30)
    listed = world.execute(sys.executable, "-m", "onetree", "list", **old).stdout
    assert trace_id[:8] in listed

    with Langfuse(down.port) as langfuse:
        assert world.run("flush").returncode == 0
        assert len(langfuse.trace(trace_id, 20)) == len(world.stored(trace_id)) == 20
        assert trace_id[:8] in world.run("list").stdout
        cleaned = read(world.run("clean", trace_id, "--output", "-").stdout)
        assert render(cleaned) == render(world.stored(trace_id))
        world.serve("child", "strands", port=child.port).ready()
        assert caller.call("tasks/get", {"id": finished["id"]}) == finished
        assert text_of(caller.send("hooks", taskId=waiting["id"])) == words(5)
        world.ask("A later question", "--session", "kept")
    assert "The released question" in models.about("The released question")[-1].turn.questions
    assert "A later question" in models.about("The released question")[-1].turn.questions
