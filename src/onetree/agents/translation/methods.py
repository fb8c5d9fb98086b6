"""The methods of 1.0, each carried out by calls of 0.3. They are the same for both bindings."""

import re
import uuid
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

from onetree.agents.translation.inner import Inner
from onetree.agents.translation.listing import list_tasks
from onetree.agents.translation.stored import StoredTasks
from onetree.agents.translation.subscription import subscribe
from onetree.tracing.a2a_wire import states
from onetree.tracing.a2a_wire.conversion import (
    event_in_1_0,
    message_in_0_3,
    present,
    set_fields,
    webhook_in_0_3,
    webhook_in_1_0,
)
from onetree.tracing.a2a_wire.errors import INVALID_PARAMS, UNSUPPORTED, CallError
from onetree.tracing.a2a_wire.methods import SENDING, STREAMING
from onetree.tracing.a2a_wire.shapes import Json, Malformed, read_object

_WEBHOOKS = "tasks/pushNotificationConfig"


class Methods:
    def __init__(self, inner: Inner, stored: StoredTasks, owner: str) -> None:
        self._inner = inner
        self._stored = stored
        self._owner = owner

    async def results(self, method: str, given: object) -> AsyncGenerator[Json]:
        """The one result of a call, or each event of a stream. Raises `CallError` or `Malformed`."""
        params = set_fields(given, "params")
        if method == "SubscribeToTask":
            events = subscribe(params, self._stored, self._inner)
        elif method in SENDING:
            events = self._send("message/stream" if method in STREAMING else "message/send", params)
        else:
            yield await self._result(method, params)
            return
        async with aclosing(events):
            async for event in events:
                yield event_in_1_0(event)

    async def _result(self, method: str, params: Json) -> Json:
        call = self._inner.result
        # In 0.3, `id` is always the task's.
        webhook = {"id": params.get("taskId"), "pushNotificationConfigId": params.get("id", "")}
        match method:
            case "GetTask":
                return read_object(await call("tasks/get", _with_length(params)))
            case "CancelTask":
                return read_object(await call("tasks/cancel", params))
            case "ListTasks":
                return await list_tasks(params, self._owner, self._stored, self._inner)
            case "CreateTaskPushNotificationConfig":
                old = {"taskId": params.get("taskId"), "pushNotificationConfig": _old_webhook(params)}
                return webhook_in_1_0(await call(f"{_WEBHOOKS}/set", old))
            case "GetTaskPushNotificationConfig":
                return webhook_in_1_0(await call(f"{_WEBHOOKS}/get", webhook))
            case "ListTaskPushNotificationConfigs":
                found = await call(f"{_WEBHOOKS}/list", {"id": params.get("taskId")})
                return {"configs": list(map(webhook_in_1_0, found))}
            case "DeleteTaskPushNotificationConfig":
                await call(f"{_WEBHOOKS}/delete", webhook)
                return {}
        raise CallError("This agent has no extended card.", UNSUPPORTED)

    async def _send(self, method: str, params: Json) -> AsyncGenerator[Json]:
        message = message_in_0_3(params.get("message"))
        options = _with_length(set_fields(params.get("configuration", {}), "configuration"))
        at_once = options.get("returnImmediately", False)
        if not isinstance(at_once, bool):
            raise Malformed("returnImmediately must be true or false.")
        webhook = options.get("taskPushNotificationConfig")
        old_options = present(
            blocking=not at_once,
            acceptedOutputModes=options.get("acceptedOutputModes"),
            historyLength=options.get("historyLength"),
            pushNotificationConfig=_old_webhook(webhook) if webhook else None,
        )
        old = present(message=message, configuration=old_options, metadata=params.get("metadata"))
        try:
            async with aclosing(self._inner.results(method, old)) as events:
                async for event in events:
                    yield event
        except CallError as error:
            # For a message to a task that has ended, 1.0 has another code than 0.3.
            if error.code == INVALID_PARAMS and await self._has_ended(message.get("taskId")):
                error.code = UNSUPPORTED
            raise

    async def _has_ended(self, task_id: object) -> bool:
        if task_id:
            with suppress(CallError):
                task = await self._inner.result("tasks/get", {"id": task_id, "historyLength": 0})
                return states.read_state(task["status"]["state"]) in states.ENDED
        return False


def _old_webhook(new: object) -> Json:
    """A config without an id is named after its address, so sending it with each message adds it once."""
    old = webhook_in_0_3(new)
    return {"id": str(uuid.uuid5(uuid.NAMESPACE_URL, str(old.get("url")))), **old}


def _with_length(params: Json) -> Json:
    """A number is text in a query, and may be in protobuf JSON."""
    length = params.get("historyLength")
    is_number = isinstance(length, str) and re.fullmatch("[0-9]{1,10}", length)
    if is_number:
        return params | {"historyLength": int(str(length))}
    return params
