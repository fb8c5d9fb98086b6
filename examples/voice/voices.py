"""What turns a sentence into WAV: VOICEVOX if VOICEVOX_URL is set, and otherwise the embedded engines."""

import asyncio
import io
import math
import os
import wave
from contextlib import suppress
from typing import NamedTuple, Protocol

import httpx
from opentelemetry.instrumentation.utils import suppress_instrumentation

from onetree.errors import Problem, UsageProblem
from onetree.urls import http_url, is_loopback, origin

MAX_AT_ONCE = 4
ZUNDAMON = "3"
VOICEVOX_SECONDS = "30"


class VoiceHangs(Problem):
    """The voice took a sentence and gave nothing back, so the next would only wait as long."""


class Audio(NamedTuple):
    wav: bytes
    credit: str
    """To be shown wherever the audio is played."""


class Voice(Protocol):
    at_once: int
    credit: str

    async def synthesise(self, sentence: str) -> Audio: ...


def load_voice() -> Voice:
    settings = {name.upper(): value.strip() for name, value in os.environ.items() if value.strip()}
    url = settings.get("VOICEVOX_URL")
    if url:
        seconds = _seconds(settings.get("VOICEVOX_TIMEOUT", VOICEVOX_SECONDS))
        return Voicevox(url, settings.get("VOICEVOX_SPEAKER", ZUNDAMON), seconds)
    # onnxruntime reads this variable when it is imported.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        from embedded_voice import EmbeddedVoice
    except ModuleNotFoundError as missing:
        raise UsageProblem(
            f"There is no voice: {missing.name} is not installed. Run `make run-voice`, or set VOICEVOX_URL."
        ) from missing
    return EmbeddedVoice()


def _seconds(setting: str) -> float:
    with suppress(ValueError):
        seconds = float(setting)
        if 0 < seconds < math.inf:
            return seconds
    raise UsageProblem("VOICEVOX_TIMEOUT is not valid. Set it to a number of seconds above 0.")


class Voicevox:
    at_once = MAX_AT_ONCE

    def __init__(self, url: str, speaker: str, seconds: float = float(VOICEVOX_SECONDS)) -> None:
        try:
            self._url = http_url(url)
        except ValueError as error:
            raise UsageProblem(f"VOICEVOX_URL is not valid: {error}.") from None
        self._speaker = speaker
        self._proxied = not is_loopback(origin(self._url)[1])
        # Each sentence has one deadline for both of its calls, so only connecting needs a limit here.
        self._seconds = seconds
        timeout = httpx.Timeout(None, connect=5)
        self._http = httpx.AsyncClient(base_url=self._url, timeout=timeout, trust_env=self._proxied)
        self.credit = f"VOICEVOX:{'ずんだもん' if speaker == ZUNDAMON else self._character()}"

    async def synthesise(self, sentence: str) -> Audio:
        try:
            async with asyncio.timeout(self._seconds):
                query = await self._post("/audio_query", text=sentence)
                wav = await self._post("/synthesis", query)
        except TimeoutError:
            raise self._hangs() from None
        try:
            with wave.open(io.BytesIO(wav)) as sound:
                samples = sound.readframes(sound.getnframes())
        except (wave.Error, EOFError):
            raise Problem(f"{self._url} sent no WAV audio. Check VOICEVOX_URL.") from None
        if not any(samples):
            raise Problem("VOICEVOX sent audio with no sound in it.")
        return Audio(wav, self.credit)

    async def _post(self, path: str, body: bytes = b"", **query: str) -> bytes:
        try:
            # The sentence has a span of its own, so the HTTP call needs none.
            with suppress_instrumentation():
                response = await self._http.post(
                    path,
                    params={**query, "speaker": self._speaker},
                    content=body,
                    headers={"content-type": "application/json"},
                )
        except httpx.HTTPError as error:
            raise self._unreachable(error) from error
        if not response.is_success:
            raise Problem(f"VOICEVOX answered {path} with HTTP {response.status_code}.")
        return response.content

    def _character(self) -> str:
        """Each character's terms demand a credit by name."""
        try:
            with suppress_instrumentation():
                response = httpx.get(f"{self._url}/speakers", timeout=self._seconds, trust_env=self._proxied)
            speakers = response.raise_for_status().json()
            names = {str(style["id"]): each["name"] for each in speakers for style in each["styles"]}
        except httpx.ReadTimeout:
            raise self._hangs() from None
        except (httpx.HTTPError, ValueError, LookupError, TypeError) as error:
            raise self._unreachable(error) from error
        if self._speaker not in names:
            raise UsageProblem(f"VOICEVOX_SPEAKER is not one of the style ids at {self._url}/speakers.")
        return str(names[self._speaker])

    def _hangs(self) -> VoiceHangs:
        return VoiceHangs(
            f"VOICEVOX at {self._url} is running, but gave no answer within {self._seconds:g} s. "
            "Restart it, or raise VOICEVOX_TIMEOUT if it is only slow."
        )

    def _unreachable(self, error: Exception) -> Problem:
        return Problem(
            f"No answer from VOICEVOX at {self._url} ({type(error).__name__}). "
            "Start it, or check VOICEVOX_URL."
        )
