"""Looks at a screenshot with a vision model, and streams a comment on it."""

import base64
import re
import sys

from a2a.types import AgentSkill, FileWithBytes, Message
from a2a.utils import get_file_parts, get_message_text
from starlette.applications import Starlette
from strands import Agent
from strands.types.content import ContentBlock
from strands.types.media import ImageContent, ImageFormat

from agent_app import agent_app
from onetree.agents.models import load_model
from onetree.agents.offline import OfflineModel
from onetree.agents.serving import Address
from onetree.agents.serving.executor import Job
from onetree.errors import Problem
from timeouts import shorten_default_timeouts

NAME = "comment-agent"
PORT = 9011
MAX_IMAGE = 3_750_000
"""Bytes. That is 5 MB as base64, which every provider takes."""
SIGNATURES: dict[ImageFormat, bytes] = {
    "png": rb"\x89PNG\r\n",
    "jpeg": rb"\xff\xd8\xff",
    "gif": rb"GIF8[79]a",
    "webp": rb"(?s)RIFF....WEBP",
}
SYSTEM_PROMPT = """You are a pair programmer, looking at your partner's screen.
Say what you see that matters: a bug, an error message, a next step. Be brief, and use no Markdown.
If you cannot read something, say so. Answer in the language of the question."""
DEFAULT_QUESTION = "What do you notice on this screen?"


def create_app(address: Address) -> Starlette:
    shorten_default_timeouts()
    model = load_model()

    async def comment(job: Job) -> None:
        image = image_in(job.message)
        if isinstance(model, OfflineModel):
            raise Problem(
                "The offline model cannot see images. Set ONETREE_MODEL to a vision model, and restart."
            )
        question = get_message_text(job.message).strip() or DEFAULT_QUESTION
        agent = Agent(name=NAME, model=model, system_prompt=SYSTEM_PROMPT, callback_handler=None)
        async for event in agent.stream_async([ContentBlock(image=image), ContentBlock(text=question)]):
            job.answer.text(event.get("data", ""))

    skill = AgentSkill(
        id="comment",
        name="Comment on a screenshot",
        description="Looks at one image as a pair programmer would, and answers a question about it.",
        tags=["vision", "スクリーンショット"],
        examples=["Why does this test fail?"],
        input_modes=["text/plain", *(f"image/{kind}" for kind in SIGNATURES)],
        output_modes=["text/plain"],
    )
    return agent_app(NAME, skill, comment, address)


def image_in(message: Message) -> ImageContent:
    files = get_file_parts(message.parts)
    if len(files) != 1 or not isinstance(file := files[0], FileWithBytes):
        raise Problem("Send one image, as a file part with its bytes. A URI is not fetched.")
    try:
        data = base64.b64decode("".join(file.bytes.split()), validate=True)
    except ValueError:
        raise Problem("The file's bytes are not valid base64.") from None
    if len(data) > MAX_IMAGE:
        raise Problem(f"The image is too large: {len(data):,} bytes, and the limit is {MAX_IMAGE:,}.")
    declared = (file.mime_type or "").strip().lower()
    if declared and not declared.startswith("image/"):
        raise Problem(f"The type {declared[:60]} is not supported. Send a PNG, JPEG, GIF or WebP image.")
    # The content decides which, since providers refuse a JPEG that is called a PNG.
    for kind, signature in SIGNATURES.items():
        if re.match(signature, data):
            return {"format": kind, "source": {"bytes": data}}
    raise Problem("The file's content is not of a supported type. Send a PNG, JPEG, GIF or WebP image.")


if __name__ == "__main__":
    from onetree.cli import main

    main(["child", __file__, *sys.argv[1:]])
