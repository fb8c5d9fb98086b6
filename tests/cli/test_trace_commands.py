"""The commands on files and on a store, as people run them."""

import json
import re
import shlex

import pytest
from inline_snapshot import snapshot

from onetree import default_rules
from onetree.analysis import cleaning
from onetree.analysis.difference import Difference
from onetree.analysis.formats.files import MAX_BYTES
from onetree.analysis.tree import Tree
from onetree.analysis.views import page, sequence, terminal
from onetree.testing import render
from onetree.tracing.policy import Policy
from tests.harness.processes import ONETREE, ROOT
from tests.harness.traces import (
    MS,
    START,
    agent,
    chat,
    findings,
    hop,
    node,
    read,
    saved,
    stock_question,
    store,
    tool,
    trace,
)


def with_id(trace_id, spans):
    for span in spans:
        span.trace_id = trace_id.ljust(32, "0")
    return spans


def lines(text):
    return "".join(f"{line.rstrip()}\n" for line in text.strip("\n").splitlines())


def test_show_folds_runs_and_has_bars_tokens_and_errors(world):
    spans = with_id("ab", stock_question())
    spans[-2].error = "The model is overloaded."
    assert lines(world.run("show", saved(world.folder / "t", spans)).stdout) == snapshot("""\
trace ab000000000000000000000000000000  22 spans, 43 ms, 330 tokens
invoke_agent parent                                                         ████████████████████████   43 ms  100 → 10 again
├─ chat                                                                     ██                          1 ms  100 → 10 tokens
└─ execute_tool a2a_send_message                                             ███████████████████████   39 ms
   └─ a2a.client.transports.jsonrpc.JsonRpcTransport.send_message             █████████████████████    37 ms
      └─ POST                                                                 █████████████████████    35 ms
         └─ POST                                                               ███████████████████     33 ms
            ├─ a2a.server.request_handlers.on_message_send                     ██████████████████      29 ms
            │  ├─ a2a.server.events.event_queue.EventQueue.enqueue_event ×6     ░░░░░░░░░░░░░          Σ6 ms
            │  ├─ a2a.server.events.event_queue.EventQueue.dequeue_event ×6      ░░░░░░░░░░░░░         Σ6 ms
            │  └─ invoke_agent child                                                         ███        3 ms  200 → 20 again
            │     └─ chat error                                                               █         1 ms  200 → 20 tokens
                        The model is overloaded.
            └─ POST http send                                                                   ██      1 ms
""")
    assert world.run("show", "t", "--all").stdout.count("dequeue_event") == 6


def test_a_narrow_terminal_gets_narrow_branches_and_the_ends_of_names():
    drawn = terminal.waterfall(Tree(with_id("ab", stock_question())), 64)
    assert lines("\n".join(line.plain for line in drawn)) == snapshot("""\
trace ab000000000000000000000000000000  22 spans, 43 ms, 330 tokens
invoke_agent parent             ████████   43 ms  100 → 10 again
├ chat                          █           1 ms  100 → 10
└ execute_tool a2a_send_message ████████   39 ms
 └ a2a.clien…sport.send_message ████████   37 ms
  └ POST                        ████████   35 ms
   └ POST                        ███████   33 ms
    ├ a2a.serv….on_message_send  ██████    29 ms
    │├ a2a.se….enqueue_event ×6  ░░░░░     Σ6 ms
    │├ a2a.se….dequeue_event ×6  ░░░░░     Σ6 ms
    │└ invoke_agent child            ██     3 ms  200 → 20 again
    │ └ chat                          █     1 ms  200 → 20
    └ POST http send                  ██    1 ms
""")


def test_show_draws_the_exchange_and_exports_what_it_read(world):
    text = saved(world.folder / "t", spans := stock_question()).read_text()
    assert world.run("show", "-", "--format", "mermaid", stdin=text).stdout == snapshot("""\
sequenceDiagram
    participant p0 as caller
    participant p1 as parent
    participant p2 as child
    p0->>p1: How do hooks work?
    p1->>p2: SendMessage
    p2-->>p1: done, 35 ms
    p1-->>p0: done, 43 ms
""")
    assert render(read(world.run("show", "t", "--format", "OTLP").stdout)) == render(spans)


def test_the_manuals_commands_and_rules_work(world):
    manual = (ROOT / "docs" / "trace-tools.md").read_text()
    saved(world.folder / "trace.json", stock_question())
    (world.folder / "rules.py").write_text(re.findall(r"```python\n(.*?)```", manual, re.S)[0])
    commands = re.findall(r"^onetree (.*trace\.json.*?)(?:#.*)?$", manual, re.M)
    checked, *others = [world.run(*shlex.split(command)) for command in commands]
    assert (checked.returncode, {done.returncode for done in others}) == (1, {0})
    assert "a2a-python-sdk makes 14 spans of noise" in checked.stdout
    assert "POST" not in render(read((world.folder / "mine.jsonl").read_bytes()))
    assert "<h2>After</h2>" in (world.folder / "diff.html").read_text()
    report = world.run("check", "clean.jsonl", "--json")
    assert (report.returncode, json.loads(report.stdout)) == (
        0,
        {
            "spans": 7,
            "traces": 1,
            "roots": 1,
            "orphans": 0,
            "tokens": 330,
            "incomplete_calls": 0,
            "findings": [],
        },
    )
    assert re.sub(r"bytes.*\n", "", lines(world.run("diff", "trace.json", "clean.jsonl").stdout)) == snapshot("""\
                          before   after
────────────────────────────────────────
spans                         22       7
depth                          8       6
orphans                        0       0
tokens, added up             660     330

spans removed, by rule
  a2a-sdk internals           14
  ASGI send and receive        1

5 spans renamed
  chat → [parent] chat
  execute_tool a2a_send_message → [parent] execute_tool a2a_send_message
  POST → [parent] POST
  POST → [child] POST
  chat → [child] chat

2 spans moved
  [parent] POST: from under a2a.client.transports.jsonrpc.JsonRpcTransport.send_message to under [parent] execute_tool a2a_send_message
  invoke_agent child: from under a2a.server.request_handlers.on_message_send to under [child] POST
""")


def test_a_stored_trace_is_found_by_prefix_or_as_the_latest(world):
    assert "No traces are stored yet" in world.run("list").stdout
    assert not (world.home / "traces.db").exists()
    store(world.home, *(with_id(prefix, trace(node(f"span {prefix}"))) for prefix in ("ab1", "ab2", "aa")))
    assert "span aa" in world.run("show").stdout
    assert "span ab2" in world.run("show", " AB2 ").stdout
    ambiguous, unknown = world.run("show", "ab"), world.run("check", "ac")
    assert (ambiguous.returncode, ambiguous.stderr.count("000,")) == (2, 1)
    assert (unknown.returncode, unknown.stderr.split(",")[0]) == (1, "No stored trace starts with ac")


def test_check_looks_in_the_store_for_the_other_side_of_a_call(world):
    sent = {"a2a.message.id": "m1"}
    store(
        world.home,
        with_id("bb", trace(hop("server", attributes=sent))),
        trace(hop("client", attributes=sent)),
    )
    (finding,) = json.loads(world.run("check", "--json").stdout)["findings"]
    assert (finding["code"], finding["spans"][1]["trace_id"][:3]) == ("split-trace", "bb0")


def test_list_and_stats(world):
    def question(number, minutes, session, **fields):
        usage = {
            "gen_ai.usage.cache_read.input_tokens": 30,
            "gen_ai.server.time_to_first_token": number * 100,
        }
        child = agent("child", chat(attributes=usage), *[node("step")] * number, service="child", **fields)
        top = agent("parent", tool("ask", child), attributes={"input.value": f"質問 {number}"})
        return with_id(f"c{number}", trace(top, session=session, start=START + minutes * 60_000 * MS))

    store(
        world.home,
        question(1, 0, "s1"),
        question(2, 10, "s1"),
        question(3, 20, "s2"),
        question(9, 40, "s2", error=""),
    )
    world.env["TZ"] = "IST-5:30"
    assert lines(world.execute(*ONETREE, "list", "--limit", 3).stdout) == snapshot("""\
trace                             started      question  session  duration  tokens  state
─────────────────────────────────────────────────────────────────────────────────────────
c9000000000000000000000000000000  01-01 06:10  質問 9    s2          25 ms     110  error
c3000000000000000000000000000000  01-01 05:50  質問 3    s2          13 ms     110  ok
c2000000000000000000000000000000  01-01 05:40  質問 2    s1          11 ms     110  ok
""")
    assert lines(world.execute(*ONETREE, "stats").stdout) == snapshot("""\
4 traces in 2 sessions

hour, local time  sessions
──────────────────────────────
2026-01-01 05:00         2  ██
2026-01-01 06:00         1  █

                       tokens                latency, ms  first token, ms
agent   calls  failed      in  cached  out  median / p95     median / p95
─────────────────────────────────────────────────────────────────────────
child       4       1     280     120   40        8 / 21        250 / 900
parent      4       0       0       0    0       12 / 25                -
""")
    assert json.loads(world.run("stats", "--json").stdout)["agents"][0] == snapshot(
        {
            "name": "child",
            "calls": 4,
            "failures": 1,
            "tokens": 440,
            "input_tokens": 280,
            "cached_tokens": 120,
            "output_tokens": 40,
            "incomplete_calls": 0,
            "cost_usd": None,
            "unpriced_calls": 4,
            "latency_ms": {"median": 8.0, "p95": 21.0},
            "time_to_first_token_ms": {"median": 250.0, "p95": 900.0},
        }
    )
    assert json.loads(world.run("stats", "--json", "--days", 0).stdout)["traces"] == 0


@pytest.mark.parametrize(
    ("arguments", "code", "said"),
    [
        ("check nothing.json", 2, "Cannot read nothing.json: No such file"),
        ("check huge", 1, "huge is larger than 500 MB"),
        ("show -", 1, "Standard input is empty"),
        ("clean t --output ./t", 2, "t is what is being read"),
        ("clean t --output no/t", 1, "Cannot write no/t"),
        ("clean t --output o --rules broken.py", 2, "broken.py, line 2: NameError"),
        ("check t --rules none.py", 2, "none.py must set RULES"),
    ],
)
def test_a_mistake_gets_one_line_and_loses_nothing(world, arguments, code, said):
    text = saved(world.folder / "t", stock_question()).read_text()
    (world.folder / "broken.py").write_text("\nRULES = Rules()")
    (world.folder / "none.py").write_text("RULES = 'all'")
    with (world.folder / "huge").open("wb") as huge:
        huge.truncate(MAX_BYTES + 1)
    done = world.run(*arguments.split())
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (code, "", 1)
    assert said in done.stderr
    assert (world.folder / "t").read_text() == text


def test_markup_and_escapes_stay_text_in_the_terminal(world):
    evil = "[bold]x[/nope] \x1b]0;title\x07\x9b2J \u202e:smile:"
    spans = trace(
        agent(
            evil,
            chat(error=evil, scope=evil),
            node(evil, parent_id="f" * 16),
            service=evil,
            attributes={"input.value": evil},
        ),
        session=evil,
    )
    store(world.home, spans)
    saved(world.folder / "t", trace(node("other")))
    for command in (
        "list",
        "show",
        "check",
        "check --json",
        "stats",
        f"diff t {spans[0].trace_id}",
        "show --format otlp",
    ):
        done = world.run(*command.split())
        assert "[bold]x[/nope]" in done.stdout
        assert done.stdout.replace("\n", "").isprintable()


def test_names_cannot_become_mermaid_syntax():
    assert "as wrap#58; x" in sequence.mermaid(Tree(trace(node("a", service="wrap: x"))))
    evil = 'a;\nend %%{init}%% <b>"#1;'
    assert sequence.mermaid(Tree(trace(node(evil, service=evil)))) == snapshot("""\
sequenceDiagram
    participant p0 as caller
    participant p1 as a#59; end #37;#37;#123;init#125;#37;#37; #60;b#62;#34;#35;1#59;
    p0->>p1: a#59; end #37;#37;#123;init#125;#37;#37; #60;b#62;#34;#35;1#59;
    p1-->>p0: done, 1 ms
""")


@pytest.mark.parametrize("ring", [False, True])
def test_a_chain_ten_thousand_deep(ring):
    spans = trace(node("top", *[node("step")] * 9_999))
    for parent, child in zip([spans[-1] if ring else None, *spans], spans, strict=False):
        child.parent_id = parent and parent.id
    tree, rules = Tree(spans), default_rules()
    cleaned = Tree(cleaning.clean(tree, Policy(rules)))
    assert (tree.depth, cleaned.depth, len(cleaned.roots)) == (10_000, 10_000, 1)
    assert ("cycle" in dict(findings(spans))) == ring
    assert len(Difference(tree, cleaned, rules).renamed()) == 10_000
    *drawn, last = terminal.waterfall(tree, 80)
    assert max(line.cell_len for line in drawn) <= 80
    assert last.plain.startswith("… and 9,000 more rows.")
    assert page.trace_page("t", tree, rules).count('"depth":9999,') == 1


@pytest.mark.parametrize("command", ["show", "show --format mermaid", "show --format otlp", "check --json"])
def test_output_is_utf_8_whatever_the_locale(world, command):
    saved(world.folder / "t", trace(agent("日本語", node("日本語", parent_id="f" * 16), service="日本語")))
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    done = world.execute(*ONETREE, *command.split(), "t", **ascii_only)
    assert (done.stdout, done.stderr) == (world.run(*command.split(), "t").stdout, "")
    assert "日本語" in done.stdout
