"""A task store that writes no image and no audio to the database, only a note of each one's type and size."""

from typing import TypeVar

from a2a.server.context import ServerCallContext
from a2a.types import Artifact, FileWithBytes, Message, Part, Task, TextPart
from a2a.utils import get_file_parts

from onetree.agents.storage.database import Database
from onetree.agents.storage.tasks import RUNNING, TaskStore, snapshot
from onetree.tracing.a2a_wire import text_of

MAX_REMEMBERED = 50_000_000
"""Bytes of the latest tasks' files that stay in memory, for callers who poll rather than stream."""

Holder = TypeVar("Holder", Message, Artifact)


class MediaTaskStore(TaskStore):
    def __init__(self, database: Database, agent: str) -> None:
        super().__init__(database, agent)
        self._latest: dict[str, tuple[list[Artifact], int]] = {}
        self._size = 0

    async def save(self, task: Task, context: ServerCallContext | None = None) -> None:
        # The state has not changed, so this save only adds a chunk.
        if self._running.get(task.id) is task.status.state:
            return
        task = snapshot(task)
        if task.artifacts and task.status.state not in RUNNING:
            self._remember(task.id, task.artifacts)
        task.history = [_without_files(message) for message in task.history or ()]
        task.artifacts = [_without_files(artifact) for artifact in task.artifacts or ()]
        await super().save(task, context)

    async def get(self, task_id: str, context: ServerCallContext | None = None) -> Task | None:
        task = await super().get(task_id, context)
        if task and task_id in self._latest:
            task.artifacts = self._latest[task_id][0]
        return task

    def _remember(self, task_id: str, artifacts: list[Artifact]) -> None:
        files = (file for artifact in artifacts for file in get_file_parts(artifact.parts))
        size = sum(len(file.bytes) for file in files if isinstance(file, FileWithBytes))
        if size and task_id not in self._latest:
            self._latest[task_id] = artifacts, size
            self._size += size
        while self._size > MAX_REMEMBERED:
            self._size -= self._latest.pop(next(iter(self._latest)))[1]


def _without_files(holder: Holder) -> Holder:
    parts = [_note(part) if part.root.kind == "file" else part for part in holder.parts]
    return holder.model_copy(update={"parts": parts})


def _note(part: Part) -> Part:
    return Part(TextPart(text=text_of({"parts": [part.model_dump()]}), metadata={"omitted": True}))
