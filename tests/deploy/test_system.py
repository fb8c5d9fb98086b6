"""A small real system with default settings: each question is one tree, with its own user and true tokens.

proxy → Flask under gunicorn → Celery on Redis → parent → polled child, which pushes. Both agents call their model
through a gateway that traces, and everything exports to `onetree collect`.
"""

import secrets
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.trace import SpanKind
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from onetree.analysis.tree import Tree
from tests.harness.doubles import Double
from tests.harness.langfuse import Langfuse, observation
from tests.harness.models import CACHED_INPUT, FRESH_INPUT, OUTPUT, TOKENS_PER_CALL, Models
from tests.harness.processes import free_port, http
from tests.harness.programs import program
from tests.harness.releases import CARD
from tests.harness.waiting import eventually

pytestmark = pytest.mark.peer

SYSTEM = Path(__file__).with_name("system")
TOKEN = "a-collector-on-a-network-needs-one"
AUTH = {"Authorization": f"Bearer {TOKEN}"}
USERS = ["ann", "bo+1@example.com", "chat 花子", "dee"]


class Gateway(Models):
    """It reports each model call once more, with the stock SDK, as AI gateways do."""

    def __init__(self, collector_url):
        provider = TracerProvider(resource=Resource({"service.name": "gateway"}), shutdown_on_exit=False)
        provider.add_span_processor(
            SimpleSpanProcessor(OTLPSpanExporter(f"{collector_url}/v1/traces", headers=AUTH))
        )
        self._tracer = provider.get_tracer("gateway")
        super().__init__()

    def answer(self, request):
        caller = TraceContextTextMapPropagator().extract({k.lower(): v for k, v in request.headers.items()})
        usage = {
            "gen_ai.operation.name": "chat",
            "gen_ai.request.model": "test-model",
            "gen_ai.usage.input_tokens": FRESH_INPUT + CACHED_INPUT,
            "gen_ai.usage.output_tokens": OUTPUT,
        }
        with (
            self._tracer.start_as_current_span("POST /v1/chat/completions", caller, SpanKind.SERVER),
            self._tracer.start_as_current_span("chat test-model", kind=SpanKind.CLIENT, attributes=usage),
        ):
            super().answer(request)


class Proxy(Double):
    """Like a platform's front door, it adds a `traceparent` that is not sampled, and exports nothing."""

    def __init__(self, upstream):
        self._upstream = upstream
        super().__init__()

    def answer(self, request):
        headers = {"traceparent": f"00-{secrets.token_hex(16)}-{secrets.token_hex(8)}-00"}
        response = http.post(self._upstream + request.route, json=request.json, headers=headers)
        request.reply(response.status_code, response.content)


def start_redis(world):
    """Celery's file broker will not do: a worker that reads a job before it is fully written dies."""
    port = free_port()
    redis = world.start(program("redis-server"), "--bind", "127.0.0.1", "--port", port, "--save", "")
    eventually(lambda: "Ready to accept connections" in redis.log, "Redis")
    return f"redis://127.0.0.1:{port}"


def start_system(world, collector, gateway):
    front, parent, child = free_port(), free_port(), free_port()
    world.env = {
        "HOME": world.folder,
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://collector.internal:{collector.port}",
        "OTEL_EXPORTER_OTLP_HEADERS": f"Authorization=Bearer%20{TOKEN}",
        "OPENAI_BASE_URL": f"http://gateway.internal:{gateway.port}/v1",
        "OPENAI_API_KEY": gateway.env()["OPENAI_API_KEY"],
        "PARENT_URL": f"http://parent.internal:{parent}/",
        "CHILD_URL": f"http://child.internal:{child}/",
        "REDIS_URL": start_redis(world),
        "PUSH_URL": f"http://front.internal:{front}/pushes",
    }
    world.env["PYTHONPATH"] = f"{world.environment()['PYTHONPATH']}:{SYSTEM}"
    python = sys.executable
    worker = world.start(python, "-m", "celery", "-A", "jobs", "worker", "-c", 4, "-l", "INFO", ROLE="worker")
    agents = [
        world.start(python, SYSTEM / "agents.py", name, port, port=port)
        for name, port in (("parent", parent), ("child", child))
    ]
    options = ["--bind", f"127.0.0.1:{front}", "--workers", 2, "--threads", 8, "--preload"]
    gunicorn = world.start(python, "-m", "gunicorn", *options, "front:app", port=front, ROLE="front")
    for agent in agents:
        agent.ready(CARD)
    eventually(lambda: " ready." in worker.log or worker.poll() is not None, "the worker", 60)
    assert worker.poll() is None, worker.log
    return gunicorn.ready("/health")


def test_each_question_is_one_tree_with_its_own_session_user_and_true_tokens(world):
    def ask(user):
        question = {"chat": f"chat of {USERS.index(user)}", "user": user, "question": "Hooks? pause=0.3"}
        return http.post(f"{proxy.url}/ask", json=question).text

    def have_arrived():
        trees = [Tree(spans) for spans in Tree(langfuse.spans).traces.values()]
        names = [span.name for span in langfuse.spans]
        has_all_calls = names.count("[gateway] POST /v1/chat/completions") == len(gateway.requests)
        return has_all_calls and all(tree.roots and not tree.orphans for tree in trees) and trees

    with Langfuse() as langfuse:
        collector = world.serve(
            "collect", "--grpc-port", free_port(), **langfuse.env, ONETREE_TOKEN=TOKEN
        ).ready()
        with Gateway(collector.url) as gateway:
            front = start_system(world, collector, gateway)
            with Proxy(front.url) as proxy, ThreadPoolExecutor(len(USERS)) as users:
                assert list(users.map(ask, USERS)) == ["completed"] * len(USERS)
            trees = eventually(have_arrived, "whole trees", 30)

    assert len(trees) == len(USERS), [tree.roots[0].name for tree in trees]
    assert not any("baggage" in request.headers for request in gateway.requests)
    labels = set()
    for tree in trees:
        rows = [observation(span) for span in tree.spans]
        (label,) = {(row["sessionId"], row["userId"]) for row in rows}
        labels.add(label)
        assert sum(row["isRootObservation"] for row in rows) == 1
        assert sum(row["totalUsage"] for row in rows) == len(gateway.requests) // len(USERS) * TOKENS_PER_CALL
        assert not any(span.error is not None for span in tree.spans)
        services = {span.resource["service.name"] for span in tree.spans}
        assert services == {"front", "worker", "parent", "child", "gateway"}
        assert any("/pushes" in span.name for span in tree.spans)
        assert 1 <= sum(span.name == "[parent] GetTask" for span in tree.spans) <= 3
    assert labels == {(f"chat of {number}", user) for number, user in enumerate(USERS)}
