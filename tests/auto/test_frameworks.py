"""`onetree run` with a framework whose instrumentor is missing, or which the program traces by itself."""

import subprocess
from pathlib import Path

import pytest

from onetree.analysis.tree import Tree
from onetree.testing import render
from tests.harness.collector import Collector
from tests.harness.environments import python_of
from tests.harness.frameworks import SETTINGS, FrameworkModels
from tests.harness.models import TOKENS_PER_CALL

pytestmark = pytest.mark.peer

PROGRAMS = Path(__file__).with_name("programs")

TWO_GRAPHS = PROGRAMS / "two_graphs.py"
TWO_TRACES = PROGRAMS / "two_traces.py"
ITS_OWN = PROGRAMS / "own_instrumentor.py"


def without_instrumentors(name, folder):
    """A Python that has all of an environment but the GenAI instrumentors' entry points."""
    subprocess.run([python_of(name), "-m", "venv", "--without-pip", folder], check=True)
    (packages,) = python_of(name).parents[1].glob("lib/*/site-packages")
    (copy,) = folder.glob("lib/*/site-packages")
    for entry in packages.iterdir():
        if not entry.name.startswith("opentelemetry_instrumentation_genai"):
            (copy / entry.name).symlink_to(entry)
    return folder / "bin" / "python"


def run(world, python, program):
    with Collector() as collector:
        done = world.execute(python, "-m", "onetree", "run", python, program, **collector.env, **SETTINGS)
    assert done.returncode == 0, done.stderr
    return done.stderr, render(collector.spans())


@pytest.mark.parametrize(
    ("name", "program", "packages"),
    [("langgraph", TWO_GRAPHS, ["langchain"]), ("openai_agents", TWO_TRACES, ["openai-agents", "openai"])],
    ids=["LangGraph", "OpenAI Agents SDK"],
)
def test_it_says_once_what_to_install(world, name, program, packages):
    said, tree = run(world, without_instrumentors(name, world.folder / "venv"), program)
    (line,) = said.splitlines()
    assert line.partition("pip install ")[2].split() == [
        f"opentelemetry-instrumentation-genai-{each}" for each in packages
    ]
    assert tree == ""


def test_a_program_that_starts_the_instrumentor_itself_keeps_its_options(world):
    assert run(world, python_of("openai_agents"), ITS_OWN) == ("", "[own_instrumentor] invoke_workflow one\n")


@pytest.mark.parametrize("framework", ["agent_framework", "semantic_kernel", "crewai", "agno"])
def test_an_untouched_program_gives_one_tree_with_its_question_and_true_tokens(world, framework):
    python = python_of("more_frameworks")
    with Collector() as collector, FrameworkModels() as models:
        command = [python, "-m", "onetree", "run", python, PROGRAMS / "ask_framework.py", framework]
        done = world.execute(*command, **collector.env, **models.env(), **SETTINGS, HOME=world.folder)
    assert done.returncode == 0, done.stderr
    tree = Tree(collector.spans())
    assert (len(tree.roots), tree.orphans) == (1, [])
    assert sum(sum(span.tokens) for span in tree.spans) == len(models.requests) * TOKENS_PER_CALL > 0
    assert "What is a hook?" in repr(tree.spans)
