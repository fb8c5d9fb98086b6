"""How the five top-level files and the library belong together."""

import shutil
import sys

from onetree import default_rules
from onetree.agents import app_files
from tests.harness.processes import ROOT


def test_filtering_py_starts_out_as_the_librarys_defaults():
    assert list(app_files.rules()) == list(default_rules())


def test_editing_filtering_py_changes_the_demo_and_its_table(world):
    shutil.copytree(ROOT / "src", (clone := world.folder / "clone") / "src")
    for file in ROOT.glob("*.py"):
        shutil.copy(file, clone)
    rule = 'drop("my rule on cycles", name="execute_event_loop_cycle"),'
    rules = (clone / "filtering.py").read_text().replace("RULES = Rules(", f"RULES = Rules({rule}")
    (clone / "filtering.py").write_text(rules)

    path = f"{world.environment()['PYTHONPATH']}:{clone / 'src'}"
    done = world.execute(sys.executable, "-m", "onetree", "demo", PYTHONPATH=path, ONETREE_AGENT_URLS=None)
    assert "my rule on cycles" in done.stdout, done.stderr
    assert "─ [parent] chat" in done.stdout and "[parent] execute_event_loop_cycle" not in done.stdout


def test_python_parent_agent_py_runs_the_file_once(offline, tmp_path):
    (file := tmp_path / "parent_agent.py").write_text(
        f"print('ran')\n{(ROOT / 'parent_agent.py').read_text()}"
    )
    path = f"{offline.environment()['PYTHONPATH']}:{ROOT}"
    done = offline.execute(sys.executable, file, "What time is it?", PYTHONPATH=path)
    assert (done.returncode, done.stdout.splitlines().count("ran")) == (0, 1)


def test_serving_imports_no_agent_framework(world):
    done = world.python("import sys\nfrom onetree.agents.serving import Service\nprint(*sys.modules)")
    assert {"a2a", "strands", "langchain_core"}.intersection(done.stdout.split()) == {"a2a"}
