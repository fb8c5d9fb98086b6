"""Builds and installs a copy of the project, outside the checkout. uv takes the packages from its cache."""

import shutil
import subprocess
import sys

from tests.harness.processes import ROOT
from tests.harness.programs import program

_FILES = ("pyproject.toml", "README.md", "LICENSE", ".gitignore", *(file.name for file in ROOT.glob("*.py")))


def uv(*arguments, cwd=None):
    return _run(sys.executable, "-m", "uv", "--offline", *arguments, cwd=cwd)


def copy_of_project(folder):
    """A git repository in `folder` with what the two distributions are built from."""
    for name in ("src", "library"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__", "dist"))
    for name in _FILES:
        shutil.copy(ROOT / name, folder)
    for command in ("init", "add --all", "-c user.name=test -c user.email= commit -m test"):
        _run(program("git"), *command.split(), cwd=folder)
    return folder


def new_environment(folder):
    uv("venv", "--python", sys.executable, folder)
    return folder / "bin" / "python"


def install(python, *requirements):
    uv("pip", "install", "--python", python, *requirements)


def installed(python):
    return set(uv("pip", "freeze", "--python", python).splitlines())


def wheel(project):
    uv("build", "--wheel", cwd=project)
    return next((project / "dist").glob("*.whl"))


def _run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout
