"""Finds the five top-level files. Copies in the current folder come before the shipped ones."""

import logging
import runpy
import sys
from functools import cache
from pathlib import Path
from typing import Any

from onetree.python_files import run_file
from onetree.tracing.policy.rules import Rules, rules_in

log = logging.getLogger(__name__)

_AGENTS = ("parent_agent", "child_agent_strands", "child_agent_langchain")
_SHARED = {"telemetry": b"def setup_telemetry", "filtering": b"RULES"}
"""The files that the agents import, and what each must define."""
NAMES = (*_AGENTS, *_SHARED)

_PACKAGE = Path(__file__).parents[1]
SHIPPED = _PACKAGE / "_app" if (_PACKAGE / "_app").is_dir() else _PACKAGE.parents[1]
"""They are inside the package in a wheel, and beside `src` in a clone."""


def path_of(name: str) -> Path:
    """Where one of the five is."""
    own = Path(f"{name}.py").absolute()
    if own.is_file() and _folder_has_copies():
        return own
    return SHIPPED / own.name


def _folder_has_copies() -> bool:
    """Many projects have a telemetry.py or a filtering.py that has nothing to do with these agents."""
    if any(Path(f"{name}.py").is_file() for name in _AGENTS):
        return True
    for name, defined in _SHARED.items():
        file = Path(f"{name}.py")
        source = file.read_bytes() if file.is_file() else b""
        if b"onetree" in source and defined in source:
            return True
    return False


def load(file: str | Path) -> dict[str, Any]:
    """Run one of the five by name, or any file by its path, and return its globals.

    It can import the files beside it, and the five as well.
    """
    _make_importable()
    if isinstance(file, Path):
        return run_file(file)
    return runpy.run_path(str(path_of(file)))


def rules() -> Rules:
    """The rules in `filtering.py`."""
    return rules_in(load("filtering"))


@cache
def _make_importable() -> None:
    """Put the five on the path, and say which of them are the user's own."""
    sys.path.insert(0, str(SHIPPED))
    own = [path.name for path in map(path_of, NAMES) if not path.parent.samefile(SHIPPED)]
    if own:
        log.info("Using your own %s, from %s.", ", ".join(own), Path.cwd())
        sys.path.insert(0, str(Path.cwd()))
