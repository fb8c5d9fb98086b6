"""Models that are silent or throttled until the timeout, under each runtime."""

import pytest

from tests.harness.client import words
from tests.harness.model_trial import RUNTIMES, trials

pytestmark = pytest.mark.slow


@pytest.fixture(params=RUNTIMES)
def trial(request, models, monkeypatch, tmp_path):
    with trials(models, monkeypatch, tmp_path) as start:
        yield start(request.param)


@pytest.mark.parametrize(
    ("api", "question"), [("openai", "delay=9"), ("anthropic", "pause=9"), ("bedrock", "pause=9")]
)
def test_a_silent_model_is_reported_with_a_remedy(trial, api, question):
    said = trial.use(api, ONETREE_MODEL_TIMEOUT=0.5).ask(question)
    assert "sent nothing for 0.5 s. Check that its server is well, or raise ONETREE_MODEL_TIMEOUT" in said
    assert trial.notes[-1].startswith("waiting for the model (")


def test_the_timeout_is_for_silence_and_not_for_the_whole_answer(trial):
    assert trial.use("openai", ONETREE_MODEL_TIMEOUT=2).ask("words=24 pause=0.1") == words(24).strip()


def test_a_model_that_stays_throttled_is_given_up(trial):
    assert "is throttled or overloaded" in trial.use("anthropic", ONETREE_MODEL_TIMEOUT=2).ask("busy=999")
