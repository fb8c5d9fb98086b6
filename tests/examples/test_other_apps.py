"""The tracing in other people's programs: with three lines, with none, and beside their own tracing."""

import json
import re
import signal
import sys
from pathlib import Path

import pytest
from inline_snapshot import snapshot
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest

from onetree.testing import assert_one_tree, render
from tests.harness.client import Caller, text_of
from tests.harness.collector import Collector
from tests.harness.doubles import Double
from tests.harness.models import TOKENS_PER_CALL, Models, _openai
from tests.harness.processes import ONETREE, ROOT, World, free_port

pytestmark = pytest.mark.peer

PROGRAMS = Path(__file__).with_name("programs")

EXAMPLES = ROOT / "examples" / "three_lines"
CARD = "/.well-known/agent-card.json"

STRANDS = "from strands.telemetry import StrandsTelemetry; StrandsTelemetry().setup_otlp_exporter()"


class Delegating(Models):
    """A model that passes the question to the address in it, with whichever A2A tool it has."""

    def answer(self, request):
        tools, last = request.json.get("tools"), request.json["messages"][-1]
        calls = []
        if tools and last["role"] == "user":
            url, tool = re.search(r"http://[\d.:]+", str(last))[0], tools[-1]["function"]["name"]
            vended = {"operation": "send_message", "endpoint": url, "message": "A poem, please"}
            arguments = (
                vended
                if tool == "a2a_client"
                else {"message_text": "A poem, please", "target_agent_url": url}
            )
            calls = [("call-1", tool, json.dumps(arguments))]
        request.stream(
            _openai(calls, [] if calls else ["Roses ", "are red."]),
            headers={"content-type": "text/event-stream"},
        )


@pytest.fixture(scope="module")
def stock(tmp_path_factory):
    with Delegating() as models, World(tmp_path_factory.mktemp("stock"), **models.env()) as world:
        del world.env["ONETREE_AGENT_URLS"]
        yield world


def serve(world, *command, **env):
    port = free_port()
    return world.start(*command, port, port=port, **env).ready(CARD)


def stop(server):
    server.terminate()
    assert server.wait(30) == -signal.SIGTERM  # stock uvicorn: nothing ran at exit


def test_three_lines_give_a_stock_parent_and_child_one_tree(stock):
    with Collector() as collector:
        child = serve(stock, sys.executable, EXAMPLES / "stock_child.py", **collector.env)
        for parent in ("stock_parent.py", "vended_parent.py"):
            done = stock.execute(
                sys.executable, EXAMPLES / parent, child.url, f"Ask {child.url}", **collector.env
            )
            assert "Roses are red." in done.stdout, done.stderr
        stop(child)
    spans = sorted(collector.spans(), key=lambda span: span.start)
    first, second = (
        [s for s in spans if s.trace_id == each] for each in dict.fromkeys(s.trace_id for s in spans)
    )
    for tree in (first, second):
        assert_one_tree(tree)
        assert tree[-1].attributes["user.id"] == "reader"
        assert sum(sum(span.tokens) for span in tree) == 3 * TOKENS_PER_CALL
    assert render(first) == render(second).replace("a2a_client", "a2a_send_message").replace("Streaming", "")
    assert render(first) == snapshot("""\
invoke_agent editor
├─ [editor] execute_event_loop_cycle
│  ├─ [editor] chat
│  └─ [editor] execute_tool a2a_send_message
│     ├─ [editor] GetAgentCard poet
│     └─ [editor] SendMessage
│        └─ [poet] SendMessage
│           └─ invoke_agent poet
│              └─ [poet] execute_event_loop_cycle
│                 └─ [poet] chat
└─ [editor] execute_event_loop_cycle
   └─ [editor] chat
""")
    assert not stock.home.exists()  # the library by itself writes nothing


def test_three_lines_and_a_rule_in_a_server_without_strands(stock):
    with Collector() as collector:
        child = serve(stock, sys.executable, EXAMPLES / "plain_child.py", **collector.env)
        reply = Caller(child.url).send("one two three")
        stop(child)
    assert text_of({"artifact": reply}) == "11 letters"
    assert render(collector.spans()) == snapshot("""\
[counter] SendMessage
└─ [counter] count letters
""")
    assert {span.attributes["session.id"] for span in collector.spans()} == {reply["contextId"]}


def test_onetree_run_does_the_same_with_no_lines(stock):
    for name in ("stock_child.py", "stock_parent.py"):
        lines = (EXAMPLES / name).read_text().replace('with onetree.session(user="reader")', "if True")
        untraced = re.sub(r"(?m)^(import onetree|onetree\..*)$", "", lines)
        (stock.folder / name).write_text(f"{STRANDS}\n{untraced}" if "parent" in name else untraced)
    with Collector() as collector:
        env = {**collector.env, "ONETREE_HOME": stock.folder / "run"}
        child = serve(stock, *ONETREE, "run", "--name", "poet", "--", sys.executable, "stock_child.py", **env)
        parent = sys.executable, "stock_parent.py", child.url, f"Ask {child.url}"
        done = stock.execute(*ONETREE, "run", "--session", "no lines", *parent, **env)
        stop(child)
    assert done.returncode == 0, done.stderr
    assert_one_tree(spans := collector.spans())
    assert (len(spans), spans[0].attributes["session.id"]) == (len({span.id for span in spans}), "no lines")
    assert render(spans) == snapshot("""\
invoke_agent editor
├─ [stock_parent] execute_event_loop_cycle
│  ├─ [stock_parent] chat
│  └─ [stock_parent] execute_tool a2a_send_message
│     ├─ [stock_parent] GetAgentCard poet
│     └─ [stock_parent] SendMessage
│        └─ [poet] SendMessage
│           └─ invoke_agent poet
│              └─ [poet] execute_event_loop_cycle
│                 └─ [poet] chat
└─ [stock_parent] execute_event_loop_cycle
   └─ [stock_parent] chat
""")


def test_onetree_run_leaves_the_program_its_exit_code_and_its_sitecustomize(world):
    probe = "import sys; sys.audit('socket.getaddrinfo', 'onetree.invalid', 80, 0, 0, 0)"
    done = world.execute(*ONETREE, "run", sys.executable, "-c", f"try: {probe}\nexcept OSError: exit(7)")
    assert (done.returncode, done.stderr) == (7, "")
    assert (
        world.run("run", "no-such-program").stderr
        == "Cannot run no-such-program (No such file or directory).\n"
    )


@pytest.mark.parametrize(
    ("before", "after"),
    [
        pytest.param("strands", "onetree", id="StrandsTelemetry first"),
        pytest.param("langfuse", "", id="Langfuse first"),
        pytest.param("", "langfuse", id="Langfuse last"),
        pytest.param("adot", "", id="ADOT"),
    ],
)
def test_another_provider_keeps_its_exporter_and_nothing_is_sent_twice(llm, before, after):
    with Collector() as collector:
        env = {"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"{collector.url}/v1/traces"}
        if before == "adot":
            env |= {
                "PYTHONPATH": f"{llm.environment()['PYTHONPATH']}:{Path(sys.prefix, 'adot')}",
                "AGENT_OBSERVABILITY_ENABLED": "true",  # which also keeps it from asking EC2 who it is
                "OTEL_LOGS_EXPORTER": "none",
                "OTEL_METRICS_EXPORTER": "none",
                "OTEL_PYTHON_DISTRO": "aws_distro",
                "OTEL_PYTHON_CONFIGURATOR": "aws_configurator",
            }
        done = llm.python(PROGRAMS / "own_tracing.py", llm.strands.url, before, after, **env)
    assert done.returncode == 0, done.stderr

    spans = llm.langfuse.trace(trace_id := done.stdout.strip(), 11)
    assert_one_tree(spans)
    assert render(spans) == snapshot("""\
[app] work
└─ [app] SendMessage
   └─ [strands-expert] SendMessage
      └─ invoke_agent strands-expert
         ├─ [strands-expert] execute_event_loop_cycle
         │  ├─ [strands-expert] chat
         │  └─ [strands-expert] execute_tool search_docs
         │     └─ [strands-expert] MCP send tools/call search_docs
         │        └─ [strands-docs] tools/call search_docs
         └─ [strands-expert] execute_event_loop_cycle
            └─ [strands-expert] chat
""")
    assert (len(spans), spans[0].attributes["session.id"], spans[0].attributes["user.id"]) == (11, "s 1", "u")
    assert sum(row["isRootObservation"] for row in llm.langfuse.observations(trace_id)) == 1
    assert sorted(span.name for span in collector.spans()) == ["[app] SendMessage", "[app] work"]
    assert "hunter22" not in f"{collector.bodies()}{spans}"
    # Theirs is OpenTelemetry's own exporter, and ours is not.
    theirs = [r for r in llm.langfuse.requests if bytes.fromhex(trace_id) in r.body] + collector.requests
    assert sum("OTel-OTLP-Exporter" in request.headers["user-agent"] for request in theirs) == 1


def test_a_session_in_the_baggage_of_langfuses_sdk_is_understood(llm):
    caller = Caller(llm.strands.url, traced=True, baggage="langfuse_session_id=theirs,langfuse_user_id=them")
    caller.send("hello")
    spans = llm.langfuse.trace(caller.trace_id, 9)
    assert {(span.attributes["session.id"], span.attributes["user.id"]) for span in spans} == {
        ("theirs", "them")
    }


def test_token_and_latency_metrics_go_to_a_metrics_endpoint(llm):
    with Double() as endpoint:
        llm.ask("metrics", OTEL_EXPORTER_OTLP_METRICS_ENDPOINT=f"{endpoint.url}/v1/metrics")
    (sent,) = ExportMetricsServiceRequest.FromString(endpoint.requests[-1].body).resource_metrics
    found = {metric.name: metric for scope in sent.scope_metrics for metric in scope.metrics}
    assert [point.sum for point in found["strands.event_loop.output.tokens"].histogram.data_points] == [60]
    assert [point.count for point in found["strands.event_loop.cycle_duration"].histogram.data_points] == [3]
    assert "strands.model.time_to_first_token" in found
