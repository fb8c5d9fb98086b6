"""`/good`, `/bad` and `onetree feedback` score an answer in Langfuse."""

import re
import shlex

import pytest

from onetree.analysis import feedback
from onetree.errors import Problem
from onetree.settings import Settings
from onetree.tracing.span import Span
from tests.harness.langfuse import PROJECT
from tests.harness.processes import free_port

TRACE = "0123456789abcdef" * 2
QUESTION = "What day is it today?"  # The parent answers this without a child.


@pytest.fixture
def langfuse(langfuse):
    """It has one trace, which is in no store."""
    langfuse.spans.append(Span(TRACE, "ab" * 8, None, "invoke_agent parent", 1, 2))
    return langfuse


def scores(langfuse):
    return [(score["traceId"], score["value"], score["comment"]) for score in langfuse.scores.values()]


def test_the_chat_scores_its_last_answer_and_a_change_of_mind_updates_the_score(world, langfuse):
    world.env |= langfuse.env
    lines = [
        "/good",
        QUESTION,
        "/bad Too short",
        "/GOOD",
        QUESTION,
        "/bad: 違う password=hunter22",
        "/goodbye",
    ]
    done = world.run("parent", stdin="\n".join(lines), LANGFUSE_TRACING_ENVIRONMENT="staging")
    assert done.stderr.splitlines() == [
        "There is no traced answer to score. Ask a question first.",
        "There is no command /goodbye. Type /help.",
    ]
    first, second = re.findall(r"^trace (\w{32})", done.stdout, re.M)
    assert f"Scored trace {first} as good.\n" in done.stdout
    assert scores(langfuse) == [(first, 1, ""), (second, 0, "違う password=[redacted]")]

    for name, verdict in ((first[:8], "BAD"), (f"{langfuse.url}/project/{PROJECT}/traces/{second}", "good")):
        assert world.run("feedback", name, verdict, "on", "reflection").returncode == 0
    assert scores(langfuse) == [(first, 0, "on reflection"), (second, 1, "on reflection")]
    assert {(s["name"], s["dataType"], s["environment"]) for s in langfuse.scores.values()} == {
        ("user-feedback", "BOOLEAN", "staging")
    }


@pytest.mark.parametrize(
    ("env", "comment"),
    [
        ({"ONETREE_REDACT": r"ACME-\d+"}, "[redacted] and [redacted]"),
        ({"ONETREE_CAPTURE_CONTENT": "false"}, ""),
    ],
)
def test_a_comment_is_masked_like_a_span(world, langfuse, env, comment):
    said = f"ACME-77 and {langfuse.env['LANGFUSE_SECRET_KEY']}"
    done = world.run("feedback", TRACE, "bad", said, **langfuse.env, **env)
    assert scores(langfuse) == [(TRACE, 0, comment)]
    assert ("comment was left out" in done.stdout) == (not comment)


@pytest.mark.parametrize(
    ("env", "code", "cause"),
    [
        ({"LANGFUSE_PUBLIC_KEY": None, "LANGFUSE_SECRET_KEY": None}, 2, "Set LANGFUSE_PUBLIC_KEY"),
        ({"LANGFUSE_SECRET_KEY": "sk-lf-wrong"}, 2, "refused the keys"),
        ({"LANGFUSE_TRACING_ENABLED": "false"}, 2, "LANGFUSE_TRACING_ENABLED is false"),
        ({"LANGFUSE_BASE_URL": f"http://127.0.0.1:{free_port()}"}, 1, "Cannot reach Langfuse"),
    ],
)
def test_a_score_that_was_not_sent_comes_with_the_command_that_sends_it(world, langfuse, env, code, cause):
    world.env |= langfuse.env
    done = world.run("feedback", TRACE, "bad", "--", "-1: it's $HOME,\npassword=hunter22", **env)
    assert (done.returncode, done.stdout, langfuse.scores) == (code, "", {})
    assert done.stderr.startswith("The score was not sent.")
    assert cause in done.stderr
    assert world.run(*shlex.split(done.stderr.partition("Then run: onetree")[2])).returncode == 0
    assert scores(langfuse) == [(TRACE, 0, "-1: it's $HOME, password=[redacted]")]


def test_without_keys_the_chat_goes_on_and_a_trace_that_langfuse_lacks_is_not_scored(
    world, langfuse, monkeypatch
):
    done = world.run("parent", stdin=f"{QUESTION}\n/good\n{QUESTION}")
    first, _ = re.findall(r"^trace (\w{32})", done.stdout, re.M)
    assert re.fullmatch(
        rf"The score was not sent\. .* Then run: onetree feedback {first} good\n", done.stderr
    )
    monkeypatch.setenv("ONETREE_HOME", str(world.home))
    monkeypatch.setattr(feedback, "_WAITS", (0, 0))
    with pytest.raises(Problem, match=f"has no trace {first}") as refusal:
        feedback.send_feedback(Settings(**langfuse.env), first, "good", "")
    assert (refusal.value.exit_code, langfuse.scores) == (1, {})


def test_langfuse_3_gets_the_score_though_it_cannot_tell_whether_it_has_the_trace(world, langfuse):
    langfuse.version = 3
    said = world.run("feedback", TRACE, "good", **langfuse.env).stdout
    assert (said.startswith("Sent the score good, but"), scores(langfuse)) == (True, [(TRACE, 1, "")])


@pytest.mark.parametrize("arguments", [("last", "good"), (TRACE, "fine"), (TRACE, "bad", "x" * 3001)])
def test_wrong_usage_sends_nothing(world, langfuse, arguments):
    assert (world.run("feedback", *arguments, **langfuse.env).returncode, langfuse.requests) == (2, [])
