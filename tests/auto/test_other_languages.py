"""`onetree run` says so when a program is not Python, and runs it all the same."""

import sys

import pytest

from onetree.auto.commands import starts_python
from tests.harness.processes import ONETREE

pytestmark = pytest.mark.library

SCRIPTS = {
    "uvicorn": "#!/opt/agent/.venv/bin/python3\nimport uvicorn",
    "long-path": "#!/bin/sh\n'''exec' '/a b/bin/python' \"$0\" \"$@\"\n' '''",
    "start.sh": "#!/usr/bin/env bash\nexec uv run agent",
    "start-node.sh": "#!/bin/sh\nexec node agent.js",
    "npx": "#!/usr/bin/env node\n// This needs no python.",
    "node": "\x7fELF python",
}


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        *[(each, True) for each in ("python3.13t a.py", "/a/PYTHON.EXE", "uv run a.py", "uvicorn a:app")],
        *[(each, True) for each in ("long-path", "start.sh", "bash start.sh", "env A=1 uvicorn a:app")],
        *[(each, False) for each in ("node a.js --language python", "npx tsx a.ts", "start-node.sh")],
        *[(each, False) for each in ("timeout 5 node a.js", "sh -c 'unclosed", f"env {'a' * 5000}")],
    ],
    ids=lambda value: str(value)[:30],
)
def test_python_is_recognised_however_it_is_started(tmp_path, monkeypatch, command, expected):
    for name, text in SCRIPTS.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert starts_python(command.split()) == expected


def test_another_program_is_pointed_to_collect_and_keeps_its_output_and_exit_code(world):
    done = world.execute(*ONETREE, "run", "sh", "-c", "echo ran; exit 3")
    assert (done.returncode, done.stdout) == (3, "ran\n")
    assert "traces nothing" in done.stderr and "`onetree collect`" in done.stderr


def test_python_in_a_shell_command_is_traced_without_a_word(world):
    done = world.execute(*ONETREE, "run", "sh", "-c", f"cd . && '{sys.executable}' -c pass")
    assert (done.returncode, done.stderr) == (0, "")
