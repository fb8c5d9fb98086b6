"""How the five top-level files and the library belong together."""

import runpy
import sys
from pathlib import Path

import pytest

from onetree import default_rules
from tests.harness.processes import ROOT


def test_filtering_py_starts_out_as_the_librarys_defaults():
    assert list(runpy.run_path(str(ROOT / "filtering.py"))["RULES"]) == list(default_rules())


@pytest.mark.slow
def test_the_demo_runs_the_users_own_files_and_says_so(world):
    edits = {
        "filtering.py": ("RULES = Rules(", 'RULES = Rules(drop("my rule", name="execute_event_loop_cycle"),'),
        "child_agent_strands.py": ('NAME = "strands-expert"', 'NAME = "my-expert"'),
    }
    for name, (old, new) in edits.items():
        (world.folder / name).write_text((ROOT / name).read_text().replace(old, new))

    done = world.execute(Path(sys.executable).with_name("onetree"), "demo", ONETREE_AGENT_URLS=None)
    assert done.stderr == f"Using your own child_agent_strands.py, filtering.py, from {world.folder}.\n"
    assert "my rule" in done.stdout
    assert "─ [my-expert] chat" in done.stdout
    assert "] execute_event_loop_cycle" not in done.stdout


@pytest.mark.parametrize(
    "command", [("parent", "--each", "-", "--json"), ("compare",), ("parent", "--serve", "--port", 0)]
)
@pytest.mark.parametrize("name", ["parent_agent.py", "telemetry.py"])
def test_a_broken_file_of_the_users_fails_the_command(world, command, name):
    (world.folder / name).write_text(f"raise RuntimeError('Mine is broken')\n{(ROOT / name).read_text()}")
    done = world.run(*command, stdin="What time is it?\n")
    assert (done.returncode, done.stdout) == (1, "")
    assert f"Using your own {name}" in done.stderr
    assert "Mine is broken" in done.stderr


def test_another_projects_telemetry_py_is_not_run(world):
    (world.folder / "telemetry.py").write_text("raise RuntimeError('Not for you')")
    done = world.run("parent", "What time is it?")
    assert (done.returncode, "Not for you" in done.stderr) == (0, False)
