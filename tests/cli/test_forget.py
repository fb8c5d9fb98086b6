"""`onetree forget` removes one user's text from every store while agents run, and nobody else's."""

import json

import pytest

from onetree.cli import forget
from onetree.tracing.policy.pseudonyms import pseudonym
from tests.harness.client import Caller
from tests.harness.collecting import WAIT, Collecting
from tests.harness.langfuse import Langfuse
from tests.harness.processes import free_port
from tests.harness.traces import agent, chat, store, tool, trace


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


@pytest.mark.parametrize("runtime", ["strands", pytest.param("langchain", marks=pytest.mark.slow)])
def test_of_a_conversation_in_which_several_spoke_only_the_users_own_turns_go(world, models, runtime):
    def say(user, text, **ids):
        caller = Caller(child.url, traced=True, baggage=f"user.id={user}")
        return caller.send(text, contextId="together", **ids)

    def forget_user(user):
        done = world.run("forget", "--user", user, "--yes")
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    child = world.serve(
        "child", "langchain", "--runtime", runtime, **models.env(), ONETREE_STORE="false"
    ).ready()
    say("ann", "Marzipan")
    assert say("di", "vague Praline")["status"]["state"] == "input-required"  # Nobody replies.
    say("bo", f"Liquorice {runtime}")
    assert say("cy", "vague Nougat")["status"]["state"] == "input-required"
    for user, text in (("ann", "Marzipan"), ("di", "Praline"), ("cy", "Nougat")):
        assert "1 task and 0 conversations, and its own 1 turn in shared conversations" in forget_user(user)
        assert files_with(world.home, text) == []
    say("bo", "More")
    assert models.about(f"Liquorice {runtime}")[-1].turn.questions == [f"Liquorice {runtime}", "More"]

    # One user replies to what the agent asked another, so neither that task nor that turn is one user's.
    say("bo", "Fudge", taskId=say("ann", "vague Toffee")["id"])
    assert "2 rows of tasks and conversations in which the text of several users" in forget_user("bo")
    assert (files_with(world.home, "Liquorice"), files_with(world.home, "Toffee")) == ([], ["agents.db"])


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


@pytest.fixture
def collecting(tmp_path, monkeypatch):
    """A running collector, in the home that `forget` looks at."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ONETREE_HOME", str(tmp_path))
    with Collecting(tmp_path, destinations=["backend"]) as running:
        yield running


def forgotten(user=None, session=None, *, is_confirmed=True):
    return forget.forget(user, session, in_langfuse=False, is_confirmed=is_confirmed) == 0


def said(text, *children, user=None):
    return tool("t", *children, attributes={"input.value": text, "user.id": user})


@pytest.mark.fast
@pytest.mark.parametrize("seconds", [0, WAIT], ids=["held", "unsent"])
def test_only_the_users_own_spans_go_from_a_shared_trace(collecting, capsys, seconds):
    anns = said("Marzipan", said("More Marzipan"), user="ann")
    shared = trace(agent("batch", anns, said("Liquorice", said("More Liquorice"), user="bo")))
    collecting.send([*shared, *asked("Is ann there?", "bo"), *asked("Marzipan", "ann", chat())])
    collecting.wait(seconds)
    assert forgotten("ann")
    assert f"Trace {shared[0].trace_id}: the spans of 1 other user." in capsys.readouterr().out
    collecting.wait(WAIT)
    left = sorted(span.attributes.get("input.value", "") for span in collecting.unsent())
    assert left == ["", "Is ann there?", "Liquorice", "More Liquorice"]
    assert files_with(collecting.home, "Marzipan") == []


@pytest.mark.fast
@pytest.mark.parametrize("held", [0, 1])
def test_a_trace_goes_from_both_files_if_one_of_them_names_the_user(collecting, held):
    spans = asked("Marzipan", "ann", said("More Marzipan"))
    collecting.send([spans.pop(held)])
    store(collecting.home, spans)
    assert forgotten("ann")
    assert files_with(collecting.home, "Marzipan") == []


@pytest.mark.fast
def test_spans_that_the_collector_stores_while_the_question_is_open_go_too(collecting, monkeypatch):
    collecting.send(asked("Marzipan", "ann"))
    monkeypatch.setattr("sys.stdin.isatty", lambda: True)
    monkeypatch.setattr("typer.confirm", lambda *_, **__: collecting.wait())
    assert forgotten("ann", is_confirmed=False)
    assert (collecting.stored(), files_with(collecting.home, "Marzipan")) == ([], [])


@pytest.mark.fast
def test_it_reports_the_traces_that_it_cannot_tell_from_the_users(collecting, monkeypatch, capsys):
    monkeypatch.setenv("ONETREE_PSEUDONYM_KEY", "the agents' key")
    store(collecting.home, asked("Marzipan", pseudonym("ann")), asked("Who knows?", "[redacted]"))
    monkeypatch.delenv("ONETREE_PSEUDONYM_KEY")
    assert forgotten("ann")
    shown = capsys.readouterr().out
    assert "1 trace whose user is [redacted]" in shown
    assert "1 trace whose user has a pseudonym" in shown

    monkeypatch.setenv("ONETREE_PSEUDONYM_KEY", "the agents' key")
    assert forgotten("ann")
    assert "pseudonym" not in capsys.readouterr().out
    assert [span.user for span in collecting.stored()] == ["[redacted]"]


def test_langfuse_keeps_a_shared_trace_that_no_local_store_has(collecting, monkeypatch, capsys):
    shared = trace(agent("batch", said("Marzipan", user="ann"), said("Liquorice", user="bo")))
    with Langfuse() as langfuse:
        for name, value in langfuse.env.items():
            monkeypatch.setenv(name, value)
        langfuse.spans += [*shared, *asked("Marzipan", "ann")]
        assert forget.forget("ann", None, in_langfuse=True, is_confirmed=True) == 0
        assert {span.trace_id for span in langfuse.spans} == {shared[0].trace_id}
    assert f"others' spans too: {shared[0].trace_id}" in capsys.readouterr().out


@pytest.mark.fast
def test_it_names_the_other_sessions_of_a_sessions_trace(collecting, capsys):
    store(collecting.home, trace(agent("parent", agent("child", attributes={"session.id": "its-own"}))))
    assert forgotten(session="s1")
    assert "the spans of 1 other session: its-own." in capsys.readouterr().out
    assert [span.session for span in collecting.stored()] == ["its-own"]
