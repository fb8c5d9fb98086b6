"""Speech without a server: Open JTalk for Japanese and Piper for English. It needs the `speech` extra."""

import asyncio
import io
import logging
import os
import re
import wave
from concurrent.futures import ThreadPoolExecutor

import pyopenjtalk
from piper import PiperVoice
from pyopenjtalk.htsengine import HTSEngine

from fetch_voice import english_model
from onetree.errors import Problem
from sentences import JAPANESE
from voices import MAX_AT_ONCE, Audio

log = logging.getLogger("onetree.voice")

_MEI = "HTS Voice “Mei” © Nagoya Institute of Technology, CC BY 3.0"
_LJ_SPEECH = "Piper, with the LJ Speech voice"
_NO_ENGLISH = "The English voice is not downloaded. Run `python examples/voice/fetch_voice.py`, and restart."


class EmbeddedVoice:
    # More sentences at once than there are cores would only make the first one late.
    at_once = min(MAX_AT_ONCE, os.cpu_count() or 1)
    credit = f"{_MEI}; {_LJ_SPEECH}"

    def __init__(self) -> None:
        # Threads are enough, because both engines release the GIL.
        self._threads = ThreadPoolExecutor(MAX_AT_ONCE)
        model = english_model()
        self._piper: PiperVoice | None = None
        if model:
            self._piper = PiperVoice.load(model)
        else:
            log.warning(_NO_ENGLISH)

    async def synthesise(self, sentence: str) -> Audio:
        if re.search(JAPANESE, sentence):
            engine = self._japanese
        else:
            engine = self._english
        return await asyncio.get_running_loop().run_in_executor(self._threads, engine, sentence)

    def _japanese(self, sentence: str) -> Audio:
        # `pyopenjtalk.tts` shares one engine behind a lock, which sentences would get in any order.
        engine = HTSEngine(pyopenjtalk.DEFAULT_HTS_VOICE)
        samples = engine.synthesize(pyopenjtalk.extract_fullcontext(sentence))
        frames = samples.clip(-32768, 32767).astype("int16").tobytes()
        return Audio(_wav(frames, engine.get_sampling_frequency()), _MEI)

    def _english(self, sentence: str) -> Audio:
        if not self._piper:
            raise Problem(_NO_ENGLISH)
        frames = b"".join(chunk.audio_int16_bytes for chunk in self._piper.synthesize(sentence))
        return Audio(_wav(frames, self._piper.config.sample_rate), _LJ_SPEECH)


def _wav(frames: bytes, rate: int) -> bytes:
    if not frames:
        raise Problem("The voice found nothing to pronounce.")
    with wave.open(file := io.BytesIO(), "wb") as wav:
        wav.setparams((1, 2, rate, 0, "NONE", ""))
        wav.writeframes(frames)
    return file.getvalue()
