"""Sums a text up and speaks it. Each sentence is streamed as a WAV file as soon as it is ready."""

import asyncio
import sys

from a2a.types import AgentSkill
from a2a.utils import get_message_text
from starlette.applications import Starlette
from strands import Agent

from agent_app import agent_app
from onetree.agents.models import load_model
from onetree.agents.offline import OfflineModel
from onetree.agents.serving import Address
from onetree.agents.serving.executor import Job
from onetree.errors import Problem
from speaker import Speaker
from timeouts import shorten_default_timeouts
from voices import load_voice

NAME = "speech-agent"
PORT = 9012
MAX_TEXT = 100_000
SYSTEM_PROMPT = """Sum the user's text up in at most four short sentences, to be read aloud.
Keep its language. Start with what matters most. Use no Markdown, no lists and no code."""


def create_app(address: Address) -> Starlette:
    shorten_default_timeouts()
    model = load_model()
    voice = load_voice()

    async def sum_up(text: str, speaker: Speaker) -> None:
        # The offline model cannot sum up, so the leading sentences are spoken.
        if isinstance(model, OfflineModel):
            return speaker.text(text)
        agent = Agent(name=NAME, model=model, system_prompt=SYSTEM_PROMPT, callback_handler=None)
        async for event in agent.stream_async(text):
            speaker.text(event.get("data", ""))
            if speaker.is_full:
                agent.cancel()

    async def speak(job: Job) -> None:
        text = get_message_text(job.message).strip()
        if not 0 < len(text) <= MAX_TEXT:
            raise Problem(f"Send a text of 1 to {MAX_TEXT:,} characters.")
        try:
            async with asyncio.TaskGroup() as tasks:
                speaker = Speaker(voice, job.answer, NAME, tasks)
                await sum_up(text, speaker)
                await speaker.finish()
        except ExceptionGroup as group:
            raise group.exceptions[0] from None

    skill = AgentSkill(
        id="speak",
        name="Speak a summary",
        description=f"Sums a text up and speaks it, a sentence at a time. Voice: {voice.credit}",
        tags=["speech", "読み上げ"],
        examples=["The loop reads one item too many. Use range(len(items))."],
        input_modes=["text/plain"],
        output_modes=["text/plain", "audio/wav"],
    )
    return agent_app(NAME, skill, speak, address)


if __name__ == "__main__":
    from onetree.cli import main

    main(["child", __file__, *sys.argv[1:]])
