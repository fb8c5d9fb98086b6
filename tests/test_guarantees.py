"""Each line of `docs/guarantees.md` has a test. Those that fit no other file are here."""

import re
import stat
import tomllib
from pathlib import Path

import httpx

from tests.harness.client import Caller, message
from tests.harness.collector import Collector
from tests.harness.processes import ROOT

PROGRAMS = Path(__file__).with_name("programs")


def guarantees():
    """Each numbered line, row of a table and paragraph, up to the limits that are no promise."""
    page = (ROOT / "docs/guarantees.md").read_text().partition("\n## Limits")[0].partition("\n## ")[2]
    page = re.sub(r"(?m)^\|.*\n\|---.*\n|^#.*\n", "", page.partition("\n")[2])
    return [" ".join(line.split()) for line in re.split(r"\n\n|(?m:^\d+\. |^\| )", page) if line.strip()]


def test_each_guarantee_names_tests_that_exist():
    proofs = tomllib.loads((ROOT / "tests/guarantees.toml").read_text())
    starts = [next(filter(line.startswith, proofs), f"No test is named for: {line}") for line in guarantees()]
    assert starts == list(proofs)
    sources = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    assert all(proofs.values())
    assert [name for names in proofs.values() for name in names if f"def test_{name}(" not in sources] == []


def test_a_shipped_child_keeps_large_requests_on_one_connection_apart(llm):
    callers = [Caller(llm.strands.url, traced=True, session=f"visitor-{number}") for number in range(3)]
    with httpx.Client(trust_env=False, timeout=60) as kept_alive:
        for caller in callers:
            call = {"jsonrpc": "2.0", "id": 1, "method": "message/send", "params": message("hooks")}
            call["params"]["metadata"] = {"screenshot": "x" * 900_000}
            assert "result" in kept_alive.post(caller.url, json=call, headers=caller.headers).json()
    assert [[span.attributes["session.id"] for span in llm.stored(each.trace_id)] for each in callers] == [
        [f"visitor-{number}"] * 9 for number in range(3)
    ]


def test_only_the_owner_can_read_what_is_in_the_home(llm):
    llm.run("parent", stdin="hooks\n")
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in llm.home.iterdir() if path.is_file()}
    assert {"traces.db", "agents.db"} <= modes.keys()
    assert {name: oct(mode) for name, mode in modes.items() if mode & 0o077} == {}


def test_a_wrong_setting_raises_an_unmasked_span_is_withheld_and_only_known_baggage_is_taken(world):
    program = PROGRAMS / "wrong_setting_and_baggage.py"
    with Collector() as collector:
        done = world.python(program, **collector.env, ONETREE_STORE_MAX_MB="lots")
    problem, taken = done.stdout.splitlines()
    assert problem.startswith("ONETREE_STORE_MAX_MB is not valid")
    assert taken == "tenant user.id"
    assert ([span.name for span in collector.spans()], "withheld" in done.stderr) == (["[app] masked"], True)
