"""`onetree collect` as a process, over HTTP and gRPC."""

import gzip
import json
import socket
from dataclasses import replace

import grpc
import pytest
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from onetree import default_rules
from onetree.analysis.cleaning import clean
from onetree.analysis.formats.otlp_json import json_lines
from onetree.analysis.tree import Tree
from onetree.collect.http_receiver import SENDER_HEADER
from onetree.collect.receiver import MAX_BODY
from onetree.testing import render
from onetree.tracing.policy import Policy
from tests.harness.collecting import otlp
from tests.harness.collector import Collector
from tests.harness.langfuse import Langfuse
from tests.harness.processes import World, free_port, http
from tests.harness.traces import agent, stock_question, trace
from tests.harness.waiting import eventually

PROTOBUF, JSON = (
    {"content-type": "application/x-protobuf"},
    {"content-type": "application/json; charset=utf-8"},
)
GZIP = {"content-encoding": "gzip"}
CLEANED = render(clean(Tree(stock_question()), Policy(default_rules())))


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with Langfuse() as langfuse, World(tmp_path_factory.mktemp("collect"), **langfuse.env) as world:
        grpc_port = free_port()
        server = world.serve("collect", "--wait", 0.3, "--grpc-port", grpc_port).ready()
        server.grpc_address = f"127.0.0.1:{grpc_port}"
        server.langfuse, server.world = langfuse, world
        yield server


def post(server, body, headers=PROTOBUF, path="/v1/traces"):
    return http.post(server.url + path, content=body, headers=headers)


def call(address, body, signal="trace.v1.Trace", **options):
    """The answer over gRPC, or the name of its error."""
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        try:
            method = channel.unary_unary(f"/opentelemetry.proto.collector.{signal}Service/Export")
            return method(body, timeout=60, **options)
        except grpc.RpcError as error:
            return error.code().name


def as_json(spans):
    groups = [group for line in json_lines(spans) for group in json.loads(line)["resourceSpans"]]
    return json.dumps({"resourceSpans": groups}).encode()


def test_every_encoding_gives_the_same_tree_in_the_store_and_in_langfuse(running):
    ids = []
    for encode, headers in ((otlp, PROTOBUF), (as_json, JSON)):
        for pack, more in ((bytes, {}), (gzip.compress, GZIP), (lambda data: iter([data]), {})):
            ids.append((spans := stock_question())[0].trace_id)
            answer = post(running, pack(encode(spans)), headers | more)
            assert (answer.status_code, answer.content) == (200, b"{}" if headers is JSON else b"")
            assert headers["content-type"].startswith(answer.headers["content-type"])
    for trace_id in ids:
        assert (
            render(running.langfuse.trace(trace_id, 7)) == render(running.world.stored(trace_id)) == CLEANED
        )


@pytest.mark.parametrize(
    ("status", "body", "headers"),
    [
        (200, b"", PROTOBUF),
        (200, b"{}", JSON),
        (400, otlp(stock_question())[:-3], PROTOBUF),
        (400, b"[1]", JSON),
        (400, b"[" * 100_000, JSON),
        (400, gzip.compress(b"{}")[:-5], JSON | GZIP),
        (413, gzip.compress(bytes(MAX_BODY + 1), 1), PROTOBUF | GZIP),
        (413, b"\n\0" * 50_001, PROTOBUF),
        (415, b"{}", {"content-type": "text/plain"}),
        (415, b"", PROTOBUF | {"content-encoding": "br"}),
        (403, b"{}", JSON | {"origin": "https://example.com"}),
        (403, b"{}", JSON | {"host": "example.com"}),
    ],
    ids=lambda value: "" if not isinstance(value, int) else None,
)
def test_each_request_gets_the_otlp_answer_for_it(running, status, body, headers):
    answer = post(running, body, headers)
    assert answer.status_code == status
    assert status == 200 or len(answer.content) > 20


def test_a_body_that_is_announced_as_too_large_is_refused_unread(running):
    with socket.create_connection(("127.0.0.1", running.port), timeout=20) as connection:
        head = f"POST /v1/traces HTTP/1.1\r\nhost: localhost\r\ncontent-length: {MAX_BODY + 1}\r\n"
        connection.sendall(f"{head}content-type: application/json\r\n\r\n".encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


def test_a_request_that_offers_an_upgrade_as_javas_client_does_is_taken(running):
    (span,) = trace(agent("a"))
    offer = {"connection": "Upgrade, HTTP2-Settings", "upgrade": "h2c", "http2-settings": "AAEAAEAA"}
    assert post(running, otlp([span]), PROTOBUF | offer).status_code == 200
    eventually(lambda: running.world.stored(span.trace_id))


def test_the_stock_grpc_exporter_reaches_langfuse(running):
    provider = TracerProvider(shutdown_on_exit=False)
    exporter = OTLPSpanExporter(running.grpc_address, insecure=True, compression=grpc.Compression.Gzip)
    provider.add_span_processor(BatchSpanProcessor(exporter))
    tracer = provider.get_tracer("app")
    with tracer.start_as_current_span("invoke_agent a", attributes={"session.id": "s"}) as root:
        tracer.start_span("chat").end()
    provider.shutdown()
    spans = running.langfuse.trace(f"{root.context.trace_id:032x}", 2)
    assert [span.session for span in spans] == ["s", "s"]


def test_grpc_has_the_answers_and_the_limits_of_http(running):
    (good,) = trace(agent("a"))
    answer = call(running.grpc_address, otlp([replace(good, id="0" * 16), good]))
    assert ExportTraceServiceResponse.FromString(answer).partial_success.rejected_spans == 1
    large = otlp(trace(agent("a", attributes={"text": "word " * 1_000_000})))
    bodies = [b"", large, b"\n\5", b"\n\0" * 50_001, bytes(MAX_BODY + 1)]
    answers = [call(running.grpc_address, body, compression=grpc.Compression.Gzip) for body in bodies]
    assert answers == [b"", b"", "INVALID_ARGUMENT", "RESOURCE_EXHAUSTED", "RESOURCE_EXHAUSTED"]
    for signal in ("metrics.v1.Metrics", "logs.v1.Logs"):
        assert call(running.grpc_address, b"\n\0", signal) == b""


def test_a_grpc_port_that_was_asked_for_is_never_shared(world, running):
    done = world.run("collect", "--port", 0, "--grpc-port", running.grpc_address.partition(":")[2])
    assert (done.returncode, "choose another with --grpc-port" in done.stderr) == (1, True), done.stderr


def test_a_bad_span_is_left_out_and_the_others_are_taken(running):
    (good,) = trace(agent("a"))
    answer = post(running, otlp([replace(good, id="0" * 16), replace(good, trace_id="0" * 32), good]))
    assert ExportTraceServiceResponse.FromString(answer.content).partial_success.rejected_spans == 2
    assert render(eventually(lambda: running.world.stored(good.trace_id))) == "invoke_agent a\n"


def test_metrics_and_logs_are_answered_so_that_they_are_not_sent_again(running):
    statuses = [
        post(running, b"\n\0", path=f"/v1/{signal}").status_code for signal in ("metrics", "logs", "x")
    ]
    assert (statuses, http.get(f"{running.url}/v1/traces").status_code) == ([200, 200, 404], 405)


def test_it_knows_its_own_requests_if_a_proxy_brings_them_back(running):
    post(running, otlp(trace(agent("a"))))
    own_id = eventually(lambda: running.langfuse.requests)[0].headers[SENDER_HEADER]
    assert post(running, b"", PROTOBUF | {SENDER_HEADER: own_id}).status_code == 508


@pytest.mark.parametrize(
    ("arguments", "env", "said"),
    [
        (("--host", "0.0.0.0"), {}, "Set ONETREE_TOKEN"),
        ((), {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://LOCALHOST:{port}/"}, "would send to itself"),
        ((), {"ONETREE_HOME": "{busy}"}, "Give each its own ONETREE_HOME"),
        (("--rules", "none.py"), {}, "There is no file none.py"),
        (("--sample", "10"), {}, "a share from 0 to 1"),
        (("--keep-slower-than", "soon"), {}, "--keep-slower-than does not understand"),
    ],
)
def test_it_does_not_start_with_wrong_settings(world, running, arguments, env, said):
    port = free_port()
    env = {name: value.format(port=port, busy=running.world.home) for name, value in env.items()}
    done = world.run("collect", "--port", port, *arguments, **env)
    assert (done.returncode, said in done.stderr) == (2, True), done.stderr


def test_what_was_acknowledged_outlasts_a_kill_and_an_outage_and_arrives_once(world, langfuse):
    world.env |= langfuse.env | {"ONETREE_TOKEN": "t0ken"}
    (world.folder / "rules.py").write_text(
        "from onetree import *\nRULES = Rules(drop('HTTP', name='POST'), *default_rules())"
    )
    root, *others = stock_question()
    allowed, grpc_port = PROTOBUF | {"authorization": "Bearer t0ken"}, free_port()
    first = world.serve("collect", "--rules", "rules.py", "--grpc-port", grpc_port).ready()
    assert post(first, otlp(others)).status_code == 401
    assert call(f"127.0.0.1:{grpc_port}", otlp(others)) == "UNAUTHENTICATED"
    assert post(first, otlp(others[:15]), allowed).status_code == 200
    token = [("authorization", "Bearer t0ken")]
    assert call(f"127.0.0.1:{grpc_port}", otlp(others[15:]), metadata=token) == b""
    first.kill()
    first.wait(30)

    langfuse.fault = lambda request: len(langfuse.requests) == 1 and not request.reply(500)
    second = world.serve("collect", "--rules", "rules.py", "--wait", 3600).ready()
    for spans in (others[:9], [root]):
        assert post(second, otlp(spans), allowed).status_code == 200
    second.terminate()  # At the exit, a whole trace need not wait to fall quiet.
    assert second.wait(30) == 0
    assert world.run("flush").returncode == 0
    assert render(langfuse.spans) == (
        "invoke_agent parent\n├─ [parent] chat\n└─ [parent] execute_tool a2a_send_message\n"
        "   └─ invoke_agent child\n      └─ [child] chat\n"
    )
    assert len(langfuse.spans) == 5


def test_two_collectors_that_share_the_traffic_by_trace_id_do_what_one_does(world):
    questions = [stock_question() for _ in range(6)]
    spans = sorted((span for question in questions for span in question), key=lambda span: span.end)
    with Collector() as backend:
        servers = [world.serve("collect", ONETREE_HOME=world.folder / name, **backend.env) for name in "ab"]
        shares = {
            question[0].trace_id: servers[number % 2].ready() for number, question in enumerate(questions)
        }
        for first in range(0, len(spans), 25):
            for server in servers:
                own = [span for span in spans[first : first + 25] if shares[span.trace_id] is server]
                post(server, otlp(own)).raise_for_status()
        for server in servers:
            server.terminate()
        arrived = backend.spans(42)
    assert [render(each) for each in Tree(arrived).traces.values()] == [CLEANED] * 6
    assert len(arrived) == 42
    assert any("Port 4317 is in use, so only HTTP is served" in server.log for server in servers)
