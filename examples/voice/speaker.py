"""Speaks a text while it arrives: several sentences are synthesised at once, and sent in order."""

import asyncio
import base64
import re

from a2a.types import FilePart, FileWithBytes, Part, TextPart
from opentelemetry import context, trace

from onetree.agents.models import explain
from onetree.agents.serving.answer import Answer
from onetree.agents.turn import Progress
from onetree.errors import Problem
from onetree.tracing import content, keys
from pronunciation import pronounced
from sentences import JAPANESE, Splitter
from voices import Audio, Voice, VoiceHangs, Voicevox

MAX_SPOKEN = 600
"""Characters. The sentence that would pass this, and all after it, are left out, and a note says so."""

_NOTE_SECONDS = 5
_tracer = trace.get_tracer("onetree.voice")


class Speaker:
    """One task's speech. Cancelling `tasks` stops the synthesis."""

    def __init__(self, voice: Voice, answer: Answer, agent: str, tasks: asyncio.TaskGroup) -> None:
        self._voice = voice
        self._answer = answer
        self._agent = agent
        self._tasks = tasks
        self._splitter = Splitter()
        self._slots = asyncio.Semaphore(voice.at_once)
        self._sentences: list[asyncio.Task[Audio | str]] = []
        self._length = 0
        self._previous = ""
        self._first_left_out = ""
        self._hang: VoiceHangs | None = None
        # Without this, each sentence would hang under the model call that made it.
        self._parent = context.get_current()

    @property
    def is_full(self) -> bool:
        return bool(self._first_left_out)

    def text(self, chunk: str) -> None:
        self._start(self._splitter.feed(chunk))

    async def finish(self) -> None:
        """Wait for the last sentence. It is a failure only if none was spoken."""
        self._start(self._splitter.close())
        results = [await sentence for sentence in self._sentences]
        if not any(isinstance(result, Audio) for result in results):
            raise Problem(f"Nothing was spoken. {results[0] if results else 'The text has no words.'}")
        if self.is_full:
            note = (
                f"Speech stops at {MAX_SPOKEN} characters, "
                f"so everything from “{self._first_left_out}” on was left out."
            )
            self._answer.parts([Part(TextPart(text=note, metadata={"left_out": True}))])

    def _start(self, sentences: list[str]) -> None:
        for sentence in sentences:
            self._length += len(sentence)
            if self._length > MAX_SPOKEN:
                self._first_left_out = self._first_left_out or sentence
                return
            number = len(self._sentences) + 1
            in_japanese = isinstance(self._voice, Voicevox) or re.search(JAPANESE, sentence)
            words = pronounced(sentence, "ja" if in_japanese else "en", self._previous)
            synthesis = self._tasks.create_task(self._synthesise(number, words))
            self._sentences.append(self._tasks.create_task(self._send(number, sentence, synthesis)))
            self._previous = sentence

    async def _send(self, number: int, sentence: str, synthesis: asyncio.Task[Audio | str]) -> Audio | str:
        if number > 1:
            await self._sentences[number - 2]
        waited = 0
        while not (await asyncio.wait([synthesis], timeout=_NOTE_SECONDS))[0]:
            waited += _NOTE_SECONDS
            self._answer.progress(Progress(self._agent, "working", f"waiting for the voice ({waited} s)"))
        result = synthesis.result()
        text = TextPart(text=sentence, metadata={"sentence": number})
        if isinstance(result, Audio):
            wav = base64.b64encode(result.wav).decode()
            file = FileWithBytes(bytes=wav, mime_type="audio/wav", name=f"sentence-{number}.wav")
            self._answer.parts([Part(text), Part(FilePart(file=file, metadata={"credit": result.credit}))])
        else:
            text.metadata = {"sentence": number, "error": result}
            self._answer.parts([Part(text)])
            self._answer.progress(Progress(self._agent, "working", f"Sentence {number} failed. {result}"))
        return result

    async def _synthesise(self, number: int, words: str) -> Audio | str:
        """The audio, or why there is none."""
        if not any(character.isalnum() for character in words):
            return "It has nothing that a voice can say."
        async with self._slots:
            if self._hang:
                return explain(self._hang)
            return await self._ask_voice(number, words)

    async def _ask_voice(self, number: int, words: str) -> Audio | str:
        attributes: dict[str, str | int] = {keys.INPUT: words, "onetree.sentence": number}
        with _tracer.start_as_current_span("synthesise", self._parent, attributes=attributes) as span:
            try:
                audio = await self._voice.synthesise(words)
            except asyncio.CancelledError:
                span.set_attribute(keys.CANCELLED, True)
                raise
            except Exception as error:
                if isinstance(error, VoiceHangs):
                    self._hang = error
                span.set_attribute(keys.ERROR_TYPE, type(error).__name__)
                reason = explain(error)
                span.set_status(trace.StatusCode.ERROR, reason)
                return reason
            span.set_attribute(keys.OUTPUT, content.media_note("audio/wav", len(audio.wav)))
            return audio
