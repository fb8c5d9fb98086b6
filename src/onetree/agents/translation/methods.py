"""The methods of 1.0, each carried out by calls of 0.3. They are the same for both bindings."""

import re
import uuid
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

from onetree.agents.translation import shapes
from onetree.agents.translation.errors import INVALID_PARAMS, UNSUPPORTED, Failure
from onetree.agents.translation.inner import Inner
from onetree.agents.translation.listing import list_tasks
from onetree.agents.translation.shapes import Json, fields, present
from onetree.agents.translation.stored import StoredTasks
from onetree.agents.translation.subscription import subscribe
from onetree.tracing.hops.wire import STREAMING

_WEBHOOKS = "tasks/pushNotificationConfig"


class Methods:
    def __init__(self, inner: Inner, stored: StoredTasks, owner: str) -> None:
        self._inner, self._stored, self._owner = inner, stored, owner

    async def results(self, method: str, given: object) -> AsyncGenerator[Json]:
        """The one result of a call, or each event of a stream. Raises `Failure` or `Malformed`."""
        params = fields(given, "params")
        if method == "SubscribeToTask":
            events = subscribe(params, self._stored, self._inner)
        elif method in ("SendMessage", "SendStreamingMessage"):
            events = self._send("message/stream" if method in STREAMING else "message/send", params)
        else:
            yield await self._result(method, params)
            return
        async with aclosing(events):
            async for event in events:
                yield shapes.new_event(event)

    async def _result(self, method: str, params: Json) -> Json:
        call = self._inner.result
        # In 0.3, `id` is always the task's.
        webhook = {"id": params.get("taskId"), "pushNotificationConfigId": params.get("id", "")}
        match method:
            case "GetTask":
                return shapes.new_task(await call("tasks/get", _with_length(params)))
            case "CancelTask":
                return shapes.new_task(await call("tasks/cancel", params))
            case "ListTasks":
                return await list_tasks(params, self._owner, self._stored, self._inner)
            case "CreateTaskPushNotificationConfig":
                old = {"taskId": params.get("taskId"), "pushNotificationConfig": _old_webhook(params)}
                return shapes.new_webhook(await call(f"{_WEBHOOKS}/set", old))
            case "GetTaskPushNotificationConfig":
                return shapes.new_webhook(await call(f"{_WEBHOOKS}/get", webhook))
            case "ListTaskPushNotificationConfigs":
                found = await call(f"{_WEBHOOKS}/list", {"id": params.get("taskId")})
                return {"configs": list(map(shapes.new_webhook, found))}
            case "DeleteTaskPushNotificationConfig":
                await call(f"{_WEBHOOKS}/delete", webhook)
                return {}
        raise Failure(UNSUPPORTED, "This agent has no extended card.")

    async def _send(self, method: str, params: Json) -> AsyncGenerator[Json]:
        message = shapes.old_message(params.get("message"))
        options = _with_length(fields(params.get("configuration", {}), "configuration"))
        if not isinstance(at_once := options.get("returnImmediately", False), bool):
            raise shapes.Malformed("returnImmediately must be true or false.")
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
        except Failure as failure:
            # For a message to a task that has ended, 1.0 has another code than 0.3.
            if failure.code == INVALID_PARAMS and await self._has_ended(message.get("taskId")):
                failure.code = UNSUPPORTED
            raise

    async def _has_ended(self, task_id: object) -> bool:
        if task_id:
            with suppress(Failure):
                task = await self._inner.result("tasks/get", {"id": task_id, "historyLength": 0})
                return task["status"]["state"] in shapes.ENDED
        return False


def _old_webhook(new: object) -> Json:
    """A config without an id is named after its address, so sending it with each message adds it once."""
    old = shapes.old_webhook(new)
    return {"id": str(uuid.uuid5(uuid.NAMESPACE_URL, str(old.get("url")))), **old}


def _with_length(params: Json) -> Json:
    """A number is text in a query, and may be in protobuf JSON."""
    length = params.get("historyLength")
    is_number = isinstance(length, str) and re.fullmatch("[0-9]{1,10}", length)
    return params | {"historyLength": int(str(length))} if is_number else params
