"""The children's MCP servers: the built-in search, and others in its place."""

import ast
import sys
import tomllib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.docs_search import misses
from onetree.agents.docs import passages
from onetree.agents.docs.index import Index
from onetree.agents.docs.passages import KEYWORDS_FILE, LIBRARIES
from tests.harness.client import Caller, text_of
from tests.harness.processes import free_port
from tests.harness.waiting import eventually

PROGRAMS = Path(__file__).with_name("programs")

OTHER_SERVER = PROGRAMS / "other_server.py"


@pytest.fixture(scope="module")
def index(offline):
    return Index("strands", offline.home)


def test_the_first_passage_is_right_for_nine_in_ten_of_the_questions_that_it_was_tuned_on(offline):
    assert len(misses("tuning", offline.home)) <= 3
    assert len(misses("regression", offline.home)) <= 8


@pytest.mark.parametrize("library", LIBRARIES)
def test_each_entry_of_the_keywords_names_one_passage(offline, library):
    rows = Index(library, offline.home)._db.execute("SELECT source FROM passages")
    sources = [f".{source}" for (source,) in rows]
    ends = tomllib.loads(KEYWORDS_FILE.read_text(encoding="utf-8"))[library]
    assert [end for end in ends if sum(source.endswith(f".{end}") for source in sources) != 1] == []


def test_a_source_is_read_whatever_the_garbage_does_meanwhile():
    class Garbage:
        def __del__(self):
            ast.parse("a + b")  # As the printing of a traceback does.

    garbage = Garbage()
    garbage.itself = garbage
    del garbage
    assert len(passages._parse(b"x = [1]\n" * 5000).body) == 5000


def test_a_class_is_quoted_with_its_arguments_and_a_name_that_is_spelled_out_comes_first(index):
    (passage,) = index.search("What is the host of OllamaModel?", 1)
    assert passage.source == "strands.models.ollama.OllamaModel"
    assert "host: The address of the Ollama server" in passage.text
    assert index.search("How do I save history with LocalFileStorage?")[0].source.endswith("LocalFileStorage")


@pytest.mark.parametrize(
    ("question", "source"),
    [
        ("custom tool", "decorator.tool"),
        ("hooks", "strands.hooks"),
        ("What is Strands?", "Overview"),
        ("Strandsとは？", "Overview"),
    ],
)
def test_the_few_words_that_a_model_sends_find_their_namesake(index, question, source):
    assert index.search(question)[0].source.endswith(source)


def test_typos_are_forgiven_and_current_api_comes_before_deprecated(offline):
    search = Index("langchain", offline.home).search
    best = search("trm mesages in langchian")[0]
    assert best.source.endswith(".trim_messages")
    assert best.text.startswith("Trim messages to be below")
    assert search("How do I stream in LangGraph?")[0].source.endswith("Pregel.stream")
    sources = [passage.source for passage in search("How does streaming work in LangGraph?")]
    assert [("stream" in s.lower(), "deprecat" in s.lower()) for s in sources] == [(True, False)] * 3


@pytest.mark.parametrize("question", ["What is the capital of France?", "Tell me a joke", "今日の天気は？"])
def test_a_word_that_is_there_by_chance_finds_nothing(offline, index, question):
    assert index.search(question) == Index("langchain", offline.home).search(question) == []


def test_the_index_is_built_once_and_again_if_it_is_damaged(tmp_path, index, monkeypatch):
    monkeypatch.setattr("onetree.agents.docs.index.read_library", lambda _: index.search("hooks", 20))
    first = Index("strands", tmp_path).search("hooks")
    assert first
    (file,) = (tmp_path / "indexes").iterdir()
    built = file.stat().st_mtime_ns
    assert (Index("strands", tmp_path).search("hooks"), file.stat().st_mtime_ns) == (first, built)
    file.write_bytes(file.read_bytes()[:5000])
    assert Index("strands", tmp_path).search("hooks") == first


@given(
    st.lists(st.sampled_from(['"', "*", "NEAR(", "OR", "name:", "-", "tool", "ツール"]) | st.text()).map(
        " ".join
    )
)
def test_no_question_is_read_as_a_query_language(index, question):
    assert len(index.search(question)) <= 3


@pytest.mark.parametrize("by", ["command", "url"])
def test_another_server_takes_its_place_and_learns_no_session(world, by):
    (file := world.folder / "other server.py").symlink_to(OTHER_SERVER)
    target = f"{sys.executable} '{file}'"
    if by == "url":
        other = world.start(sys.executable, file, port := free_port())
        eventually(lambda: "running on" in other.log)
        target = f"http://127.0.0.1:{port}/mcp"
    (child,) = world.children("strands", ONETREE_STRANDS_MCP=target, ONETREE_TOKEN="secret-token")
    caller = Caller(child.url, "secret-token", traced=True, session="private-session")
    phrase, meta, token = text_of(caller.send("hooks")).split(" | ")
    assert (phrase, token) == ("hooks", "None")
    assert caller.trace_id in meta
    assert "private-session" not in meta


def test_a_server_that_does_not_start_is_named(world):
    done = world.run("child", "strands", "--port", 0, ONETREE_STRANDS_MCP="no-such-program --flag")
    assert done.returncode == 1
    assert done.stderr.count("\n") == 1
    assert "Check ONETREE_STRANDS_MCP" in done.stderr
