"""ListTasks: a page of the caller's own tasks, newest first."""

import base64
import json
import logging
from datetime import UTC, datetime
from typing import Annotated, Any

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, ValidationError, field_validator
from pydantic.alias_generators import to_camel

from onetree.agents.storage.database import Unavailable
from onetree.agents.translation.inner import Inner
from onetree.agents.translation.stored import ListedRow, PagePosition, StoredTasks
from onetree.tracing.a2a_wire import states
from onetree.tracing.a2a_wire.conversion import present
from onetree.tracing.a2a_wire.errors import INTERNAL, TASK_NOT_FOUND, CallError
from onetree.tracing.a2a_wire.shapes import Json, Malformed, read_object

log = logging.getLogger(__name__)

MAX_PAGE_BYTES = 10 << 20
"""A page ends before the task that would take it past this size. A2A allows fewer tasks than `pageSize`."""


class _Query(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel)

    context_id: Annotated[str, Field(pattern=r"^[^\x00]*$")] | None = None
    status: str | None = None
    status_timestamp_after: AwareDatetime | None = None
    page_size: int = Field(50, ge=1, le=100)
    page_token: PagePosition | None = None
    history_length: int | None = Field(None, ge=0)
    include_artifacts: bool = False

    @field_validator("status", mode="before")
    @classmethod
    def _state(cls, given: Any) -> str | None:
        # The JavaScript client sends UNRECOGNIZED when it wants no filter.
        state = states.read_state(given)
        if given == "UNRECOGNIZED" or state == states.UNSPECIFIED:
            return None
        if state not in states.ALL:
            raise ValueError("expected a state such as TASK_STATE_WORKING")
        return states.in_0_3(state)

    @field_validator("status_timestamp_after")
    @classmethod
    def _in_utc(cls, given: datetime) -> datetime:
        try:
            return given.astimezone(UTC)
        except OverflowError as error:
            raise ValueError(error) from None

    @field_validator("page_token", mode="before")
    @classmethod
    def _position(cls, given: Any) -> PagePosition:
        try:
            time, task_id = base64.urlsafe_b64decode(str(given)).decode().split(" ", 1)
            if task_id.isprintable():
                return PagePosition(float(time), task_id)
        except ValueError:
            pass
        raise ValueError("expected the nextPageToken of an earlier page")


async def list_tasks(params: Json, owner: str, stored: StoredTasks, inner: Inner) -> Json:
    try:
        query = _Query.model_validate(params)
    except ValidationError as error:
        fault = error.errors()[0]
        raise Malformed(f"{fault['loc'][0]}: {fault['msg'].removeprefix('Value error, ')}.") from None
    if stored.mixes_callers and not query.context_id:
        raise Malformed("contextId: it is required, because this agent cannot tell its callers apart.")
    try:
        rows, total = await stored.newest(
            owner,
            query.page_size + 1,
            query.page_token,
            context_id=query.context_id,
            state=query.status,
            since=query.status_timestamp_after,
        )
    except Unavailable as error:
        raise CallError(str(error), INTERNAL, 503) from None
    tasks: list[Json] = []
    room = MAX_PAGE_BYTES
    taken = 0
    for row in rows[: query.page_size]:
        task, size = await _listed(row, query, inner)
        if size > room:
            break
        room -= size
        taken += 1
        if task:
            tasks.append(task)
    token = ""
    if taken < len(rows):
        last = rows[taken - 1]
        token = base64.urlsafe_b64encode(f"{last.time!r} {last.task_id}".encode()).decode()
    return {"tasks": tasks, "pageSize": query.page_size, "totalSize": total, "nextPageToken": token}


async def _listed(row: ListedRow, query: _Query, inner: Inner) -> tuple[Json | None, int]:
    """The task as GetTask gives it, since its row lacks an answer in progress, and its size.

    There is no task if it is gone. One that cannot be read, or that no page could hold, has only its ids
    and its state.
    """
    try:
        task = await inner.result("tasks/get", present(id=row.task_id, historyLength=query.history_length))
        if query.include_artifacts:
            task.setdefault("artifacts", [])
        else:
            task.pop("artifacts", None)
        task = read_object(task)
        size = len(json.dumps(task, ensure_ascii=False, allow_nan=False).encode())
        if size <= MAX_PAGE_BYTES:
            return task, size
    except (CallError, ValueError) as error:
        if isinstance(error, CallError) and error.code == TASK_NOT_FOUND:
            return None, 0
        log.warning("Task %s cannot be read, so it is listed with only its state: %s", row.task_id, error)
    return read_object({"id": row.task_id, "contextId": row.context_id, "status": {"state": row.state}}), 0
