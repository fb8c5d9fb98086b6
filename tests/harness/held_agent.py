"""An agent without a model, for `onetree child THIS_FILE`. It counts a conversation's turns.

`hold` works until the task is canceled, `until PATH` until that file exists, and `ask` asks back.
"""

import asyncio
from pathlib import Path

from a2a.server.apps import A2AStarletteApplication
from a2a.types import AgentCapabilities, AgentCard, Part, TextPart
from a2a.utils import get_message_text
from starlette.applications import Starlette

from onetree.agents.serving import Service

NAME = "held-agent"
PORT = 9098


async def work(job):
    order, _, path = get_message_text(job.message).partition(" ")
    turn = (await job.conversation.load()).get("turn", 0) + 1
    job.answer.text(f"turn {turn}")
    if order == "hold":
        await asyncio.Event().wait()
    while order == "until" and not await asyncio.to_thread(Path(path).exists):
        await asyncio.sleep(0.02)
    await job.conversation.save({"turn": turn})
    return [Part(TextPart(text="What next?"))] if order == "ask" else None


def create_app(address):
    card = AgentCard(
        name=NAME,
        description="Works for as long as it is told.",
        url=address.url(NAME),
        version="1",
        capabilities=AgentCapabilities(streaming=True),
        default_input_modes=["text/plain"],
        default_output_modes=["text/plain"],
        skills=[],
    )
    service = Service(card, work, address)
    app = Starlette(lifespan=service.lifespan)
    app.mount("/", service.guard(A2AStarletteApplication(service.card, service.handler).build()))
    return app
