"""Streams an answer to the caller, in fewer events than the model made chunks."""

import asyncio
import uuid
from collections import deque
from contextlib import suppress

from a2a.server.tasks import TaskUpdater
from a2a.types import Part, TextPart

from onetree.agents.surrogates import mended, mended_parts, split_open_pair
from onetree.agents.turn import Progress
from onetree.tracing import sessions

MERGE_SECONDS = 0.01
"""After each event, chunks gather for this long. Most of a child's CPU would go on one event per token."""


class Answer:
    """Its methods never wait, and what they are given goes out in order. The first chunk goes at once."""

    def __init__(self, updater: TaskUpdater, agent: str) -> None:
        self._updater = updater
        self._agent = agent
        self._merge = not sessions.is_raw()  # "before" stays the stock picture
        self._waiting: deque[str | list[Part] | Progress] = deque()
        self._more = asyncio.Event()
        self._closing = asyncio.Event()
        self._artifact_id = uuid.uuid4().hex
        self._started = False
        self._open_pair = ""
        self._sending = asyncio.create_task(self._send_all())

    def text(self, chunk: str) -> None:
        chunk, self._open_pair = split_open_pair(self._open_pair + chunk)
        if chunk:
            self._put(mended(chunk))

    def parts(self, parts: list[Part]) -> None:
        """Send files, or text that must stay one piece."""
        self._put(mended_parts(parts))

    def progress(self, update: Progress) -> None:
        if update.note and update.state == "working":
            self._put(update)

    async def close(self) -> None:
        if self._open_pair:
            self._put(mended(self._open_pair))
        self._closing.set()
        self._more.set()
        await self._sending
        if self._started:
            await self._send([_text("")], last=True)

    def _put(self, item: str | list[Part] | Progress) -> None:
        self._waiting.append(item)
        self._more.set()

    async def _send_all(self) -> None:
        while self._waiting or not self._closing.is_set():
            if not self._waiting:
                self._more.clear()
                await self._more.wait()
                continue
            item = self._waiting.popleft()
            if isinstance(item, Progress):
                await self._send_progress(item)
            elif isinstance(item, list):
                await self._send(item)
            else:
                await self._send_text(item)

    async def _send_progress(self, update: Progress) -> None:
        note = mended(update.note)
        if update.agent != self._agent:
            note = f"{mended(update.agent)}: {note}"
        await self._updater.start_work(self._updater.new_agent_message([_text(note)]))

    async def _send_text(self, first: str) -> None:
        chunks = [first]
        while self._merge and self._waiting and isinstance(self._waiting[0], str):
            chunks.append(str(self._waiting.popleft()))
        await self._send([_text("".join(chunks))])
        if self._merge:
            with suppress(TimeoutError):
                async with asyncio.timeout(MERGE_SECONDS):
                    await self._closing.wait()

    async def _send(self, parts: list[Part], last: bool = False) -> None:
        append = self._started
        self._started = True
        await self._updater.add_artifact(
            parts, self._artifact_id, "agent_response", append=append, last_chunk=last
        )


def _text(text: str) -> Part:
    return Part(root=TextPart(text=text))
