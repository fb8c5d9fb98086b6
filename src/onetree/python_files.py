"""Runs a user's Python file, to get at what it defines."""

import runpy
import sys
from pathlib import Path
from typing import Any


def run_file(path: Path) -> dict[str, Any]:
    """The file's globals. As under `python FILE`, it can import the files beside it."""
    program = sys.modules["__main__"]
    if Path(getattr(program, "__file__", None) or "").resolve() == path.resolve():
        return dict(vars(program))  # It is the running program, which must not run a second time.
    sys.path.insert(0, str(path.absolute().parent))
    return runpy.run_path(str(path.absolute()))
