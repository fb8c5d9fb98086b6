"""The voice example with its real speech engines."""

import base64
import io
import runpy
import sys
import wave
from array import array

import psutil

from tests.harness.client import message
from tests.harness.processes import free_port, http
from tests.harness.programs import missing
from tests.harness.voice import EXAMPLE


def test_run_voice_speaks_both_languages_with_the_embedded_engines_and_stops_cleanly(world):
    if not runpy.run_path(str(EXAMPLE / "fetch_voice.py"))["english_model"]():
        missing("The English voice")
    port = free_port()
    page = world.start(sys.executable, EXAMPLE / "run_voice.py", "--port", port, port=port).ready()
    agents = psutil.Process(page.pid).children()
    text = "この関数は何も返しません。This function returns nothing."
    call = {"jsonrpc": "2.0", "id": 1, "method": "message/send", "params": message(text)}
    task = http.post(f"{page.url}/agents/speech", json=call).json()["result"]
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
    assert (page.wait(30), len(agents)) == (0, 2) and not any(agent.is_running() for agent in agents)
