"""Tasks and conversations in SQLite and PostgreSQL: crashes, retention and replicas."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.harness.client import Caller, message, note_of, states, text_of, until_first_chunk, words
from tests.harness.doubles import Double
from tests.harness.processes import World
from tests.harness.waiting import eventually

pytestmark = pytest.mark.peer

ENDLESS = "words=600 pause=0.1"


def sql(world, statement, *values):
    with closing(sqlite3.connect(world.home / "agents.db", isolation_level=None)) as database:
        return database.execute(statement, values).fetchall()


def test_a_task_is_written_once_per_state_and_not_per_chunk(llm):
    sql(llm, "CREATE TABLE writes (task)")
    for event in ("INSERT", "UPDATE OF status"):
        sql(
            llm,
            f"CREATE TRIGGER '{event}' AFTER {event} ON onetree_tasks BEGIN INSERT INTO writes VALUES (new.id); END",
        )
    try:
        task = Caller(llm.strands.url).send("words=30 pause=0.02")
        assert sql(llm, "SELECT count(*) FROM writes WHERE task = ?", task["id"]) == [(3,)]
    finally:
        for made in ("TRIGGER 'INSERT'", "TRIGGER 'UPDATE OF status'", "TABLE writes"):
            sql(llm, f"DROP {made}")


def test_after_a_crash_a_working_task_fails_and_a_waiting_one_resumes(world, models):
    world.env |= {**models.env(), "ONETREE_WEBHOOK_HOSTS": "127.0.0.1", "ONETREE_HEARTBEAT_SECONDS": 0.5}
    (child,) = world.children("strands")
    caller = Caller(child.url)
    with Double() as hook:
        done, waiting = caller.send("hooks"), caller.send("vague")
        cut = caller.start(ENDLESS, {"url": hook.url})
        eventually(lambda: len(hook.requests) == 2)
        child.kill()
        child.wait(30)
        world.serve("child", "strands", port=child.port).ready()
        eventually(lambda: len(hook.requests) == 3, "the webhook, although nobody asks for the task")
    for told in (hook.requests[2].json, caller.call("tasks/get", {"id": cut["id"]})):
        assert (told["status"]["state"], note_of(told)) == (
            "failed",
            "The agent stopped while it was working on this task.",
        )
    assert caller.call("tasks/get", {"id": done["id"]}) == done
    assert text_of(caller.send("hooks", taskId=waiting["id"])) == words(5)


def test_what_is_past_the_retention_limit_goes_while_a_working_task_stays(world, models):
    (child,) = world.children(
        "strands", **models.env(), ONETREE_WEBHOOK_HOSTS="127.0.0.1", ONETREE_RETENTION_DAYS=1 / 86400
    )
    caller = Caller(child.url)
    with Double() as hook:
        working, old = caller.start(ENDLESS), caller.start("hooks", {"url": hook.url})
        eventually(lambda: len(hook.requests) == 3)
    eventually(lambda: "error" in caller.post("tasks/get", {"id": old["id"]}).json(), "the old task to go")
    eventually(lambda: not sql(world, "SELECT id FROM onetree_conversations"), "its conversation to go")
    assert sql(world, "SELECT task_id FROM onetree_webhooks") == []
    assert sql(world, "SELECT id FROM onetree_tasks") == [(working["id"],)]
    caller.call("tasks/cancel", {"id": working["id"]})


def test_a_database_of_a_newer_format_is_left_alone(world):
    sql(world, "CREATE TABLE onetree_format AS SELECT 3 AS version")
    done = world.run("parent", "hooks")
    assert (done.returncode, done.stderr) == (
        1,
        "The database has format 3, but this onetree reads 2. Upgrade onetree.\n",
    )
    assert sql(world, "SELECT name FROM sqlite_master") == [("onetree_format",)]


@pytest.fixture(scope="module")
def replicas(tmp_path_factory, indexes, models, postgresql):
    """Two, which start at the same moment on an empty database."""
    env = {
        **models.env(),
        "ONETREE_DATABASE_URL": f"{postgresql.url}?sslmode=disable&application_name=onetree",
        "ONETREE_WEBHOOK_HOSTS": "127.0.0.1",
    }
    with World(tmp_path_factory.mktemp("replicas"), indexes, **env) as world:
        yield [Caller(child.url) for child in world.children("strands", "strands")]


def test_two_replicas_serve_alternate_turns(replicas, models):
    questions = ["alternate", "二番目 \0", "third", "fourth"]
    for number, question in enumerate(questions):
        task = replicas[number % 2].send(question, contextId="c" * 200)
        assert replicas[1 - number % 2].call("tasks/get", {"id": task["id"]}) == task
    assert models.about("alternate")[-1].turn.questions == questions


def test_of_two_turns_at_once_at_two_replicas_none_is_answered_and_then_forgotten(replicas, models):
    def send(number):
        return replicas[number].send(f"together-{number} delay=0.5", contextId="together")

    with ThreadPoolExecutor(2) as pool:
        ends = [task["status"]["state"] for task in pool.map(send, range(2))]
    replicas[0].send("afterwards", contextId="together")
    assert sorted(ends) == ["completed", "failed"]
    remembered = models.about("together-")[-1].turn.questions
    assert remembered == [f"together-{ends.index('completed')} delay=0.5", "afterwards"]


def test_one_replica_asks_back_and_the_other_takes_the_reply_and_pushes(replicas, models):
    with Double() as hook:
        task = replicas[0].start("vague across", {"url": hook.url})
        eventually(lambda: replicas[1].state(task) == "input-required" and len(hook.requests) == 3)
        assert text_of(replicas[1].send("hooks", taskId=task["id"])) == words(5)
        eventually(lambda: hook.requests[-1].json["status"]["state"] == "completed")
    assert models.about("vague across")[-1].turn.results == ["hooks"]


def test_the_other_replica_can_cancel_a_task_but_not_add_to_it(replicas, models):
    with replicas[0].stream(f"far-cancel {ENDLESS}") as events:
        task = until_first_chunk(events)["taskId"]
        assert replicas[1].error("message/send", message("more", taskId=task)) == -32004
        assert replicas[1].call("tasks/cancel", {"id": task})["status"]["state"] == "canceled"
        assert states(events)[-1] == "canceled"
    eventually(lambda: models.about("far-cancel")[-1].hung_up, "the model call to stop")


def test_resubscribing_at_the_other_replica_gives_the_whole_answer_once(replicas):
    resumed = replicas[0].start("hooks", taskId=replicas[0].send("vague")["id"])
    for task in (resumed, replicas[0].start("words=10 pause=0.05")):
        with replicas[1].events("tasks/resubscribe", {"id": task["id"]}) as stream:
            events = list(stream)
        assert (states(events)[-1], text_of(*events)) == (
            "completed",
            text_of(replicas[0].call("tasks/get", {"id": task["id"]})),
        )


def test_two_replies_at_two_replicas_resume_a_task_once(replicas, models):
    task = replicas[0].send("vague raced words=10 pause=0.1")
    with ThreadPoolExecutor(2) as pool:
        replies = list(
            pool.map(
                lambda each: each.post("message/send", message("hooks", taskId=task["id"])).json(), replicas
            )
        )
    assert sorted("result" in reply for reply in replies) == [False, True]
    assert len(models.about("vague raced")) == 2


def test_an_outage_of_the_database_is_named_and_then_passes(replicas, postgresql):
    task = replicas[0].send("hooks")
    postgresql.stop()
    try:
        error = replicas[0].post("tasks/get", {"id": task["id"]}).json()["error"]
        failed = replicas[0].send("hooks")
    finally:
        postgresql.start()
    said = "The agent's database is not available. Try again later."
    assert (error, note_of(failed)) == ({"code": -32603, "message": said}, said)
    assert [each.state(task) for each in replicas] == ["completed", "completed"]


@pytest.mark.parametrize(
    ("change", "code", "said"),
    [
        (lambda url: url + "-missing", 1, 'database "postgres-missing" does not exist'),
        (lambda url: url.replace("agents@", "other:hidden@"), 1, 'role "other" does not exist'),
        (lambda url: url + "?unknown=1", 1, "unknown"),
        (lambda url: url + "?sslmode=maybe", 1, "sslmode"),
        (lambda url: url.replace("postgresql", "mysql"), 2, "must be postgresql://"),
    ],
)
def test_a_wrong_database_url_is_one_line(world, postgresql, change, code, said):
    done = world.run("parent", "hooks", ONETREE_DATABASE_URL=change(postgresql.url))
    (line,) = done.stderr.splitlines()
    assert (done.returncode, said in line, "ONETREE_DATABASE_URL" in line, "hidden" in line) == (
        code,
        True,
        True,
        False,
    )
