"""`onetree forget` removes one user's text from every store while agents run, and nobody else's."""

import json
from contextlib import closing

import pytest

from onetree.export import erasure
from onetree.export.erasure import Subject
from onetree.export.store import Store
from tests.harness.langfuse import Langfuse
from tests.harness.processes import free_port
from tests.harness.traces import agent, chat, store, trace


def files_with(home, text):
    return sorted(
        file.name for file in home.iterdir() if file.is_file() and text.encode() in file.read_bytes()
    )


def asked(question, user, *children, **options):
    return trace(agent("parent", *children, attributes={"input.value": question, "user.id": user}), **options)


def questions(world):
    return sorted(each["question"] for each in json.loads(world.run("list", "--json").stdout))


def test_a_user_is_forgotten_everywhere_while_the_agents_run(world):
    with Langfuse() as langfuse:
        world.env |= langfuse.env | {"ONETREE_EXPORT_INTERVAL": 0.1}
        world.children("strands")
        ann = world.ask("What is a hook in Strands? Marzipan", "--user", "ann", "--session", "one")
        bo = world.ask("What is a hook in Strands? Liquorice", "--user", "anna", "--session", "one")
        langfuse.trace(ann["trace_id"])
        langfuse.trace(bo["trace_id"])
        assert len(questions(world)) == 2
        assert {name.partition(".")[0] for name in files_with(world.home, "Marzipan")} == {"agents", "traces"}

        unasked = world.run("forget", "--user", "ann", "--langfuse")
        assert (unasked.returncode, "Pass --yes" in unasked.stderr) == (2, True)
        assert "agents.db: 1 task and 2 conversations" in unasked.stdout
        assert len(questions(world)) == 2

        done = world.run("forget", "--user", "ann", "--langfuse", "--yes")
        assert (done.returncode, done.stderr) == (0, "")
        assert files_with(world.home, "Marzipan") == files_with(world.home, "marzipan") == []
        assert {span.trace_id for span in langfuse.spans} == {bo["trace_id"]}
        assert {name.partition(".")[0] for name in files_with(world.home, "Liquorice")} == {
            "agents",
            "traces",
        }

        again = world.run("forget", "--user", "ann", "--yes")
        assert (again.returncode, again.stdout.splitlines()[0]) == (0, "Nothing of that user was found.")
        assert world.ask("What is a tool in Strands?", "--user", "anna")["state"] == "ok"
        assert len(questions(world)) == 2


def test_it_says_what_it_could_not_reach_and_clears_the_rest(world):
    store(world.home, asked("Marzipan", "ann"), trace(agent("parent")))
    (world.home / "history").write_text("+Marzipan\n")
    nowhere = f"127.0.0.1:{free_port()}"
    keys = {
        "LANGFUSE_BASE_URL": f"http://{nowhere}",
        "LANGFUSE_PUBLIC_KEY": "pk",
        "LANGFUSE_SECRET_KEY": "sk",
    }
    database = f"postgresql://me:hunter2@{nowhere}/agents"
    done = world.run("forget", "--user", "ann", "--langfuse", "--yes", **keys, ONETREE_DATABASE_URL=database)
    assert done.returncode == 1
    assert "Could not reach Langfuse" in done.stderr
    assert "Could not reach ONETREE_DATABASE_URL" in done.stderr
    assert "hunter2" not in done.stdout + done.stderr
    assert "1 trace with no user" in done.stdout
    assert "history: the lines typed in the chat" in done.stdout
    assert files_with(world.home, "Marzipan") == ["history"]


@pytest.mark.parametrize(
    "arguments", [(), ("--user", "a", "--session", "b"), ("--user", " "), ("--user", "[redacted]")]
)
def test_an_id_that_names_nobody_is_refused(world, arguments):
    assert world.run("forget", "--yes", *arguments).returncode == 2


@pytest.mark.fast
def test_only_the_users_own_spans_go_from_a_shared_trace_and_from_the_outbox(tmp_path):
    shared = asked("For both", "bo", chat(attributes={"user.id": "ann", "input.value": "Marzipan"}))
    store(tmp_path, shared, asked("Is ann there?", "bo"), asked("Marzipan", "ann", chat()))
    with closing(Store(tmp_path)) as opened:
        with opened.file.writing() as db:
            db.execute("INSERT INTO unsent (span, destination) SELECT id, 'backend' FROM spans")
        erasure.delete_spans(opened, erasure.find_spans(opened, Subject("user", ("ann",))))
        erasure.rewrite(opened.path)
        assert (len(opened.latest()), opened.count_unsent()) == (2, 2)
        assert files_with(tmp_path, "Marzipan") == []
