"""Tells whether a command starts Python. `onetree run` becomes the command, so it cannot wait and see."""

import re
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path

_PYTHON = re.compile(
    r"(python|pypy|pythonw|py)[\d.]*t?|uvx?|pipx|pipenv|poetry|pdm|hatch|pixi|(micro)?mamba|conda"
)
"""Python itself, and the tools whose job is to start it."""
_WRAPPERS = frozenset({"env", "nice", "nohup", "setsid", "stdbuf", "time", "timeout", "sh", "bash", "zsh"})
"""These run a command that stands among their arguments."""


def starts_python(command: Sequence[str]) -> bool:
    if _name(command[0]) not in _WRAPPERS:
        return _is_python(command[0])
    return any(_is_python(word) for argument in command[1:] for word in _words(argument))


def _is_python(program: str) -> bool:
    if _PYTHON.fullmatch(_name(program)):
        return True
    path = Path(shutil.which(program) or program)
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            head = file.read(4096)
    except (OSError, ValueError):
        return False
    if head.startswith(b"MZ"):  # On Windows, a package's command is a small program in Python's `Scripts`.
        return path.parent.name.lower() == "scripts"
    # A package's command names Python in its first line. A shim or a start script does so further down.
    first = head.partition(b"\n")[0]
    if re.search(rb"sh\b", first):
        searched = head
    else:
        searched = first
    return first.startswith(b"#!") and bool(re.search(rb"python|pypy|pyenv|\buvx? ", searched))


def _name(program: str) -> str:
    return Path(program).name.lower().removesuffix(".exe")


def _words(argument: str) -> list[str]:
    try:
        return [argument, *shlex.split(argument)]
    except ValueError:
        return [argument]
