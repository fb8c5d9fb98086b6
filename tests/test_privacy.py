"""What must not be in a trace, and who must not learn the session."""

import json
import sys

import pytest

from onetree.tracing.redaction import MASK
from tests.harness.credentials import JWT, SHAPES
from tests.harness.doubles import Double
from tests.harness.models import API_KEY, TOKENS_PER_CALL


@pytest.mark.parametrize("setup", ["", "onetree.setup('app', redact=['ticket'])"])
def test_the_processor_on_a_provider_of_ones_own_obeys_the_settings(world, setup):
    code = f"""
import onetree
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
trace.set_tracer_provider(provider := TracerProvider())
provider.add_span_processor(onetree.FilteringSpanProcessor(SimpleSpanProcessor(ConsoleSpanExporter())))
{setup}
provider.get_tracer("app").start_span("ticket T-99", attributes={{"input.value": "PLANTED"}}).end()"""
    theirs = {"OTEL_TRACES_EXPORTER": "otlp_proto_grpc", "OTEL_EXPORTER_OTLP_ENDPOINT": "127.0.0.1:1"}
    done = world.python(code, **theirs, ONETREE_CAPTURE_CONTENT="false", ONETREE_REDACT=r"T-\d+")
    assert (done.stderr, "PLANTED" in done.stdout) == ("", False)
    assert json.loads(done.stdout)["name"].endswith(f"] {MASK if setup else 'ticket'} {MASK}")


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
    code = f"""
import onetree
from opentelemetry import trace
onetree.setup("app", store=True)
secret = {SHAPES[1]!r}
other = trace.get_tracer("app").start_span("other").get_span_context()
span = trace.get_tracer("app").start_span(secret, links=[trace.Link(other, dict(a=secret))])
span.set_attributes({{secret: [secret], "db.password": 12345678, "note": "ticket T-99"}})
span.add_event(secret, dict(a=secret))
span.record_exception(ValueError(secret))
span.set_status(trace.StatusCode.ERROR, secret)
span.end()"""
    world.python(code, **langfuse.env, OTEL_RESOURCE_ATTRIBUTES=f"a={SHAPES[1]}", ONETREE_REDACT=r"T-\d+")
    (span,) = (span for span in langfuse.spans if span.error)
    assert (span.attributes["db.password"], span.attributes["note"]) == (MASK, f"ticket {MASK}")
    assert SHAPES[1].encode() not in b"".join(langfuse.bodies)


def test_without_content_capture_no_marker_is_in_any_byte(world, langfuse, models):
    world.env |= langfuse.env | models.env() | {"ONETREE_CAPTURE_CONTENT": "false"}
    world.langfuse, (child,) = langfuse, world.children("strands")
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

    code = """
import asyncio, sys, httpx, onetree
from opentelemetry.instrumentation.httpx import HTTPXClientInstrumentor
peer, other = sys.argv[1:]
onetree.setup("app", peers=[peer])
HTTPXClientInstrumentor().instrument()
async def call(url):
    async with httpx.AsyncClient(follow_redirects=True) as http:
        await http.post(url, json=dict(jsonrpc="2.0", id=1, method="tasks/get", params=dict(id="1")))
for raw in (False, True):
    with onetree.session("private-session", user="private-user", raw=raw):
        asyncio.run(call(peer)), asyncio.run(call(other)), httpx.get(other)"""
    with (
        Double() as other,
        Double(lambda request: request.reply(307, headers={"location": other.url})) as peer,
    ):
        world.execute(sys.executable, "-c", code, peer.url, other.url).check_returncode()
    assert ["private-session" in request.headers["baggage"] for request in peer.requests] == [True] * 2
    assert ["private-" in str(request.headers) for request in other.requests] == [False] * 6
