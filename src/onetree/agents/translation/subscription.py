"""SubscribeToTask. It lasts until the task ends, where a stream of 0.3 also ends when the task asks back."""

from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing

from onetree.agents.translation.inner import Inner
from onetree.agents.translation.stored import StoredTasks
from onetree.tracing.a2a_wire.errors import UNSUPPORTED, CallError
from onetree.tracing.a2a_wire.shapes import Json
from onetree.tracing.a2a_wire.states import ENDED, WAITING, read_state


async def subscribe(params: Json, stored: StoredTasks, inner: Inner) -> AsyncGenerator[Json]:
    """Events of 0.3: one stream for each stretch of the task's work, joined so that nothing comes twice."""
    status: Json = {}
    artifact_ids: set[str] = set()
    while True:
        async with aclosing(inner.results("tasks/resubscribe", params)) as events:
            async for received in events:
                if not status and read_state(received["status"]["state"]) in ENDED:
                    state = received["status"]["state"]
                    raise CallError(f"The task is already {state}. GetTask has its answer.", UNSUPPORTED)
                is_resumed = status and received["kind"] == "task"
                for event in _as_updates(received, artifact_ids) if is_resumed else [received]:
                    if event.get("status") == status:
                        continue
                    status = event.get("status", status)
                    artifact_ids.update(each["artifactId"] for each in _artifacts_in(event))
                    yield event
        is_waiting = read_state(status.get("state")) in WAITING
        if not (is_waiting and await stored.changes(params["id"], status["timestamp"])):
            return


def _as_updates(task: Json, known: set[str]) -> Iterator[Json]:
    """Only a stream's first event may be a whole task."""
    ids = {"taskId": task["id"], "contextId": task["contextId"]}
    has_stopped = read_state(task["status"]["state"]) in ENDED | WAITING
    for artifact in _artifacts_in(task):
        if artifact["artifactId"] not in known:
            yield ids | {"kind": "artifact-update", "artifact": artifact, "lastChunk": has_stopped}
    yield ids | {"kind": "status-update", "status": task["status"]}


def _artifacts_in(event: Json) -> list[Json]:
    if "artifact" in event:
        return [event["artifact"]]
    return list(event.get("artifacts", ()))
