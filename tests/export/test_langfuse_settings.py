"""`doctor`, the off switch, and the remedies for a Langfuse that refuses."""

import pytest
from inline_snapshot import snapshot

from tests.harness.client import Caller

pytestmark = pytest.mark.slow


def test_doctor_leaves_no_trace_whether_its_token_is_right_or_wrong(world, langfuse):
    world.env |= langfuse.env | {"ONETREE_TOKEN": "right-token"}
    (child,) = world.children("strands")
    assert "ok   child" in world.run("doctor").stdout
    assert "refused the token" in world.run("doctor", ONETREE_TOKEN="wrong-token").stdout
    Caller(child.url, token="right-token").post("tasks/get", {"id": "from-somebody-else"})
    child.terminate()
    assert child.wait(30) == 0
    assert [span.attributes.get("a2a.task.id") for span in langfuse.spans] == ["from-somebody-else"]


def test_the_sdks_off_switch_keeps_traces_on_this_machine(world, langfuse):
    answer = world.ask("What day is it today?", **langfuse.env, LANGFUSE_TRACING_ENABLED=" False ")
    assert (answer["url"], answer["stderr"], langfuse.requests) == (None, "", [])
    assert world.stored(answer["trace_id"])


def test_a_usage_limit_is_not_taken_for_wrong_keys_and_the_spans_wait(world, langfuse):
    world.env |= langfuse.env
    langfuse.over_limit = True
    answer = world.ask("What day is it today?")
    for said in (world.run("flush").stderr, world.run("doctor").stdout):
        assert "over its plan's usage limit" in said
        assert "LANGFUSE_SECRET_KEY" not in said
    langfuse.over_limit = False
    assert world.run("flush").returncode == 0
    assert len(langfuse.spans) == len(world.stored(answer["trace_id"]))


def test_langfuse_3_is_told_from_a_wrong_address(world, langfuse):
    def remedy(base):
        done = world.run(
            "check", f"{base}/project/p/traces/{'a' * 32}", **langfuse.env | {"LANGFUSE_BASE_URL": base}
        )
        return done.returncode, done.stderr.replace(langfuse.url, "URL")

    langfuse.version = 3
    assert remedy(langfuse.url) == snapshot(
        (
            1,
            "Langfuse at URL has no v2 observations API, which needs Langfuse 4. Download the trace on its page, and name the file.\n",
        )
    )
    assert remedy(f"{langfuse.url}/elsewhere") == snapshot(
        (1, "URL/elsewhere did not answer like Langfuse (HTTP 404). Check LANGFUSE_BASE_URL.\n")
    )
