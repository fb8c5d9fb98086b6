"""A database that a release wrote in format 1 opens whole, in SQLite and in PostgreSQL."""

import asyncio
import sqlite3
from contextlib import closing

import pytest
from sqlalchemy import inspect, select

from onetree.agents.storage import migrations
from onetree.agents.storage.database import Database
from onetree.agents.storage.tables import Base, TaskRow
from onetree.errors import Problem
from onetree.settings import Settings
from tests.harness.client import Caller, note_of, text_of
from tests.harness.client_1_0 import NewCaller, state_of
from tests.harness.doubles import Double
from tests.harness.environments import FOLDER
from tests.harness.postgresql import PostgreSQL
from tests.harness.releases import LATEST, WITH_STORES, as_released, start, unpacked
from tests.harness.waiting import eventually

pytestmark = pytest.mark.peer

AGENT = FOLDER / "kit_agent.py"
ASK_BACK = "tck-input-required"


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request, tmp_path):
    if request.param == "sqlite":
        yield f"sqlite:///{tmp_path}/agents.db"
    else:
        with PostgreSQL() as postgresql:
            yield postgresql.url


def released_child(world, commit, url):
    world.env |= {"ONETREE_DATABASE_URL": url, "ONETREE_WEBHOOK_HOSTS": "127.0.0.1"}
    release = unpacked(commit, world.folder / "release")
    return start(world, "-m", "onetree", "child", AGENT, **as_released(world, release)).ready()


def shape_and_tasks(url):
    """Each table's columns and indexes, and the rows of the tasks."""

    def shape(connection):
        found = inspect(connection)
        return {
            table: (
                {column["name"]: column["nullable"] for column in found.get_columns(table)},
                {index["name"]: index["column_names"] for index in found.get_indexes(table)},
            )
            for table in Base.metadata.tables
        }

    async def read():
        database = Database(Settings(database_url=url))
        async with database.opened():
            rows = await database.execute(select(TaskRow.__table__))
            async with database.engine.connect() as connection:
                return await connection.run_sync(shape), rows

    return asyncio.run(read())


@pytest.mark.parametrize("commit", WITH_STORES)
def test_tasks_and_webhooks_go_on_where_they_were(world, url, commit):
    then = released_child(world, commit, url)
    old = Caller(then.url)
    with Double() as old_hook, Double() as new_hook:
        finished = old.send("A \0 in the text")
        waiting = old.send("Hi", messageId=ASK_BACK)
        config = {"taskId": waiting["id"], "pushNotificationConfig": {"url": old_hook.url}}
        old.call("tasks/pushNotificationConfig/set", config)
        if commit == LATEST:
            webhook = {"taskId": waiting["id"], "url": new_hook.url}
            NewCaller(then.url).call("CreateTaskPushNotificationConfig", webhook)
        working = old.start("Hi", messageId="test-resubscribe-message-id")
        then.kill()
        then.wait(30)

        # Two replicas start at once, and only one of them may migrate.
        replicas = world.children(AGENT, AGENT, ONETREE_HEARTBEAT_SECONDS=0.5)
        caller, new = Caller(replicas[0].url), NewCaller(replicas[1].url)
        assert caller.call("tasks/get", {"id": finished["id"]}) == finished
        assert caller.call("tasks/get", {"id": waiting["id"]}) == waiting
        eventually(lambda: caller.state({"id": working["id"]}) == "failed", "the task that was cut off")
        assert "stopped while" in note_of(caller.call("tasks/get", {"id": working["id"]}))
        listed = new.call("ListTasks", {})["tasks"]
        assert [task["id"] for task in listed] == [working["id"], waiting["id"], finished["id"]]
        assert new.call("ListTasks", {"status": "TASK_STATE_INPUT_REQUIRED"})["totalSize"] == 1

        done = new.send(taskId=waiting["id"])
        assert text_of(done) == "Hello"
        eventually(
            lambda: "completed" in [state_of(each.json) for each in old_hook.requests], "a push in 0.3"
        )
        if commit == LATEST:
            eventually(lambda: {"task": done} in [each.json for each in new_hook.requests], "a push in 1.0")

    migrated, rows = shape_and_tasks(url)
    assert migrated == shape_and_tasks(f"sqlite:///{world.folder}/fresh.db")[0]
    assert all(row.state == row.status.state.value for row in rows)


def test_a_migration_that_breaks_off_leaves_format_1_as_it_was(world, monkeypatch):
    def dump():
        with closing(sqlite3.connect(world.folder / "agents.db")) as db:
            return list(db.iterdump())

    def fail(connection):
        raise Problem("The power went.")

    url = f"sqlite:///{world.folder}/agents.db"
    then = released_child(world, LATEST, url)
    Caller(then.url).send("Hi")
    then.terminate()
    then.wait(30)
    before = dump()
    with monkeypatch.context() as broken, pytest.raises(Problem, match="The power went"):
        broken.setattr(migrations, "_fill_webhook_versions", fail)
        shape_and_tasks(url)
    assert dump() == before
    assert len(shape_and_tasks(url)[1]) == 1
