"""Finds the five top-level files: beside `src` in a clone, inside the package in a wheel."""

import runpy
import sys
from pathlib import Path
from typing import Any

from onetree.python_files import run_file
from onetree.tracing.rules import Rules

_PACKAGE = Path(__file__).parents[1]
FOLDER = _PACKAGE / "_app" if (_PACKAGE / "_app").is_dir() else _PACKAGE.parents[1]


def load(file: str | Path) -> dict[str, Any]:
    """Run one of the five by name, or any file by its path, and return its globals.

    It can import the files beside it, and the five as well.
    """
    sys.path.insert(0, str(FOLDER))
    return run_file(file if isinstance(file, Path) else FOLDER / f"{file}.py")


def rules() -> Rules:
    """The rules in `filtering.py`."""
    return Rules(*runpy.run_path(str(FOLDER / "filtering.py"))["RULES"])
