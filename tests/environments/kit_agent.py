"""The agent that the A2A 1.0 compatibility kit expects, on onetree's serving: `onetree child THIS_FILE`.

The kit says what it wants by the start of each `messageId`. docs/a2a.md tells how to run it.
"""

import asyncio
import base64

from a2a.server.apps import A2AStarletteApplication
from a2a.types import (
    AgentCapabilities,
    AgentCard,
    AgentSkill,
    DataPart,
    FilePart,
    FileWithBytes,
    FileWithUri,
    Part,
    TextPart,
)
from starlette.applications import Starlette

from onetree.agents.serving import Service

NAME = "kit-agent"
PORT = 9099

_ABOUT = {"name": "output.txt", "mime_type": "text/plain"}
_FILE = FilePart(file=FileWithBytes(bytes=base64.b64encode(b"tck").decode(), **_ABOUT))
ANSWERS = {
    "tck-artifact-text": TextPart(text="Generated text content"),
    "tck-artifact-file-url": FilePart(file=FileWithUri(uri="http://127.0.0.1/output.txt", **_ABOUT)),
    "tck-artifact-file": _FILE,
    "tck-stream-artifact-file": _FILE,
    "tck-artifact-data": DataPart(data={"key": "value", "count": 42}),
}


async def work(job):
    wanted = job.message.message_id
    if wanted.startswith("tck-input-required"):
        return [Part(TextPart(text="What next?"))]
    if wanted.startswith("test-resubscribe-message-id"):
        await asyncio.sleep(4)
    answers = (part for start, part in ANSWERS.items() if wanted.startswith(start))
    job.answer.parts([Part(next(answers, TextPart(text="Hello")))])
    return None


def create_app(address):
    card = AgentCard(
        name=NAME,
        description="Follows the script of the compatibility kit.",
        url=address.url(NAME),
        version="1",
        capabilities=AgentCapabilities(streaming=True),
        default_input_modes=["text/plain"],
        default_output_modes=["text/plain"],
        skills=[AgentSkill(id="script", name="Script", description="Does as it is told.", tags=["test"])],
    )
    service = Service(card, work, address)
    app = Starlette(lifespan=service.lifespan)
    app.mount("/", service.guard(A2AStarletteApplication(service.card, service.handler).build()))
    return app
