"""What a traced process adds to its requests, and what the tracing of others in it exports."""

import json
import sys
from pathlib import Path

from tests.harness.credentials import SHAPES
from tests.harness.doubles import Double

PROGRAMS = Path(__file__).with_name("programs")


def test_every_request_in_a_question_has_traceparent_and_signatures_still_verify(world):
    done = world.python(PROGRAMS / "plain_requests.py", ONETREE_AGENT_URLS=None)
    assert done.returncode == 0, done.stderr
    seen = json.loads(done.stdout)
    nothing = {"traceparent": None, "tracestate": None, "baggage": None, "verifies": False}
    joined = nothing | {"traceparent": seen["chat"], "tracestate": "onetree=1"}
    assert (seen["httpx"], seen["httpx2"], seen["spans"]) == (joined, joined, ["[app] chat"])
    assert seen["outside a question"] == nothing
    assert seen["own"] == nothing | {"traceparent": f"00-{'a' * 32}-{'b' * 16}-01"}
    assert seen["signed"] == joined | {"verifies": True}
    for name in ("retried", "signed own"):
        assert (seen[name]["verifies"], "user.id=ada" in seen[name]["baggage"]) == (True, True)
    assert seen["own baggage"]["baggage"] == "session.id=chat,onetree.trace_name=app,by=hand"


def test_under_onetree_run_the_programs_own_baggage_goes_only_to_peers(world):
    with Double() as host:
        command = (sys.executable, PROGRAMS / "own_baggage.py", host.url)
        done = world.execute(sys.executable, "-m", "onetree", "run", "--", *command, ONETREE_AGENT_URLS=None)
    assert done.returncode == 0, done.stderr
    assert ["private" in request.headers.get("baggage", "") for request in host.requests] == [False, True]
    assert all("traceparent" in request.headers for request in host.requests)


def test_a_langfuse_client_with_its_own_provider_is_masked_and_stays_apart(world):
    with Double() as langfuse:
        done = world.python(PROGRAMS / "separate_langfuse.py", langfuse.url, SHAPES[0])
    assert done.stderr == ""
    assert [json.loads(line) for line in done.stdout.splitlines()] == [
        [["[app] early", "chat", "Use [redacted]"]],
        [["[app] late", "private", None], ["[app] joined", None, None]],
        [["[app] global", "chat", None], ["[app] joined", None, None]],
    ]
