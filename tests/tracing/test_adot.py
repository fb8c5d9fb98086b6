"""A child under AWS's distribution of OpenTelemetry, as AgentCore runs it."""

import sys
import uuid
from pathlib import Path

import pytest
from inline_snapshot import snapshot

from onetree.testing import render
from tests.harness.client import Caller
from tests.harness.collector import Collector
from tests.harness.processes import free_port, http
from tests.harness.waiting import eventually

pytestmark = pytest.mark.peer


def test_under_adot_its_exporter_is_flushed_before_it_reports_idle(world, models):
    program = Path(__file__).with_name("programs") / "under_adot.py"
    with Collector() as collector:
        world.env |= models.env() | {
            "PYTHONPATH": f"{world.environment()['PYTHONPATH']}:{Path(sys.prefix, 'adot')}",
            "AGENT_OBSERVABILITY_ENABLED": "true",  # which also keeps it from asking EC2 who it is
            "OTEL_PYTHON_DISTRO": "aws_distro",
            "OTEL_PYTHON_CONFIGURATOR": "aws_configurator",
            "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"{collector.url}/v1/traces",
            "AWS_GEVENT_PATCH_MODULES": "none",  # It would patch because another test needs gevent installed.
            # ADOT forgets its own list of these when Django is installed, as it is for other tests.
            "OTEL_PYTHON_DISABLED_INSTRUMENTATIONS": "http,sqlalchemy,sqlite3,asyncpg,urllib3,requests,system_metrics,jinja2",
            "OTEL_LOGS_EXPORTER": "none",
            "OTEL_METRICS_EXPORTER": "none",
            "OTEL_BSP_SCHEDULE_DELAY": 600_000,
            "A2A_PORT": (port := free_port()),
        }
        world.child = world.start(
            sys.executable, program, "child", "strands", "--agentcore", port=port
        ).ready()
        session = str(uuid.uuid4())
        caller = Caller(
            world.child.url, traced=True, **{"X-Amzn-Bedrock-AgentCore-Runtime-Session-Id": session}
        )
        caller.send("hooks")
        eventually(lambda: http.get(f"{world.child.url}/ping").json()["status"] == "Healthy")
        spans = [span for span in collector.spans() if span.service == "strands-expert"]
    assert {span.attributes.get("session.id") for span in spans} == {session}
    assert render(spans) == snapshot("""\
[strands-expert] SendMessage (orphan)
└─ invoke_agent strands-expert
   ├─ [strands-expert] execute_event_loop_cycle
   │  ├─ [strands-expert] chat
   │  │  └─ [strands-expert] POST
   │  └─ [strands-expert] execute_tool search_docs
   │     └─ [strands-expert] MCP send tools/call search_docs
   └─ [strands-expert] execute_event_loop_cycle
      └─ [strands-expert] chat
         └─ [strands-expert] POST
""")
