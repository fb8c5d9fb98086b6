"""One turn of a stored conversation with a LangChain agent, behind A2A."""

import json
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

from a2a.server.apps import A2AFastAPIApplication
from a2a.types import AgentCapabilities, AgentCard, AgentSkill, DataPart, FileWithUri, Part, TextPart
from a2a.utils import get_data_parts, get_message_text
from fastapi import FastAPI
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langchain_core.tools import BaseTool, tool
from langgraph.pregel import Pregel
from langgraph.types import Interrupt, interrupt
from starlette.applications import Starlette

from onetree.agents.langchain_runtime.docs import DocsTools
from onetree.agents.langchain_runtime.history import ASK, History
from onetree.agents.serving import Address, Service
from onetree.agents.serving.executor import Job
from onetree.agents.turn import Progress

Agent = Pregel[Any, Any, Any, Any]


@tool(ASK, parse_docstring=True)
async def ask_user(question: str) -> str:
    """Ask the user what they mean, when the request is too unclear to search for. Returns their reply.

    Args:
        question: One short question, in the user's language.
    """
    # The reply is written into the stored history as this call's result, so no checkpointer is needed.
    return str(interrupt(question))


class LangChainService(Service):
    """`create_agent` gets the tools of `docs`. The agent keeps no state, so one serves all conversations."""

    def __init__(
        self,
        create_agent: Callable[[list[BaseTool]], Agent],
        docs: DocsTools,
        address: Address,
        *,
        name: str,
        description: str,
        skills: Sequence[AgentSkill],
    ) -> None:
        self._create_agent = create_agent
        self._docs = docs
        card = AgentCard(
            name=name,
            description=description,
            url=address.url(name),
            version=version("onetree"),
            skills=list(skills),
            default_input_modes=["text/plain"],
            default_output_modes=["text/plain"],
            capabilities=AgentCapabilities(streaming=True),
        )
        super().__init__(card, self._work, address)

    def to_fastapi_app(self) -> FastAPI:
        return A2AFastAPIApplication(self.card, self.handler).build()

    @asynccontextmanager
    async def lifespan(self, app: Starlette) -> AsyncIterator[None]:
        async with self._docs.opened() as tools, super().lifespan(app):
            self._agent = self._create_agent(tools)
            yield

    async def _work(self, job: Job) -> list[Part] | None:
        """A turn that fails or is cancelled is not remembered."""
        async with job.conversation.lock:
            stored = await job.conversation.load()
            history = History(stored)
            resuming = history.take_reply(job.task_id, _reply(job))
            if resuming:
                asked = []
            else:
                asked = [HumanMessage(list(map(_block, job.message.parts)))]
            made, interrupts = await self._run([*history.messages(), *asked], job)
            history.add([*asked, *made], job.task_id if interrupts else None)
            await job.conversation.save(stored)
        if not interrupts:
            return None
        data = [{"interruptId": each.id, "name": ASK, "reason": each.value} for each in interrupts]
        return [
            Part(root=TextPart(text="\n\n".join(str(each.value) for each in interrupts))),
            Part(root=DataPart(data={"interrupts": data})),
        ]

    async def _run(self, messages: list[BaseMessage], job: Job) -> tuple[list[BaseMessage], list[Interrupt]]:
        made = list[BaseMessage]()
        interrupts = list[Interrupt]()
        gap = ""
        events = self._agent.astream(
            {"messages": messages}, stream_mode=["messages", "updates"], version="v2"
        )
        async for event in events:
            if event["type"] == "messages":
                chunk, source = event["data"]
                if source["langgraph_node"] == "model" and chunk.text:
                    job.answer.text(gap + chunk.text)
                    gap = ""
            elif event["type"] == "updates":
                update = event["data"]
                interrupts += update.get("__interrupt__", ())
                for message in (update.get("model") or update.get("tools") or {}).get("messages", ()):
                    made.append(message)
                    if isinstance(message, AIMessage):
                        if message.text:
                            gap = "\n\n"
                        for call in message.tool_calls:
                            job.answer.progress(
                                Progress(self.card.name, "working", f"calling {call['name']}")
                            )
        return made, interrupts


def _reply(job: Job) -> str:
    """The reply to a request for input: plain text, or the data part that a Strands client sends."""
    responses = [data.get("interruptResponse") for data in get_data_parts(job.message.parts)]
    replies = [str(each.get("response", "")) for each in responses if isinstance(each, dict)]
    return (
        "\n".join(replies) or get_message_text(job.message) or json.dumps(get_data_parts(job.message.parts))
    )


def _block(part: Part) -> dict[str, Any]:
    """An A2A part as a LangChain content block. A file's address is passed on, and never fetched."""
    content = part.root
    if isinstance(content, TextPart):
        return {"type": "text", "text": content.text}
    if isinstance(content, DataPart):
        return {"type": "text", "text": json.dumps(content.data, ensure_ascii=False)}
    file = content.file
    if isinstance(file, FileWithUri):
        return {"type": "text", "text": f"A file is at {file.uri}"}
    media_type = file.mime_type or "application/octet-stream"
    kind = media_type.partition("/")[0]
    block = {"base64": file.bytes, "mime_type": media_type}
    if kind in ("image", "audio", "video"):
        return {"type": kind, **block}
    return {"type": "file", **block, "extras": {"filename": file.name or "file"}}
