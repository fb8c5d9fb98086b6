"""The voice example with its real speech engines."""

import base64
import io
import runpy
import sys
import wave
from array import array
from pathlib import Path

import psutil
import pytest

from tests.harness.client import message
from tests.harness.processes import free_port, http
from tests.harness.programs import missing
from tests.harness.voice import EXAMPLE, Voicevox
from tests.harness.waiting import eventually

pytestmark = pytest.mark.peer

PROGRAMS = Path(__file__).with_name("programs")

PHONEMES = PROGRAMS / "phonemes.py"


def speak(page, text):
    call = {"jsonrpc": "2.0", "id": 1, "method": "message/send", "params": message(text)}
    return http.post(f"{page.url}/agents/speech", json=call).json()


def run_voice(world, **env):
    port = free_port()
    return world.start(sys.executable, EXAMPLE / "run_voice.py", "--port", port, port=port, **env).ready()


def test_run_voice_speaks_both_languages_with_the_embedded_engines_and_stops_cleanly(world):
    if not runpy.run_path(str(EXAMPLE / "fetch_voice.py"))["english_model"]():
        missing("The English voice")
    page = run_voice(world)
    servers = psutil.Process(page.pid).children()
    task = speak(page, "この関数は何も返しません。This function returns nothing.")["result"]
    parts = [part for artifact in task["artifacts"] for part in artifact["parts"]]
    wavs = [base64.b64decode(part["file"]["bytes"]) for part in parts if "file" in part]

    assert len(wavs) == 2, task
    for data in wavs:
        with wave.open(io.BytesIO(data)) as wav:
            samples, rate = array("h", wav.readframes(wav.getnframes())), wav.getframerate()
        assert 1 < len(samples) / rate < 5
        # Speech has loud stretches and near-silent ones, which neither noise nor a tone has.
        peaks = [max(map(abs, samples[at : at + rate // 50])) for at in range(0, len(samples), rate // 50)]
        assert sum(peak > 2000 for peak in peaks) > len(peaks) / 4 and min(peaks) < max(peaks) / 20

    page.terminate()
    assert (page.wait(30), len(servers)) == (0, 3) and not any(each.is_running() for each in servers)


def test_run_voice_starts_a_killed_agent_again_and_stops_if_it_cannot(world):
    def kill_speech_agent():
        servers = psutil.Process(page.pid).children()
        next(each for each in servers if each.cmdline()[1].endswith("speech_agent.py")).kill()
        return servers

    with Voicevox() as voicevox:
        page = run_voice(world, VOICEVOX_URL=voicevox.url, VOICEVOX_SPEAKER=2)
        kill_speech_agent()
        assert "`make run-voice` starts it again" in speak(page, "Too soon.")["error"]
        task = eventually(lambda: speak(page, "Back again.").get("result"), "the new agent", 90)
        assert task["status"]["state"] == "completed"
        assert "speech_agent.py stopped (exit code -9), and is being started again." in page.log

    servers = kill_speech_agent()  # This speaker's name must be looked up at the start, and VOICEVOX is gone.
    assert page.wait(90) == 1 and "Start it, or check VOICEVOX_URL." in page.log
    assert not any(each.is_running() for each in servers)


@pytest.mark.parametrize("language", ["en", "ja"])
def test_different_signs_give_different_sounds(world, language):
    if not runpy.run_path(str(EXAMPLE / "fetch_voice.py"))["english_model"]():
        missing("The English voice")
    texts = ["x == y", "x != y", "x < y", "x > y", "x - y", "x y", "2**3", "2*3", "23", "-1", "- 5", "1", "5"]
    done = world.python(
        PHONEMES,
        stdin="\n".join([language, *texts]),
        PYTHONPATH=f"{world.environment()['PYTHONPATH']}:{EXAMPLE}",
        ORT_DISABLE_TELEMETRY=1,
    )
    assert len(set(done.stdout.splitlines()[-len(texts) :])) == len(texts), done.stdout + done.stderr
