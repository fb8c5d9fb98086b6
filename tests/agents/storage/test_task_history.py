"""Two replicas' stores on one database, under any order of work, cancels, crashes and lost connections."""

import asyncio
import time
import uuid
from collections import deque
from contextlib import AsyncExitStack, suppress
from types import SimpleNamespace

import pytest
from a2a.types import Artifact, Part, Task, TaskState, TaskStatus, TextPart
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from sqlalchemy import update

from onetree.agents.storage import database, tasks
from onetree.agents.storage.conversations import Conversation
from onetree.agents.storage.database import Database, Unavailable
from onetree.agents.storage.tables import TaskRow
from onetree.agents.storage.tasks import RUNNING, TaskStore, status
from onetree.settings import Settings

pytestmark = pytest.mark.peer

WAITING, COMPLETED, FAILED, CANCELED = map(TaskState, ("input-required", "completed", "failed", "canceled"))
HEARTBEAT = 2
LEASE = 10
FINAL = COMPLETED, FAILED, CANCELED


class Link:
    """A replica's way to the real database. It can lose a statement, or only the answer to it."""

    def __init__(self, url):
        self.database = Database(Settings(database_url=url))
        self.is_down, self.losses = False, deque()


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def url(request, tmp_path_factory):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path_factory.mktemp('history')}/agents.db"
    return request.getfixturevalue("postgresql").url


@pytest.fixture
def site(url, monkeypatch):
    """Two links for the replicas, a sound one for the test, and the stores' monotonic clock."""
    site = SimpleNamespace(links=[Link(url), Link(url)], database=Link(url).database, seconds=0)
    execute = database._execute

    async def lossy(engine, *statement):
        for link in site.links:
            if engine in (link.database.engine, link.database._urgent_engine):
                await asyncio.sleep(0)
                loss = "statement" if link.is_down else link.losses.popleft() if link.losses else None
                if loss == "answer":
                    await execute(engine, *statement)
                if loss:
                    raise ConnectionResetError
        return await execute(engine, *statement)

    monkeypatch.setattr(database, "_execute", lossy)
    monkeypatch.setattr(database, "_RETRY_DELAYS", (0, 0))
    monkeypatch.setattr(tasks, "time", SimpleNamespace(time=time.time, monotonic=lambda: site.seconds))
    with asyncio.Runner() as runner:
        site.run, stack = runner.run, AsyncExitStack()
        for each in (site.database, *(link.database for link in site.links)):
            site.run(stack.enter_async_context(each.opened()))
        yield site
        site.run(stack.aclose())


class Replica:
    """It uses its store as the request handler does."""

    def __init__(self, link, agent):
        link.is_down, link.losses = False, deque()
        self.link, self.store = link, TaskStore(link.database, agent)
        self.working = self.ending = None

    async def work_on(self, task):
        self.working = task
        task.status = status(task, TaskState.submitted)
        await self.store.save(task)

    async def stop(self, state):
        task, self.working = self.working, None
        task.status = status(task, TaskState.working)
        await self.store.save(task)
        task.status = status(task, state, uuid.uuid4().hex)
        task.artifacts = [Artifact(artifact_id="a", parts=[Part(TextPart(text=uuid.uuid4().hex))])]
        await self.store.save(task)
        self.ending = task, asyncio.create_task(self.store.other_ending(task.id))

    async def told(self):
        """The ending that the task's callers hear now, if the store has let it go."""
        await asyncio.sleep(0)
        if not (self.ending and self.ending[1].done()):
            return None
        (task, other), self.ending = self.ending, None
        self.store.forget(task.id)
        return other.result().task if other.result() else task


class History(RuleBasedStateMachine):
    """One task at a time. The invariants compare its row with all that anybody was told."""

    def __init__(self, site):
        super().__init__()
        self.site, self.run, self.agent = site, site.run, uuid.uuid4().hex
        self.replicas = [Replica(link, self.agent) for link in site.links]
        self.reader = TaskStore(site.database, self.agent)

    def stored(self):
        return self.run(self.reader.get(self.id))

    @initialize(at=st.integers(0, 1))
    def send(self, at):
        self.id, self.final, self.is_cancel_pending, self.may_fail = uuid.uuid4().hex, None, False, False
        self.failures_announced = 0
        self.replicas[at].link.is_down, self.replicas[at].link.losses = False, deque()
        task = Task(id=self.id, context_id="c", status=TaskStatus(state=TaskState.submitted))
        self.run(self.replicas[at].work_on(task))

    @precondition(lambda self: self.final and not any(r.working or r.ending for r in self.replicas))
    @rule(at=st.integers(0, 1))
    def send_another(self, at):
        self.send(at)

    @precondition(lambda self: any(replica.working for replica in self.replicas))
    @rule(state=st.just(WAITING) | st.sampled_from(FINAL), is_down=st.booleans(), meets_cancel=st.booleans())
    def stop(self, state, is_down, meets_cancel):
        if meets_cancel:
            self.call_both_at_once(["cancel", None])
        for replica in filter(lambda each: each.working, self.replicas):
            replica.link.is_down |= is_down
            self.may_fail |= state is FAILED
            self.run(replica.stop(state))

    @rule(acts=st.tuples(*[st.sampled_from(["reply", "cancel", None])] * 2))
    def call_both_at_once(self, acts):
        async def call(replica, act):
            with suppress(Unavailable):
                if act == "cancel" and before.status.state in RUNNING:
                    await replica.store.ask_to_cancel(self.id)
                    self.is_cancel_pending = True
                elif act == "cancel":
                    return await replica.store.cancel_waiting(self.id)
                elif act and not (replica.working or replica.ending) and await replica.store.claim(self.id):
                    await replica.work_on(before.model_copy())
                    return True

        async def both():
            return await asyncio.gather(*map(call, self.replicas, acts))

        before = self.stored()
        winners = [each for each in self.run(both()) if each]
        assert len(winners) <= (before.status.state is WAITING), (
            "Only a waiting task is taken, and only once."
        )
        assert all(each is True or each == self.stored() for each in winners)

    @rule(at=st.integers(0, 1))
    def heartbeat(self, at):
        replica = self.replicas[at]
        is_sound = not (replica.link.is_down or replica.link.losses)
        to_stop = self.run(replica.store.heartbeat())
        if is_sound and replica.working:
            assert (self.id in to_stop) >= bool(self.is_cancel_pending or self.final)
        if is_sound and replica.ending:
            assert self.run(asyncio.wait([replica.ending[1]], timeout=1))[0], "A held-up ending is written."
        self.failures_announced += [t.id for t in self.run(replica.store.fail_abandoned())].count(self.id)

    @rule(at=st.integers(0, 1))
    def the_other_replica_freezes(self, at):
        self.may_fail = True
        self.run(age(self.site, self.id))
        for _ in range(int(LEASE / HEARTBEAT) + 1):
            self.site.seconds += HEARTBEAT
            self.heartbeat(at)

    @rule(at=st.integers(0, 1))
    def crash(self, at):
        if self.replicas[at].ending:
            self.replicas[at].ending[1].cancel()
        self.replicas[at] = Replica(self.site.links[at], self.agent)

    @rule(at=st.integers(0, 1), losses=st.lists(st.sampled_from(["answer", "statement", None]), max_size=5))
    def reconnect(self, at, losses):
        self.replicas[at].link.is_down, self.replicas[at].link.losses = False, deque(losses)

    @invariant()
    def the_task_has_one_history(self):
        stored = self.stored()
        state = stored.status.state
        assert self.final in (None, stored), "A final state is final, and so is its answer."
        self.final = stored if state in FINAL else None
        assert not (self.is_cancel_pending and state is WAITING), "No save erases a cancel."
        assert state is not FAILED or self.may_fail, "Only a missed lease makes another replica fail a task."
        assert self.failures_announced <= (state is FAILED)
        for replica in self.replicas:
            if (told := self.run(replica.told())) and told.status.state in FINAL:
                assert (told.status, told.artifacts) == (stored.status, stored.artifacts)

    def teardown(self):
        for at in (0, 1):
            self.crash(at)


async def age(site, task_id):
    older = update(TaskRow).where(TaskRow.id == task_id).values(updated_at=TaskRow.updated_at - 2 * LEASE)
    await site.database.execute(older)


def test_a_task_has_one_history_whatever_two_replicas_do(site):
    run_state_machine_as_test(
        lambda: History(site), settings=settings(max_examples=20, stateful_step_count=25)
    )


def new_task(state=TaskState.working):
    return Task(id=uuid.uuid4().hex, context_id="c", status=TaskStatus(state=state))


def test_a_cancel_outlasts_a_change_of_state_and_a_question_back(site):
    holder, other = (Replica(link, "canceled") for link in site.links)
    site.run(holder.work_on(task := new_task()))
    site.run(other.store.ask_to_cancel(task.id))
    site.run(holder.stop(WAITING))
    assert site.run(holder.told()).status.state is site.run(other.store.get(task.id)).status.state is CANCELED


def test_of_two_replies_at_once_one_takes_the_task_and_none_takes_it_when_it_has_ended(site):
    async def claim_twice():
        return await asyncio.gather(*(replica.store.claim(task.id) for replica in replicas))

    replicas = [Replica(link, "claimed") for link in site.links]
    for state in (WAITING, *FINAL):
        site.run(replicas[0].store.save(task := new_task(state)))
        assert sum(site.run(claim_twice())) == (state is WAITING)


def test_after_an_outage_of_any_length_the_holder_has_a_whole_lease_to_renew(site):
    for rounds in range(1, 13):
        holder, other = (Replica(link, f"outage {rounds}") for link in site.links)
        site.run(holder.store.save(task := new_task()))
        site.run(age(site, task.id))
        failed = []
        for number in range(rounds + 5):
            other.link.is_down = number < rounds
            site.seconds += HEARTBEAT
            failed.append(len(site.run(other.store.fail_abandoned())))
        assert failed == [0] * (rounds + 4) + [1]


def test_a_write_that_waited_for_a_connection_starts_a_fresh_lease(site, monkeypatch):
    holder, execute, turns = Replica(site.links[0], "queued"), database._execute, []

    async def queued(*arguments):
        await asyncio.sleep(0.01)
        turns.append(time.time())
        return await execute(*arguments)

    monkeypatch.setattr(database, "_execute", queued)
    site.run(holder.store.save(task := new_task()))
    (row,) = site.run(site.database.execute(TaskRow.__table__.select().where(TaskRow.id == task.id)))
    assert row.updated_at >= turns[0]


def test_a_task_that_was_never_stored_does_not_complete(site):
    replica = Replica(site.links[0], "unstored")
    replica.link.is_down = True
    site.run(replica.work_on(new_task()))
    site.run(replica.stop(COMPLETED))
    told = site.run(replica.told())
    assert (told.status.state, len(told.artifacts)) == (FAILED, 1)


@pytest.mark.parametrize(("is_overtaken", "ending"), [(False, COMPLETED), (True, FAILED)])
def test_a_task_completes_only_once_its_conversation_is_stored(site, caplog, is_overtaken, ending):
    replica = Replica(site.links[0], "remembered")
    task = new_task()
    ours, theirs = (Conversation(link.database, agent="a", owner="", id=task.id) for link in site.links)
    replica.store.take_turn(task.id, ours)
    site.run(replica.work_on(task))
    site.run(ours.load())
    replica.link.is_down = True
    site.run(ours.save({"turn": "ours"}))
    site.run(replica.stop(COMPLETED))
    assert site.run(replica.told()) is None
    replica.store.report_unsaved()
    assert f"will count as failed: {task.id}" in caplog.text

    if is_overtaken:
        site.run(theirs.save({"turn": "theirs"}))
    replica.link.is_down = False
    site.run(replica.store.heartbeat())
    assert site.run(replica.told()).status.state is ending
    assert site.run(theirs.load()) == {"turn": "theirs" if is_overtaken else "ours"}


@pytest.mark.parametrize(("was_stored", "remembered"), [(True, {"turn": 1}), (False, {})])
def test_a_turn_right_after_an_outage_reads_the_one_before_it_unless_that_failed(
    site, was_stored, remembered
):
    replica = Replica(site.links[0], "next turn")
    task = new_task()
    first, second = (Conversation(replica.link.database, agent="a", owner="", id=task.id) for _ in range(2))
    replica.store.take_turn(task.id, first)
    site.run(first.load())
    replica.link.is_down = not was_stored
    site.run(replica.work_on(task))
    replica.link.is_down = True
    site.run(first.save({"turn": 1}))
    site.run(replica.stop(COMPLETED))
    if not was_stored:
        assert site.run(replica.told()).status.state is FAILED

    replica.link.is_down = False
    assert site.run(second.load()) == remembered
    site.run(second.save({"turn": 2}))
    if was_stored:
        site.run(replica.store.heartbeat())
        assert site.run(replica.told()).status.state is COMPLETED
