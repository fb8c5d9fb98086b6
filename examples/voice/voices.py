"""What turns a sentence into WAV: VOICEVOX if VOICEVOX_URL is set, and otherwise the embedded engines."""

import os
from typing import NamedTuple, Protocol

import httpx
from opentelemetry.instrumentation.utils import suppress_instrumentation

from onetree.errors import Problem, UsageProblem
from onetree.urls import http_url, is_loopback, origin

MAX_AT_ONCE = 4
ZUNDAMON = "3"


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
    if url := settings.get("VOICEVOX_URL"):
        return Voicevox(url, settings.get("VOICEVOX_SPEAKER", ZUNDAMON))
    # onnxruntime reads this variable when it is imported.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        from embedded_voice import EmbeddedVoice
    except ModuleNotFoundError as missing:
        raise UsageProblem(
            f"There is no voice: {missing.name} is not installed. Run `make run-voice`, or set VOICEVOX_URL."
        ) from missing
    return EmbeddedVoice()


class Voicevox:
    at_once = MAX_AT_ONCE

    def __init__(self, url: str, speaker: str) -> None:
        try:
            self._url = http_url(url)
        except ValueError as error:
            raise UsageProblem(f"VOICEVOX_URL is not valid: {error}.") from None
        self._speaker, self._proxied = speaker, not is_loopback(origin(self._url)[1])
        self._http = httpx.AsyncClient(base_url=self._url, timeout=60, trust_env=self._proxied)
        self.credit = f"VOICEVOX:{'ずんだもん' if speaker == ZUNDAMON else self._character()}"

    async def synthesise(self, sentence: str) -> Audio:
        query = await self._post("/audio_query", text=sentence)
        wav = await self._post("/synthesis", query)
        if wav[8:12] != b"WAVE":
            raise Problem(f"{self._url} sent no WAV audio. Check VOICEVOX_URL.")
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
                response = httpx.get(f"{self._url}/speakers", trust_env=self._proxied).raise_for_status()
            names = {str(style["id"]): each["name"] for each in response.json() for style in each["styles"]}
        except (httpx.HTTPError, ValueError, LookupError, TypeError) as error:
            raise self._unreachable(error) from error
        if self._speaker not in names:
            raise UsageProblem(f"VOICEVOX_SPEAKER is not one of the style ids at {self._url}/speakers.")
        return str(names[self._speaker])

    def _unreachable(self, error: Exception) -> Problem:
        return Problem(
            f"No answer from VOICEVOX at {self._url} ({type(error).__name__}). "
            "Start it, or check VOICEVOX_URL."
        )
