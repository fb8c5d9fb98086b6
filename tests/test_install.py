"""The two distributions, installed as people install them."""

import ast
import re
import sys
import tomllib
import zipfile
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from inline_snapshot import snapshot

from onetree.testing import assert_one_tree, render
from tests.harness.collector import Collector
from tests.harness.environments import FOLDER
from tests.harness.installing import copy_of_project, install, installed, new_environment, wheel
from tests.harness.processes import ROOT, free_port

pytestmark = pytest.mark.peer

PROGRAMS = Path(__file__).with_name("programs")

PINNED = ("--constraint", ROOT / "requirements.lock")
ONE_SPAN = PROGRAMS / "one_stored_span.py"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return copy_of_project(tmp_path_factory.mktemp("project"))


@pytest.fixture
def python(tmp_path):
    return new_environment(tmp_path / ".venv")


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_in_any_folder(world, project, python, source):
    install(python, *PINNED, wheel(project) if source == "wheel" else f"git+{project.as_uri()}")

    done = world.execute(python.with_name("onetree"), "demo", "How do I trim messages in LangChain?")
    assert (done.returncode, done.stderr) == (0, "")
    assert "trim_messages" in done.stdout
    assert "─ [langchain-docs] tools/call search_docs" in done.stdout
    assert "No module named 'filtering'" in world.execute(python, "-c", "import filtering").stderr


@pytest.mark.parametrize("source", ["path", "wheel", "git"])
def test_the_library_alone_is_light_and_traces(world, project, python, source):
    others = {"path": project / "library", "git": f"git+{project.as_uri()}#subdirectory=library"}
    install(python, *PINNED, others.get(source) or wheel(project / "library"))
    packages = installed(python)
    assert len(packages) <= 40
    assert not [each for each in packages if re.match("a2a|strands|langchain|httpx|starlette|grpc", each)]
    assert sum(file.lstat().st_size for file in (python.parents[1] / "lib").rglob("*")) < 30e6

    with Collector() as collector:
        done = world.execute(python, ONE_SPAN, **collector.env, ONETREE_MODEL="gpt-4o")
    assert (done.stderr, render(collector.spans())) == ("", "[app] work\n")


def test_a_command_that_is_not_installed_says_what_to_install(world, project, python):
    onetree = python.with_name("onetree")
    install(python, *PINNED, project / "library")
    done = world.execute(onetree, "show")
    assert (done.returncode, 'pip install "./library[tools]"' in done.stderr) == (2, True)

    install(python, *PINNED, f"{project / 'library'}[tools]")
    done = world.execute(onetree, "demo")
    assert (done.returncode, "pip install ." in done.stderr) == (2, True)
    assert world.execute(onetree, "run", "--", python, ONE_SPAN).stderr == ""
    assert "] work" in world.execute(onetree, "show").stdout
    for command in ("list", "check", "stats", "flush", "doctor"):
        assert world.execute(onetree, command).returncode == 0, command


def test_beside_the_new_a2a_sdk_it_changes_no_package_and_gives_one_tree(world, project, python):
    install(python, "--constraint", FOLDER / "a2a1.lock", "--requirement", FOLDER / "a2a1.in")
    before = installed(python)
    install(python, project / "library")
    assert before < installed(python)

    del world.env["ONETREE_AGENT_URLS"]
    program, port = FOLDER / "a2a1_three_lines.py", free_port()
    with Collector() as collector:
        server = world.start(python, program, "serve", port, port=port, **collector.env)
        server.ready("/.well-known/agent-card.json")
        assert world.execute(python, program, "call", server.url, **collector.env).stdout == "You said: Hello"
        spans = collector.spans(5)
    assert_one_tree(spans)
    assert render(spans) == snapshot("""\
invoke_agent caller
├─ [caller] GetAgentCard echo
└─ [caller] SendStreamingMessage
   └─ [echo] SendStreamingMessage
      └─ invoke_agent echo
""")


def test_beside_strands_it_changes_no_package_and_traces_an_agent(world, project, python, models):
    install(python, *PINNED, "strands-agents[openai]")
    before = installed(python)
    install(python, project / "library")
    assert before < installed(python)

    program = PROGRAMS / "strands_agent.py"
    with Collector() as collector:
        assert world.execute(python, program, **collector.env, **models.env()).stderr == ""
    assert (
        render(collector.spans()) == "invoke_agent a\n└─ [app] execute_event_loop_cycle\n   └─ [app] chat\n"
    )


@pytest.mark.parametrize(
    ("folder", "hosts_own"), [(".", {"grpc"}), ("library", {"grpc", "httpx", "starlette", "langfuse"})]
)
def test_all_that_is_imported_is_declared(project, folder, hosts_own):
    """The library imports `hosts_own` only in a program that has them."""
    declared = _declared(project / folder)
    with zipfile.ZipFile(wheel(project / folder)) as archive:
        trees = [ast.parse(archive.read(name)) for name in archive.namelist() if name.endswith(".py")]
    imported = {name.partition(".")[0] for tree in trees for name in _imports(tree)}
    ours = {"onetree", *(file.stem for file in ROOT.glob("*.py"))}
    owners = packages_distributions()
    assert {
        name
        for name in imported - sys.stdlib_module_names - ours - hosts_own
        if declared.isdisjoint(map(_normal, [name, *owners.get(name, ())]))
    } == set()


def test_the_oldest_environment_has_the_librarys_lower_bounds():
    # A package has a second, later pin if its oldest version does not run on a new Python.
    pins = dict(reversed(re.findall(r"^([\w-]+)==(\S+)", (FOLDER / "oldest.lock").read_text(), re.M)))
    project = tomllib.loads((ROOT / "library" / "pyproject.toml").read_text())["project"]
    for requirement in [*project["dependencies"], *project["optional-dependencies"]["tools"]]:
        name, bound = requirement.split(">=")
        assert pins[name] in (bound, f"{bound}.0", f"{bound}.0.0"), name


def _declared(folder):
    project = tomllib.loads((folder / "pyproject.toml").read_text())["project"]
    groups = [project["dependencies"], *project["optional-dependencies"].values()]
    return {_normal(re.match(r"[\w.-]+", each)[0]) for group in groups for each in group}


def _imports(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module


def _normal(distribution):
    return distribution.lower().replace("_", "-")
