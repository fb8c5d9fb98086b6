"""ListTasks: a page of the caller's own tasks, newest first."""

import base64
from datetime import UTC, datetime
from typing import Annotated, Any

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, ValidationError, field_validator
from pydantic.alias_generators import to_camel

from onetree.agents.storage.database import Unavailable
from onetree.agents.translation.inner import Inner
from onetree.agents.translation.stored import PagePosition, StoredTasks
from onetree.tracing.a2a_wire import states
from onetree.tracing.a2a_wire.conversion import present
from onetree.tracing.a2a_wire.errors import INTERNAL, TASK_NOT_FOUND, CallError
from onetree.tracing.a2a_wire.shapes import Json, Malformed, read_object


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
    try:
        positions, total = await stored.newest(
            owner,
            query.page_size + 1,
            query.page_token,
            context_id=query.context_id,
            state=query.status,
            since=query.status_timestamp_after,
        )
    except Unavailable as error:
        raise CallError(str(error), INTERNAL, 503) from None
    page = positions[: query.page_size]
    has_more = len(positions) > query.page_size
    tasks = [await _listed(position.task_id, query, inner) for position in page]
    token = ""
    if has_more:
        token = base64.urlsafe_b64encode(f"{page[-1].time!r} {page[-1].task_id}".encode()).decode()
    return {
        "tasks": [task for task in tasks if task],
        "pageSize": query.page_size,
        "totalSize": total,
        "nextPageToken": token,
    }


async def _listed(task_id: str, query: _Query, inner: Inner) -> Json | None:
    """The task as GetTask gives it, since its row lacks an answer in progress. None if it is gone."""
    try:
        task = await inner.result("tasks/get", present(id=task_id, historyLength=query.history_length))
    except CallError as error:
        if error.code == TASK_NOT_FOUND:
            return None
        raise
    artifacts = task.pop("artifacts", [])
    return read_object(task | {"artifacts": artifacts} if query.include_artifacts else task)
