"""The tools on traces of the real app, from the store and read back from Langfuse."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from onetree.analysis import sources
from onetree.analysis.formats import langfuse as observations
from onetree.errors import Problem
from onetree.export.langfuse_api import observations as read_rows
from onetree.settings import Settings
from onetree.testing import render
from onetree.tracing.policy.messages import read_chat
from tests.harness.doubles import Double
from tests.harness.langfuse import PROJECT
from tests.harness.models import TOKENS_PER_CALL
from tests.harness.traces import agent, chat, findings, read, trace
from tests.harness.waiting import eventually


def checked(world, source):
    done = world.run("check", source, "--json")
    assert done.stderr == ""
    return done.returncode, json.loads(done.stdout)


@pytest.fixture(scope="module")
def asked(llm):
    answer = llm.ask("Strandsのツールは？ api_key=sk-ant-0123456789abcdef")
    llm.langfuse.trace(answer["trace_id"], 21)
    return answer


def test_a_filtered_trace_has_no_findings_locally_or_read_back(llm, asked):
    sound = {
        "spans": 21,
        "traces": 1,
        "roots": 1,
        "orphans": 0,
        "incomplete_calls": 0,
        "tokens": 5 * TOKENS_PER_CALL,
        "findings": [],
    }
    assert checked(llm, asked["trace_id"][:10]) == checked(llm, f"{asked['url']}?timestamp=1") == (0, sound)


def test_reading_back_undoes_what_was_changed_for_langfuse(llm, asked):
    stored = {span.id: span for span in llm.stored(asked["trace_id"])}
    for row in read_rows(Settings(**llm.langfuse.env), asked["trace_id"]):
        ours, back = stored.pop(row["id"]), observations.span(row)
        assert (back.name, back.kind, back.scope, back.resource, back.role) == (
            ours.name,
            ours.kind,
            ours.scope,
            ours.resource,
            ours.role,
        )
        moved = {
            "input.value",
            "output.value",
            "gen_ai.input.messages",
            "gen_ai.output.messages",
            "gen_ai.system_instructions",
            "gen_ai.tool.definitions",
            "gen_ai.tool.call.arguments",
            "gen_ai.tool.call.result",
        }
        assert {k: v for k, v in back.attributes.items() if k not in moved} == {
            k: v for k, v in ours.attributes.items() if k not in moved
        }
        if ours.is_model_call:
            said, heard = read_chat(ours.attributes), read_chat(back.attributes)
            assert (heard.input, heard.output, heard.tools) == (said.input, said.output, said.tools)
        assert ours.attributes.get("input.value") in (None, back.attributes.get("input.value"))
    assert stored == {}


def test_cleaning_a_filtered_trace_changes_nothing(llm, asked):
    cleaned = llm.run("clean", asked["trace_id"], "--output", "-").stdout
    assert sorted((s.id, s.parent_id, s.name, s.attributes) for s in read(cleaned)) == sorted(
        (s.id, s.parent_id, s.name, s.attributes) for s in llm.stored(asked["trace_id"])
    )


@pytest.mark.parametrize(
    ("question", "code", "count", "state"),
    [("Please fail", 1, 16, "error"), ("Strands and LangChain", 0, 32, "ok")],
)
def test_a_failure_or_two_children_make_no_findings(llm, question, code, count, state):
    trace_id = llm.ask(question, code=code)["trace_id"]
    llm.langfuse.trace(trace_id, count)
    assert (
        findings(llm.stored(trace_id))
        == findings(read(json.dumps(llm.langfuse.observations(trace_id))))
        == []
    )
    assert [line.split()[-1] for line in llm.run("list").stdout.splitlines() if trace_id in line] == [state]


def test_check_names_the_gap_that_a_killed_child_leaves(world, models):
    world.env |= models.env()
    (child,) = world.children("strands")
    with ThreadPoolExecutor() as pool:
        asking = pool.submit(world.ask, "to-be-killed words=9999 pause=0.1", code=1)
        eventually(lambda: len(models.about("to-be-killed")) == 4, "the child's second model call", 90)
        eventually(lambda: "[strands-expert] execute_event_loop_cycle" in world.run("show").stdout)
        child.kill()
    code, report = checked(world, asking.result()["trace_id"])
    orphans, missing = report["findings"]
    assert (code, orphans["code"], missing["code"]) == (1, "orphans", "missing-side")
    assert [span["name"] for span in orphans["spans"]] == ["[strands-expert] execute_event_loop_cycle"]
    assert [span["name"] for span in missing["spans"]] == ["[parent] SendStreamingMessage"]
    assert all("process of strands-expert was probably killed" in f["cause"] for f in (orphans, missing))


def test_compare_writes_the_page_with_the_same_code(llm):
    done = llm.run("compare", "--html", "compared.html")
    assert (done.returncode, done.stderr) == (0, "Wrote compared.html.\n")
    page = (llm.folder / "compared.html").read_text()
    assert ("Renamed from “POST" in page, "no rule" in page, "Added: " in page) == (True, False, False)


def test_compare_writes_the_page_though_a_child_fails(llm):
    done = llm.run("compare", "Please fail", "--html", "failed.html")
    assert done.returncode == 1 and "Wrote failed.html." in done.stderr and "Cannot answer" in done.stderr
    assert "First cause:" in (llm.folder / "failed.html").read_text()


@pytest.fixture
def reading(langfuse, monkeypatch):
    """Reads a trace from Langfuse in this process, in pages of two. It does not pause between reads."""
    monkeypatch.setattr("onetree.environment.load_tracing_settings", lambda: Settings(**langfuse.env))
    monkeypatch.setattr(sources, "_WAITS", (0, 0, 0, 0))
    langfuse.page_size = 2
    return lambda spans: (
        sources.load(f"{langfuse.url}/project/{PROJECT}/traces?peek={spans[0].trace_id}").tree
    )


def test_reading_pages_through_a_trace_and_waits_for_the_rest_of_it(langfuse, reading):
    spans = trace(agent("a", chat(), chat(), chat()), start=time.time_ns())
    arrivals = [[], spans[1:], spans[:1] + spans[1:2]]

    def arrive(request):
        if "cursor" not in request.query and arrivals:
            langfuse.spans += arrivals.pop(0)

    langfuse.fault = arrive
    assert render(reading(spans).spans) == render(spans)
    assert arrivals == []


def test_an_old_trace_is_read_once_and_a_rate_limit_is_waited_out(langfuse, reading):
    langfuse.spans = trace(agent("a"))
    times = []

    def limit_the_first(request):
        times.append(time.monotonic())
        return len(times) == 1 and not request.reply(429, headers={"retry-after": 1})

    langfuse.fault = limit_the_first
    assert len(reading(langfuse.spans).spans) == 1
    assert len(times) == 2 and times[1] - times[0] >= 1


def test_a_trace_that_langfuse_lacks_or_a_reply_that_is_not_its_own(langfuse, reading):
    with pytest.raises(Problem, match="Langfuse has no trace"):
        reading(trace(agent("a")))
    for body in (b"<html>", {}):
        langfuse.fault = lambda request, body=body: not request.reply(200, body)
        with pytest.raises(Problem, match="Check LANGFUSE_BASE_URL"):
            reading(trace(agent("a")))


def test_the_keys_go_to_no_host_but_the_configured_one(world, langfuse):
    with Double() as other:
        for base in (other.url, f"{langfuse.url}@127.0.0.1:{other.port}"):
            done = world.run("check", f"{base}/project/p/traces/{'a' * 32}", **langfuse.env)
            assert (done.returncode, f"not at {langfuse.url}" in done.stderr) == (2, True)
        assert other.requests == langfuse.requests == []
        langfuse.fault = lambda request: not request.reply(307, headers={"location": other.url})
        assert world.run("check", f"{langfuse.url}/trace/{'a' * 32}", **langfuse.env).returncode == 1
        assert not any("authorization" in request.headers for request in other.requests)
