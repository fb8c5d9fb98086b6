"""The other Python environments, each made by `make test-peers` from a lock file in `tests/environments`."""

from tests.harness.processes import ROOT
from tests.harness.programs import missing

FOLDER = ROOT / "tests" / "environments"


def python_of(name):
    """The environment's Python, which has the light install with `tools`, and nothing of the application."""
    python = ROOT / f".venv-{name}" / "bin" / "python"
    if not python.exists():
        missing(f"The environment .venv-{name}, which `make test-peers` creates,")
    return python
