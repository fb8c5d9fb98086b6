"""The other environments, each made by `make test-peers` from a lock file in `tests/environments`."""

from tests.harness.processes import ROOT
from tests.harness.programs import missing, program

FOLDER = ROOT / "tests" / "environments"
NODE_MODULES = FOLDER / "js" / "node_modules"


def python_of(name):
    """The environment's Python, which has the light install with `tools`, and nothing of the application."""
    python = ROOT / f".venv-{name}" / "bin" / "python"
    if not python.exists():
        missing(f"The environment .venv-{name}, which `make test-peers` creates,")
    return python


def node():
    """Node.js, once `NODE_MODULES` has @a2a-js/sdk and OpenTelemetry."""
    if not (NODE_MODULES / ".ready").exists():
        missing("The JavaScript environment, which `make test-peers` creates,")
    return program("node")
