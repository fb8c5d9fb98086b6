"""a2a-sdk's request handler, with a task's run made independent of the request that started it.

In the stock handler every stream consumes and saves the task's events for itself, so a second stream
repeats chunks in the stored task and can miss the last event. Here the work is shared out as follows. All of
it happens in asyncio tasks on the server's one event loop.

1. The request's own task calls `_start`. A message to a task that is working joins that task's inbox. Any
   other message gets a new `Run`, after claiming its task in the database if that task waits for input.
2. `_start` creates the pump, a task that outlives the request. The pump is the only reader of a2a-sdk's event
   stream. a2a-sdk runs the `Executor` in yet another task, and saves each event before the pump gets it.
3. The pump publishes each event on the `Run`, and tells the webhooks when the state changes. The last event
   waits until the store has taken it, so nobody hears of an ending that another replica could overrule.
4. Requests only listen. A stream reads its own queue on the `Run`, and a blocking send waits for `answered`.
   A caller who hangs up therefore stops nothing.
5. A cancel tells the `Executor` to stop, and the last event reaches all listeners by the same way.

A task that runs on another replica has no `Run` here. It is followed by polling the database, and a cancel
is left there for its replica to find at the next heartbeat.
"""

import asyncio
import logging
from collections.abc import AsyncGenerator
from contextlib import suppress
from weakref import WeakValueDictionary

from a2a import types
from a2a.server.context import ServerCallContext
from a2a.server.events import Event, QueueManager
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.types import Task, TaskArtifactUpdateEvent, TaskState, TaskStatusUpdateEvent
from a2a.utils.errors import ServerError

from onetree.agents.serving.auth import admitted_of
from onetree.agents.serving.executor import Executor
from onetree.agents.serving.run import Run, last_event
from onetree.agents.serving.slots import Slots
from onetree.agents.serving.webhooks import Webhooks
from onetree.agents.storage.database import Unavailable
from onetree.agents.storage.tasks import CANCELED, RUNNING, TaskStore, owner_of
from onetree.agents.storage.webhooks import registered_in
from onetree.pipeline import store_now
from onetree.tracing import sessions

log = logging.getLogger(__name__)

Context = ServerCallContext | None
_POLL = 0.25
_ELSEWHERE = "Another replica is working on this task. Send the message there, or when the task has stopped."


class TaskHandler(DefaultRequestHandler):
    def __init__(
        self,
        executor: Executor,
        tasks: TaskStore,
        webhooks: Webhooks | None,
        slots: Slots,
        queue_manager: QueueManager | None,
    ) -> None:
        super().__init__(executor, tasks, queue_manager, push_config_store=webhooks)
        self._executor = executor
        self._tasks = tasks
        self._webhooks = webhooks
        self._slots = slots
        self._runs: dict[str, Run] = {}
        self._pumps: set[asyncio.Task[None]] = set()
        self._task_locks: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()
        self._drain_until = float("inf")

    @property
    def is_busy(self) -> bool:
        return bool(self._pumps) or bool(self._webhooks and self._webhooks.is_busy)

    async def on_message_send(self, params: types.MessageSendParams, context: Context = None) -> Task:
        options = params.configuration or types.MessageSendConfiguration()
        run = await self._start(params, context)
        await (run.started if options.blocking is False else run.answered).wait()
        return _with_history(run.now(), options.history_length)

    async def on_message_send_stream(
        self, params: types.MessageSendParams, context: Context = None
    ) -> AsyncGenerator[Event]:
        async for event in (await self._start(params, context)).stream():
            yield event

    async def on_get_task(self, params: types.TaskQueryParams, context: Context = None) -> Task:
        run = await self._live_run_of(params.id, context)
        if run:
            task = run.now()
        else:
            task = await self._stored(params.id, context)
        return _with_history(task, params.history_length)

    async def on_resubscribe_to_task(
        self, params: types.TaskIdParams, context: Context = None
    ) -> AsyncGenerator[Event]:
        run = await self._live_run_of(params.id, context)
        if run:
            async for event in run.stream():
                yield event
            return
        # It has ended, or runs on another replica, of which only the changes of state can be seen.
        task = await self._stored(params.id, context)
        yield task
        if task.status.state in RUNNING:
            known = {artifact.artifact_id for artifact in task.artifacts or ()}
            task = await self._when_stopped(params.id, context)
            for new in (each for each in task.artifacts or () if each.artifact_id not in known):
                yield TaskArtifactUpdateEvent(
                    task_id=task.id, context_id=task.context_id, artifact=new, last_chunk=True
                )
        yield last_event(task)

    async def on_cancel_task(self, params: types.TaskIdParams, context: Context = None) -> Task:
        was_open = False
        while True:
            async with self._task_lock(params.id, context):
                run = await self._run_of(params.id, context)
                if run:
                    was_open = True
                    self._executor.stop(params.id, CANCELED)
                    await run.until_ended()
                    task = run.now()
                else:
                    task = await self._stored(params.id, context)
                state = task.status.state
                if state is TaskState.canceled and was_open:
                    return task
                if state in RUNNING:
                    await self._tasks.ask_to_cancel(task.id)
                elif state is not TaskState.input_required:
                    raise ServerError(
                        types.TaskNotCancelableError(message=f"The task is already {state.value}.")
                    )
                else:
                    canceled = await self._tasks.cancel_waiting(task.id)
                    if canceled:
                        self._notify(canceled)
                        return canceled
            # It runs on another replica, or the reply to its question has just reached one.
            was_open = True
            await asyncio.sleep(_POLL)

    async def on_set_task_push_notification_config(
        self, params: types.TaskPushNotificationConfig, context: Context = None
    ) -> types.TaskPushNotificationConfig:
        version = admitted_of(context).protocol_version
        params.push_notification_config = registered_in(version, params.push_notification_config)
        return await super().on_set_task_push_notification_config(params, context)

    async def on_get_task_push_notification_config(
        self, params: types.TaskIdParams | types.GetTaskPushNotificationConfigParams, context: Context = None
    ) -> types.TaskPushNotificationConfig:
        """The stock handler gives the first one, whichever was asked for."""
        wanted = getattr(params, "push_notification_config_id", None)
        query = types.ListTaskPushNotificationConfigParams(id=params.id)
        for found in await self.on_list_task_push_notification_config(query, context):
            if wanted in (None, found.push_notification_config.id):
                return found
        raise ServerError(types.TaskNotFoundError(message="The task has no such push notification config."))

    async def heartbeat(self) -> None:
        """At each heartbeat: carry out other replicas' cancels, and fail the tasks of dead ones."""
        for task_id in await self._tasks.heartbeat():
            self._executor.stop(task_id, CANCELED)
        for task in await self._tasks.fail_abandoned():
            self._notify(task)

    async def drain(self, seconds: float) -> None:
        """Let running tasks finish, and cancel those that take longer than `seconds`."""
        now = asyncio.get_running_loop().time()
        self._drain_until = min(self._drain_until, now + seconds)  # A second call does not start over.
        if self._pumps:
            await asyncio.wait(self._pumps, timeout=self._drain_until - now)
        for task_id in self._runs:
            self._executor.stop(task_id, "The agent is shutting down.")
        if self._pumps:
            await asyncio.wait(self._pumps, timeout=4)

    async def _start(self, params: types.MessageSendParams, context: Context) -> Run:
        message = params.message
        options = params.configuration
        if self._webhooks and options and options.push_notification_config:
            self._webhooks.check(options.push_notification_config)
            version = admitted_of(context).protocol_version
            options.push_notification_config = registered_in(version, options.push_notification_config)
        task_id = message.task_id
        if task_id:
            async with self._task_lock(task_id, context):
                run = await self._join(task_id, params, context)
                if run:
                    return run
                await self._claim(task_id, params, context)
                run = self._runs[task_id] = self._launch(params, context)
                return run
        if not message.context_id:
            message.context_id = admitted_of(context).context_id
        return self._launch(params, context)

    def _launch(self, params: types.MessageSendParams, context: Context) -> Run:
        run = Run(owner_of(context))
        pump = asyncio.create_task(self._pump(run, params, context))
        self._pumps.add(pump)
        pump.add_done_callback(self._pumps.discard)
        self._slots.hand_over(admitted_of(context), pump)
        return run

    def _task_lock(self, task_id: str, context: Context) -> asyncio.Lock:
        """A process takes a task's replies and cancels one by one, so only a replica can come between."""
        return self._task_locks.setdefault((owner_of(context), task_id), asyncio.Lock())

    async def _claim(self, task_id: str, params: types.MessageSendParams, context: Context) -> None:
        """Take the task that the message replies to, or say why that cannot be."""
        task = await self._stored(task_id, context)
        if task.status.state is TaskState.input_required:
            await self._attach(params, task)
            if await self._tasks.claim(task_id):
                return
            task = await self._stored(task_id, context)
        state = task.status.state
        if state in (*RUNNING, TaskState.input_required):
            raise ServerError(types.UnsupportedOperationError(message=_ELSEWHERE))
        reason = f"The task is already {state.value}. To go on, send its contextId without a taskId."
        raise ServerError(types.InvalidParamsError(message=reason))

    async def _attach(self, params: types.MessageSendParams, task: Task) -> None:
        """A message to a task is part of that task's conversation. a2a-sdk would invent a new one."""
        if params.message.context_id not in (None, task.context_id):
            raise ServerError(types.InvalidParamsError(message="The task has another contextId."))
        params.message.context_id = task.context_id
        sessions.adopt(task.context_id)
        options = params.configuration
        if self._webhooks and options and options.push_notification_config:
            await self._webhooks.set_info(task.id, options.push_notification_config)

    async def _join(self, task_id: str, params: types.MessageSendParams, context: Context) -> Run | None:
        """Hand the message to the task's run, if it has one that is still working."""
        while run := await self._run_of(task_id, context):
            assert run.task
            await self._attach(params, run.task)
            if self._executor.add(task_id, params.message):
                run.task.history = [*(run.task.history or ()), params.message]
                return run
            await run.until_ended()
        return None

    async def _pump(self, run: Run, params: types.MessageSendParams, context: Context) -> None:
        state = None
        try:
            async for event in super().on_message_send_stream(params, context):
                if isinstance(event, Task):
                    self._runs[event.id] = run
                elif isinstance(event, TaskStatusUpdateEvent) and event.final:
                    await self._end(run, event)
                    continue
                elif isinstance(event, TaskStatusUpdateEvent) and self._tasks.is_lost(event.task_id):
                    continue
                run.publish(event)
                if run.status and run.status.state is not state:
                    state = run.status.state
                    self._notify(run.now())
        except ServerError as error:
            run.error = error
        except Exception:
            log.exception("A task could not be run.")
            run.error = ServerError(types.InternalError())
        finally:
            task_id = params.message.task_id or ""
            self._runs.pop(task_id, None)
            self._tasks.forget(task_id)
            self._executor.stop(task_id, "The task could not be run.")
            # With a listener, the spans are stored when its hop span ends. Without one, nothing else would.
            if not run.listeners:
                store_now()
            run.publish(None)
            run.ended.set()

    async def _end(self, run: Run, event: TaskStatusUpdateEvent) -> None:
        """Publish the ending that the database has, which need not be the one that the work came to."""
        # Requests wait one lease for the database to take the ending.
        waiting = asyncio.get_running_loop().call_later(self._tasks.lease, run.answer_for_now)
        try:
            other = await self._tasks.other_ending(event.task_id)
        finally:
            waiting.cancel()
        if other and not other.is_ours:
            run.task = other.task
        run.publish(last_event(other.task) if other else event)
        if not other or other.is_ours:
            self._notify(run.now())

    async def _run_of(self, task_id: str, context: Context) -> Run | None:
        run = self._runs.get(task_id)
        if run is None or run.owner != owner_of(context):
            return None
        await run.started.wait()
        if run.error:
            return None
        return run

    async def _live_run_of(self, task_id: str, context: Context) -> Run | None:
        """If this process was frozen or cut off, another replica may have failed the task of a run."""
        run = await self._run_of(task_id, context)
        if run:
            with suppress(Unavailable):
                task = await self._tasks.get(task_id, context)
                if task and task.status.state not in RUNNING:
                    return None
        return run

    def _notify(self, task: Task) -> None:
        if self._webhooks:
            self._webhooks.notify(task)

    async def _when_stopped(self, task_id: str, context: Context) -> Task:
        """Wait for a task that runs on another replica."""
        while True:
            task = await self._stored(task_id, context)
            if task.status.state not in RUNNING:
                return task
            await asyncio.sleep(_POLL)

    async def _stored(self, task_id: str, context: Context) -> Task:
        task = await self._tasks.get(task_id, context)
        if task:
            return task
        raise ServerError(types.TaskNotFoundError())


def _with_history(task: Task, length: int | None) -> Task:
    if length is not None and task.history:
        task.history = task.history[max(len(task.history) - length, 0) :]
    return task
