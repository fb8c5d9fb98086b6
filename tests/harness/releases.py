"""Earlier releases, taken from git's history."""

import io
import subprocess
import sys
import tarfile

from tests.harness.processes import ROOT, free_port
from tests.harness.programs import missing, program

LATEST = "931c4b2"
WITH_STORES = ("86ede96", LATEST)
"""The releases whose stores must open whole."""
CARD = "/.well-known/agent-card.json"


def unpacked(commit, folder):
    archive = subprocess.run([program("git"), "archive", commit], cwd=ROOT, capture_output=True)
    if archive.returncode:
        missing(f"The commit {commit}, which a shallow clone lacks,")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar:
        tar.extractall(folder, filter="data")
    return folder


def as_released(world, release):
    """The setting that makes a new Python import the release's own onetree."""
    return {"PYTHONPATH": f"{world.environment()['PYTHONPATH']}:{release / 'src'}"}


def start(world, *command, **env):
    port = free_port()
    return world.start(sys.executable, *command, "--port", port, port=port, **env)
