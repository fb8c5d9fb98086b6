"""What must not be in a trace, and who must not learn the session."""

import json
from pathlib import Path

import httpx
import pytest

from onetree.tracing.policy.redaction import MASK
from tests.harness.collecting import otlp
from tests.harness.credentials import JWT, SHAPES
from tests.harness.doubles import Double
from tests.harness.models import API_KEY, TOKENS_PER_CALL
from tests.harness.processes import free_port
from tests.harness.traces import agent, saved, trace

PROGRAMS = Path(__file__).with_name("programs")


@pytest.mark.parametrize("setup", [(), ("--setup",)])
def test_the_processor_on_a_provider_of_ones_own_obeys_the_settings(world, setup):
    code = PROGRAMS / "own_provider.py"
    theirs = {"OTEL_TRACES_EXPORTER": "otlp_proto_grpc", "OTEL_EXPORTER_OTLP_ENDPOINT": "127.0.0.1:1"}
    done = world.python(code, *setup, **theirs, ONETREE_CAPTURE_CONTENT="false", ONETREE_REDACT=r"T-\d+")
    assert (done.stderr, "PLANTED" in done.stdout) == ("", False)
    assert json.loads(done.stdout)["name"].endswith(f"] {MASK if setup else 'ticket'} {MASK}")


def test_personal_data_and_ones_own_function_apply_in_the_library_in_clean_and_in_collect(world, langfuse):
    world.env |= langfuse.env | {"ONETREE_REDACT_PERSONAL": "true"}
    said = "Ada is ada@example.com"
    expected = f"<NAME> is {MASK}"
    for options in ([], ["--twice"]):
        world.python(PROGRAMS / "own_mask.py", said, *options).check_returncode()
    assert [span.attributes["note"] for span in langfuse.spans] == [expected] * 2

    rules = PROGRAMS / "own_mask.py"
    (span,) = trace(agent("a", attributes={"note": said}))
    file = saved(world.folder / "trace.json", [span])
    assert expected in world.run("clean", file, "--rules", rules, "--output", "-").stdout

    collector = world.serve("collect", "--wait", 0.1, "--rules", rules, "--grpc-port", free_port()).ready()
    protobuf = {"content-type": "application/x-protobuf"}
    httpx.post(f"{collector.url}/v1/traces", content=otlp([span]), headers=protobuf, trust_env=False)
    assert [each.attributes["note"] for each in langfuse.trace(span.trace_id, 1)] == [expected]
    assert b"Ada" not in b"".join(langfuse.bodies)


def everything(world):
    """Every byte that was exported or stored."""
    return b"".join([*world.langfuse.bodies, *(path.read_bytes() for path in world.home.glob("traces.db*"))])


@pytest.mark.parametrize("mode", [(), ("--raw",)])
def test_credentials_reach_neither_the_store_nor_langfuse(llm, mode):
    for ending, code in (("ok", 0), ("fail", 1)):  # a failure quotes the question in events and status texts
        answer = llm.ask(f"My keys {SHAPES[0]} {JWT} {API_KEY} {ending}", *mode, code=code)
        llm.langfuse.trace(answer["trace_id"], len(llm.stored(answer["trace_id"])))
    assert f"My keys {MASK} {MASK} {MASK}".encode() in everything(llm)
    assert not any(secret.encode() in everything(llm) for secret in (SHAPES[0], JWT, API_KEY))


def test_names_events_links_and_the_resource_are_masked_too(world, langfuse):
    code = PROGRAMS / "secret_everywhere.py"
    world.python(
        code, SHAPES[1], **langfuse.env, OTEL_RESOURCE_ATTRIBUTES=f"a={SHAPES[1]}", ONETREE_REDACT=r"T-\d+"
    )
    (span,) = (span for span in langfuse.spans if span.error)
    assert (span.attributes["db.password"], span.attributes["note"]) == (MASK, f"ticket {MASK}")
    assert SHAPES[1].encode() not in b"".join(langfuse.bodies)


def test_without_content_capture_no_marker_is_in_any_byte(world, langfuse, models):
    world.env |= langfuse.env | models.env()
    world.langfuse, (child,) = langfuse, world.children("strands")
    world.env["ONETREE_CAPTURE_CONTENT"] = "false"  # for the parent alone
    answer = world.ask("PLANTED hooks")
    chat = "PLANTED fail\nPLANTED vague\nPLANTED reply\n"
    world.run("parent", stdin=f"{chat}/raw\nPLANTED hooks\n{chat}")
    child.terminate()
    child.wait(30)

    assert sum(row["totalUsage"] for row in langfuse.observations(answer["trace_id"])) == 5 * TOKENS_PER_CALL
    assert len({span.trace_id for span in langfuse.spans}) == 8
    prompts, results = ["You are the expert", "You answer questions"], ["**Source:**", "w1 w2", "Which part"]
    assert [
        marker for marker in ("PLANTED", *prompts, *results) if marker.encode() in everything(world)
    ] == []


def test_the_session_goes_to_peers_and_to_nobody_else(world, llm, models):
    llm.ask("who-knows", "--session", "private-session", "--user", "private-user")
    assert not any("private-" in str(request.headers) for request in models.about("who-knows"))

    code = PROGRAMS / "call_peer_and_other.py"
    with (
        Double() as other,
        Double(lambda request: request.reply(307, headers={"location": other.url})) as peer,
    ):
        world.python(code, peer.url, other.url).check_returncode()
    assert ["private-session" in request.headers["baggage"] for request in peer.requests] == [True] * 2
    assert ["private-" in str(request.headers) for request in other.requests] == [False] * 6
