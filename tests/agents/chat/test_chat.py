"""The chat's prompt and commands, and `--each`."""

import json
import re
import sqlite3
import stat
from contextlib import closing
from pathlib import Path

import pytest

from onetree.agents.chat.replies import read_line
from onetree.agents.commands.each import read_questions
from onetree.errors import UsageProblem
from tests.harness.models import TOKENS_PER_CALL
from tests.harness.terminal import Terminal
from tests.harness.waiting import eventually


@pytest.mark.parametrize(
    ("line", "is_reply"),
    [
        ("structured output", True),
        ("hooks?", True),
        ("how to trim messages", True),
        ("the second one, please", True),
        ("構造化出力です", True),
        ("How do I define a tool in Strands?", False),
        ("how do i define a tool in strands", False),
        ("And hooks in Strands?", False),
        ("Strandsで構造化出力を使うには？", False),
        ("フックについて教えて", False),
    ],
)
def test_a_whole_question_is_no_reply(line, is_reply):
    assert read_line(line) == (line, is_reply)
    assert (read_line(f"/Reply  {line}"), read_line(f"/ask {line}")) == ((line, True), (line, False))


def test_the_prompt_shows_who_waits_and_a_new_question_goes_to_its_own_expert(offline):
    offline.ask("langchain", "--session", "waits")
    opened = offline.folder / "opened"
    browser = f"sh -c 'echo $0 > {opened}' %s"
    with Terminal(offline, "parent", "--session", "waits", NO_COLOR="1", BROWSER=browser) as terminal:
        terminal.expect("The parent can ask: strands-expert, langchain-expert.")
        terminal.expect("reply to langchain-expert> ")
        terminal.type("How do I create a custom tool in Strands?\r")
        trace_id = terminal.expect(r"traces/(\w{32})")[1]
        answered = len(terminal.output)
        terminal.expect("> ")
        terminal.type("/show\r")
        address = terminal.expect(r"file://\S+\.html")[0]
        eventually(lambda: opened.exists() and opened.read_text() == f"{address}\n")
    assert "reply to" not in terminal.output[answered:]
    assert {span.service for span in offline.stored(trace_id)} == {"parent", "strands-expert", "strands-docs"}
    page = Path(address.removeprefix("file://"))
    assert trace_id in page.read_text()
    assert stat.S_IMODE(page.stat().st_mode) == 0o600


def test_tree_is_a_switch_and_reply_and_ask_overrule_the_wording(llm, models):
    lines = ["/show", "/reply", "/tree", "vague overruled", "/reply Why is it slow?", "/tree off"]
    lines += ["vague again", "/TREE", "/ask hooks"]
    done = llm.run("parent", stdin="\n".join(lines))
    assert done.stderr.splitlines() == [
        "There is no trace to show. Ask a question first.",
        "Type your text after /reply, on the same line.",
    ]
    *answers, _ = done.stdout.split("Langfuse:")
    assert ["invoke_agent parent" in answer for answer in answers] == [False, False, False, True]
    turns = [each.turn for each in models.about("overruled") if "search_docs" in each.turn.tools]
    assert turns[1].results == ["Why is it slow?"]
    assert turns[-1].questions[-1] == "hooks"


def test_a_turn_that_the_database_refused_is_stored_before_the_next(llm, models):
    with closing(sqlite3.connect(llm.home / "agents.db")) as db:
        db.executescript("""
            CREATE TABLE refusals (id);
            CREATE TRIGGER refuse BEFORE INSERT ON onetree_conversations
            WHEN NEW.id = 'refused' AND (SELECT count(*) FROM refusals) < 3
            BEGIN INSERT INTO refusals VALUES (1); SELECT RAISE(FAIL, 'disk full'); END;
        """)
        done = llm.run("parent", "--session", "refused", stdin="Refused at first\nAnd then\n")
        db.executescript("DROP TRIGGER refuse; DROP TABLE refusals;")
    assert "disk full" in done.stdout + done.stderr
    assert models.about("Refused at first")[-1].turn.questions == ["Refused at first", "And then"]


def test_each_line_has_a_fresh_conversation_and_an_object_of_its_own(llm, models):
    questions = ["vague each-1", "each-2 strands and langchain", "each-3 fail"]
    done = llm.run("parent", "--each", "-", "--json", stdin="\n\n".join(questions))
    found = [json.loads(line) for line in done.stdout.splitlines()]
    assert [(each["question"], each["state"], each["agents"]) for each in found] == [
        (questions[0], "input-required", ["strands-expert"]),
        (questions[1], "ok", ["langchain-expert", "strands-expert"]),
        (questions[2], "error", ["strands-expert"]),
    ]
    assert found[1]["tokens"] == len(models.about("each-2")) * TOKENS_PER_CALL
    assert {tuple(each.turn.questions) for each in models.about("each-2")} == {(questions[1],)}
    assert len({each["session_id"] for each in found}) == 3
    assert all(each["answer"] and each["url"].endswith(each["trace_id"]) for each in found)
    assert done.returncode == 1
    assert re.fullmatch(r"Question 3: strands-expert's task ended as failed.*\n", done.stderr)


def test_without_the_whole_trace_there_is_a_state_but_no_count_of_tokens(llm, tmp_path):
    found = llm.ask("hooks", ONETREE_HOME=tmp_path)
    assert (found["state"], found["agents"], found["tokens"]) == ("ok", ["strands-expert"], None)


def test_each_shows_a_progress_bar_and_ctrl_c_ends_the_run(llm, models, tmp_path):
    (file := tmp_path / "questions.txt").write_text("bar-1\nbar-2 words=600 pause=0.1\nbar-3")
    with Terminal(llm, "parent", "--each", file) as terminal:
        terminal.expect("ok · strands-expert · 600 tokens")
        terminal.expect("━.*1/3 bar-2")
        eventually(lambda: len(models.about("bar-2")) == 4)
        terminal.type("\x03")
        terminal.expect("Asked 2 of 3: 1 ok, 1 cancelled.")
        assert terminal.process.wait(30) == 1
    assert models.about("bar-3") == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_of_questions_is_read_however_it_was_saved(tmp_path, encoding):
    (file := tmp_path / "questions.txt").write_bytes(" Hooks? \r\n\r\nツールとは？".encode(encoding))
    assert read_questions(str(file)) == ["Hooks?", "ツールとは？"]


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (None, "Cannot read"),
        (b" \n", "has no questions"),
        ("ツール".encode("cp932"), "is not UTF-8"),
        (b"Hooks?\n" + b"x" * 100_001, "Line 2 of"),
        (b"x\n" * (6 << 20), "over 10 MB"),
    ],
    ids=range(5),
)
def test_a_bad_file_of_questions_is_refused(tmp_path, data, said):
    if data:
        (tmp_path / "questions.txt").write_bytes(data)
    with pytest.raises(UsageProblem, match=said):
        read_questions(str(tmp_path / "questions.txt"))
