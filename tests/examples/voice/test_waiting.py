"""What the voice example's agents say when the model or VOICEVOX hangs, throttles or stops short."""

import pytest

from tests.harness.client import Caller, message
from tests.harness.processes import World, free_port, http
from tests.harness.voice import Parrot, Voicevox, serve

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def voice(tmp_path_factory):
    with (
        Voicevox() as voicevox,
        Parrot() as parrot,
        World(tmp_path_factory.mktemp("waiting"), **parrot.env, VOICEVOX_URL=voicevox.url) as world,
    ):
        agent = serve(world, "speech_agent", ONETREE_MODEL_TIMEOUT=4, VOICEVOX_TIMEOUT=2)
        urls = f"http://127.0.0.1:{free_port()},{agent.url}"
        world.page = serve(world, "page_server", ONETREE_AGENT_URLS=urls, ONETREE_AGENT_TIMEOUT=1).ready()
        world.speech, world.voicevox = Caller(agent.ready().url), voicevox
        world.speech.send("The first call is slower.")
        yield world


def failure(task):
    assert task["status"]["state"] == "failed"
    return task["status"]["message"]["parts"][0]["text"]


def test_a_model_that_hangs_is_given_up_on(voice):
    reason = failure(voice.speech.send("pause_forever"))
    assert "sent nothing for 4 s" in reason and "ONETREE_MODEL_TIMEOUT" in reason


def test_the_cut_end_of_a_filtered_summary_is_not_spoken(voice):
    assert "content filter" in failure(voice.speech.send("A whole one. This is censored in the"))
    assert not voice.voicevox.asked("censored")


def test_voicevox_that_hangs_is_named_and_not_asked_again_in_that_task(voice):
    reason = failure(voice.speech.send("Stuck hold_forever here. " * 9))
    assert "is running, but gave no answer within 2 s. Restart it, or raise VOICEVOX_TIMEOUT" in reason
    assert len(voice.voicevox.asked("Stuck")) == 4
    assert voice.speech.send("The next task asks again.")["status"]["state"] == "completed"


@pytest.mark.parametrize(
    ("agent", "status", "remedy"),
    [("comment", 502, "`make run-voice` starts it again"), ("speech", 504, "raise ONETREE_AGENT_TIMEOUT")],
)
def test_an_agent_that_is_down_is_told_from_one_that_hangs(voice, agent, status, remedy):
    call = {"jsonrpc": "2.0", "id": 1, "method": "message/send", "params": message("pause_forever")}
    reply = http.post(f"{voice.page.url}/agents/{agent}", json=call)
    assert reply.status_code == status and remedy in reply.json()["error"]
