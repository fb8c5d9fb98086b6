"""Watching a deployment: `show --follow`, and releases and environments in `list` and `stats`."""

import json
import signal
import sys
from contextlib import closing

import pytest
from inline_snapshot import snapshot

from onetree.analysis.arrivals import Arrivals
from onetree.export.store import Store
from tests.harness.processes import ROOT
from tests.harness.traces import MS, START, agent, chat, store, trace
from tests.harness.waiting import eventually


def question(text, release="1.0", calls=1, start=START, environment="prod", **fields):
    child = agent("child", *[chat() for _ in range(calls)], service="child", **fields)
    spans = trace(agent("parent", child, attributes={"input.value": text}), start=start)
    for span in spans:
        own = release if span.resource["service.name"] == "child" else "7"
        span.resource = {**span.resource, "langfuse.release": own, "deployment.environment.name": environment}
    return spans


def test_releases_are_chosen_and_set_side_by_side(world):
    later = START + 1000 * MS
    store(
        world.home,
        question("a"),
        question("b"),
        question("c", "1.1", 2, later),
        question("d", "1.1", 2, later, error=""),
        question("e", "1.10", environment="staging"),
    )

    def listed(*filters):
        return sorted(each["question"] for each in json.loads(world.run("list", "--json", *filters).stdout))

    assert (listed("--release", " 1.1"), listed("--environment", "staging")) == (["c", "d"], ["e"])
    printed = world.run("stats", "--by", "release", "--environment", "prod").stdout
    table = "".join(f"{line.rstrip()}\n" for line in printed.split("\n\n")[-1].splitlines())
    assert table == snapshot("""\
                                      latency, ms  tokens a
agent   release  questions   failed  median / p95  question
───────────────────────────────────────────────────────────
child   1.0              2   0 (0%)         3 / 3       110
child   1.1              2  1 (50%)         5 / 5       220
parent  7                4   0 (0%)         6 / 7         0
""")
    assert table in (ROOT / "docs" / "trace-tools.md").read_text()


@pytest.mark.fast
def test_a_trace_is_given_once_it_is_whole_or_has_gone_quiet(tmp_path):
    def completed(now):
        return [len(tree.spans) for tree in arrivals.completed(opened, now)]

    store(tmp_path, question("earlier"))
    with closing(Store(tmp_path)) as opened:
        arrivals = Arrivals(opened)
        root, *below = sorted(question("slow"), key=lambda span: bool(span.parent_id))
        store(tmp_path, below)
        assert (completed(0), completed(600)) == ([], [])
        store(tmp_path, [root])
        assert (completed(601), completed(700)) == ([3], [])

        store(tmp_path, [span for span in question("killed") if span.name != "invoke_agent child"])
        assert (completed(701), completed(705)) == ([], [2])


def test_follow_draws_the_new_traces_that_match_from_a_store_that_did_not_exist(world):
    following = world.start(sys.executable, "-m", "onetree", "show", "--follow", "--state", "error")
    eventually(lambda: "Waiting for traces" in following.log, "it to start")
    store(world.home, question("a good one"), question("a bad \x1b[2Jone", error="No."))
    eventually(lambda: "invoke_agent child" in following.log, "a tree")
    following.send_signal(signal.SIGINT)
    assert following.wait(10) == 0
    assert ["a bad" in following.log, "a good one" in following.log, "\x1b" in following.log] == [
        True,
        False,
        False,
    ]
