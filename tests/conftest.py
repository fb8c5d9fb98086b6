import os
import runpy
import signal
from pathlib import Path

import pytest
from hypothesis import settings

from onetree.tracing.guard import RAISE_FAULTS
from tests.harness.environment import forget_settings
from tests.harness.langfuse import Langfuse
from tests.harness.models import Models
from tests.harness.processes import World

# No test reaches beyond loopback.
_GUARD = Path(__file__).parent / "harness" / "loopback"
runpy.run_path(str(_GUARD / "sitecustomize.py"))
forget_settings()
os.environ.update({"PYTHONPATH": str(_GUARD), "COLUMNS": "120", RAISE_FAULTS: "1"})

# A script's background job ignores Ctrl-C, and the processes under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def indexes(tmp_path_factory):
    return tmp_path_factory.mktemp("indexes")


@pytest.fixture
def world(tmp_path, indexes):
    """Nothing runs yet, and nothing is exported."""
    with World(tmp_path, indexes) as world:
        yield world


@pytest.fixture
def langfuse():
    with Langfuse() as langfuse:
        yield langfuse


@pytest.fixture(scope="session")
def models():
    with Models() as models:
        yield models


@pytest.fixture(scope="session")
def offline(tmp_path_factory, indexes):
    """Both children on the offline model, exporting to `offline.langfuse`. Shared: do not stop or change them."""
    yield from _running(tmp_path_factory, indexes)


@pytest.fixture(scope="session")
def llm(tmp_path_factory, indexes, models):
    """Like `offline`, on the scripted model, with webhooks to loopback allowed and a quicker export."""
    yield from _running(
        tmp_path_factory,
        indexes,
        **models.env(),
        ONETREE_WEBHOOK_HOSTS="127.0.0.1",
        ONETREE_EXPORT_INTERVAL=0.1,
    )


def _running(tmp_path_factory, indexes, **env):
    with (
        Langfuse() as langfuse,
        World(tmp_path_factory.mktemp("app"), indexes, **langfuse.env, **env) as world,
    ):
        world.langfuse = langfuse
        world.strands, world.langchain = world.children("strands", "langchain")
        yield world
