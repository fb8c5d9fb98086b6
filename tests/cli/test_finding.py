"""From "something went wrong" to the cause: `list` with its filters, `show --span`, and what it all cost."""

import json
import sqlite3
import time
from contextlib import closing
from datetime import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from inline_snapshot import snapshot

from onetree.analysis import index
from onetree.analysis.cost import cost_of
from onetree.analysis.index import Summary, TraceIndex, Wanted
from onetree.analysis.tree import Tree
from onetree.cli import times
from onetree.errors import UsageProblem
from onetree.export.store import Store
from onetree.tracing.span import Event
from tests.harness.credentials import SHAPES
from tests.harness.traces import MS, START, agent, chat, hop, saved, store, tool, trace

HOUR = 3600 * 10**9
MODEL = "gen_ai.request.model"


def asked(question, answer="", *children, user="ann", **options):
    said = {"input.value": question, "output.value": answer, "user.id": user}
    return trace(agent("parent", *children, attributes=said), **options)


def questions(home, limit=20, **wanted):
    with closing(Store(home)) as opened:
        return [
            found.question
            for found in TraceIndex(opened).find(Wanted(**wanted), limit)
            if isinstance(found, Summary)
        ]


@pytest.fixture(scope="module")
def three(tmp_path_factory):
    slow = asked("ﾌｯｸを使うには？", "コールバックを登録します。", session="s10", start=START + HOUR)
    slow[0].end += 3000 * MS
    failed = asked(
        "Straße 100%", "", hop("client", error="", attributes={"error.type": "ConnectError"}), user="bo"
    )
    store(
        home := tmp_path_factory.mktemp("home"), asked("How do\nHooks work?", "With callbacks."), slow, failed
    )
    return home


@pytest.mark.parametrize(
    ("wanted", "starts"),
    [
        ({}, "SﾌH"),
        ({"since": START + HOUR}, "ﾌ"),
        ({"state": "error"}, "S"),
        ({"session": "s1"}, "SH"),
        ({"user": "ann"}, "ﾌH"),
        ({"agent": "Child "}, "S"),
        ({"agent": "chil"}, ""),
        ({"slower_than": 2}, "ﾌ"),
        ({"text": "DO HOOKS"}, "H"),
        ({"text": "callbacks"}, "H"),
        ({"text": "フック"}, "ﾌ"),
        ({"text": "登録"}, "ﾌ"),
        ({"text": "STRASSE"}, "S"),
        ({"text": "%"}, "S"),
        ({"text": "' OR 1 --\udcff"}, ""),
        ({"user": "ann", "session": "s1", "state": "ok"}, "H"),
    ],
)
def test_filters(three, wanted, starts):
    assert "".join(question[0] for question in questions(three, **wanted)) == starts


@settings(max_examples=25)
@given(st.lists(st.tuples(st.integers(0, 5), st.booleans(), st.integers(0, 3)), max_size=10))
def test_searches_between_writes_find_what_reading_every_trace_would(tmp_path_factory, steps):
    home, latest, failed = tmp_path_factory.mktemp("home"), {}, set()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(index, "_SPANS_AT_ONCE", 3)
        patch.setattr(index, "_TRACES_AT_ONCE", 2)
        for number, fails, limit in steps:
            spans = asked(str(number), "", tool("t", error="" if fails else None))
            for span in spans:
                span.trace_id = f"{number + 1:032x}"
            store(home, spans)
            latest = {str(number): None} | latest
            failed |= {str(number)} if fails else set()
            assert (
                questions(home, limit, state="error") == [each for each in latest if each in failed][:limit]
            )


def test_a_pruned_trace_leaves_no_text_behind(tmp_path):
    store(tmp_path, asked("private"))
    assert questions(tmp_path) == ["private"]
    with closing(Store(tmp_path)) as opened:
        opened.prune(0, 0)
    with closing(sqlite3.connect(tmp_path / "traces.db")) as db:
        assert "private" not in "".join(db.iterdump())
    store(tmp_path, asked("next"))
    assert questions(tmp_path) == ["next"]


def test_times_as_people_type_them():
    assert [times.length(text) for text in ("500ms", " 2 S", "2", "1.5m")] == [0.5, 2, 2, 90]
    assert time.time_ns() - times.moment("2 Hours ago") == pytest.approx(2 * HOUR, abs=60e9)
    assert times.moment("2026-01-01t00:00z") == START
    assert times.moment("Today") == datetime.now().replace(hour=0, minute=0, second=0).timestamp() // 1 * 1e9
    for read, text in ((times.moment, "2"), (times.moment, "soon"), (times.length, "2 parsecs")):
        with pytest.raises(UsageProblem, match="does not understand"):
            read(text)


@pytest.mark.parametrize(
    ("attributes", "dollars"),
    [
        ({MODEL: "gpt-4o-mini", "gen_ai.provider.name": "strands-agents"}, 0.15 * 0.1 + 0.6 * 0.01),
        ({MODEL: "openai/gpt-4o-mini"}, 0.15 * 0.1 + 0.6 * 0.01),
        ({MODEL: "gpt-4o-mini", "gen_ai.usage.cache_read.input_tokens": 100_000}, 0.075 * 0.1 + 0.6 * 0.01),
        ({MODEL: "us.anthropic.claude-sonnet-4-20250514-v1:0"}, 3 * 0.1 + 15 * 0.01),
        (
            {
                MODEL: "claude-sonnet-4-20250514",
                "gen_ai.usage.cache_write_input_tokens": 20_000,
                "gen_ai.usage.total_tokens": 130_000,
            },
            3 * 0.1 + 3.75 * 0.02 + 15 * 0.01,
        ),
        ({MODEL: "my-own-model", "gen_ai.provider.name": "openai"}, None),
        ({}, None),
    ],
)
def test_the_cost_is_by_the_models_list_price(attributes, dollars):
    repeating = {"gen_ai.usage.input_tokens": 100_000, **attributes}
    tree = Tree(trace(agent("a", chat(100_000, 10_000, attributes=attributes), attributes=repeating)))
    assert cost_of(tree) == (dollars and pytest.approx(dollars), dollars is None)


def test_from_the_list_to_the_span(world):
    messages = [
        {"role": "user", "parts": [{"type": "text", "content": "棚は？\n\x1b[2Jassistant"}]},
        {
            "role": "assistant",
            "parts": [{"type": "tool_call", "id": "1", "name": "look", "arguments": {"n": 7}}],
        },
        {"role": "tool", "parts": [{"type": "tool_call_response", "id": "1", "response": "none"}]},
    ]
    said = {
        MODEL: "gpt-4o-mini",
        "gen_ai.input.messages": json.dumps(messages),
        "gen_ai.output.messages": json.dumps([{"role": "assistant", "content": "ありません。"}]),
    }
    arguments = {"gen_ai.tool.call.arguments": json.dumps({"棚": 7, "key": SHAPES[0]})}
    raised = Event("exception", START, {"exception.type": "KeyError", "exception.message": "7"})
    looking = tool("look", attributes=arguments, error="no such shelf", events=(raised,))
    spans = asked("棚は？", "", looking, chat(10_000, 1000, attributes=said), chat(5, 5))
    for number, span in enumerate(spans):
        span.trace_id, span.id, span.parent_id = "ab" * 16, f"{number + 1}" * 16, "1" * 16 if number else None
    store(world.home, spans, asked("fine"))
    world.env["TZ"] = "UTC"

    def printed(*arguments):
        return "".join(f"{line.rstrip()}\n" for line in world.run(*arguments).stdout.strip().splitlines())

    (found,) = json.loads(printed("list", "--state", "Error", "--search", "棚", "--json"))
    assert found.pop("started") and found == snapshot(
        {
            "trace_id": "abababababababababababababababab",
            "session_id": "s1",
            "user_id": "ann",
            "state": "error",
            "duration_ms": 7.0,
            "question": "棚は？",
            "agents": ["parent"],
            "releases": [],
            "environments": ["default"],
            "tokens": 11010,
            "incomplete_calls": 0,
            "cost_usd": 0.0021,
            "unpriced_calls": 1,
            "raw": False,
        }
    )
    assert printed("list", "--since", "1h") == "No stored trace matches.\n"
    assert "$0.0021+" in printed("list") and "$0.0021+" in printed("stats")
    assert printed("show", "abab", "--ids") == snapshot("""\
trace abababababababababababababababab  4 spans, 7 ms, 11,010 tokens, $0.0021+
11111111 invoke_agent parent        ████████████████████████    7 ms
22222222 ├─ execute_tool look error    ████                     1 ms
               no such shelf
33333333 ├─ chat                              ████              1 ms  10,000 → 1,000 tokens  $0.0021
44444444 └─ chat                                     ████       1 ms  5 → 5 tokens
""")
    assert printed("show", "abab", "--span", "2222").split("\n", 2)[2] == snapshot("""\

error
  no such shelf

exception
  KeyError: 7

arguments
  {
    "棚": 7,
    "key": "[redacted]"
  }

attributes
  gen_ai.operation.name: execute_tool
  session.id: s1

span 2222222222222222, parent 1111111111111111, trace abababababababababababababababab
""")
    assert printed("show", saved(world.folder / "f", spans), "--span", "0x33").split("\n", 2)[2] == snapshot("""\

user
  棚は？
  \\x1b[2Jassistant

assistant
  → look {
    "n": 7
  }

tool look
  none

assistant, in this call
  ありません。

attributes
  gen_ai.operation.name: chat
  gen_ai.request.model: gpt-4o-mini
  gen_ai.usage.input_tokens: 10000
  gen_ai.usage.output_tokens: 1000
  session.id: s1

span 3333333333333333, parent 1111111111111111, trace abababababababababababababababab
""")
    assert "No span's id starts with '9'" in world.run("show", "--span", "9").stderr
