"""The stock JavaScript agent of examples/javascript, asked by our parent, through `onetree collect`."""

import pytest
from inline_snapshot import snapshot

from onetree.testing import assert_one_tree, render
from tests.harness.processes import ROOT, free_port
from tests.harness.programs import missing, program
from tests.harness.waiting import eventually

pytestmark = pytest.mark.peer

EXAMPLE = ROOT / "examples" / "javascript"


@pytest.fixture
def node():
    if not (EXAMPLE / "node_modules" / ".ready").exists():
        missing("What examples/javascript needs, which `make test-peers` fetches,")
    return program("node")


def test_it_gives_one_tree_with_one_session_and_no_trace_for_its_health_check(world, langfuse, node):
    collector, port = world.serve("collect", **langfuse.env).ready(), free_port()
    to_collector = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url}
    command = node, "--require", EXAMPLE / "tracing.js", EXAMPLE / "agent.js"
    agent = world.start(*command, port=port, PORT=port, **to_collector).ready("/health")

    answer = world.ask(
        "Where is order 1002?", ONETREE_AGENT_URLS=agent.url, ONETREE_STORE="false", **to_collector
    )
    assert "Order 1002 is on its way." in answer["answer"]
    spans = langfuse.trace(answer["trace_id"], 14)
    assert_one_tree(spans)
    assert render(spans) == snapshot("""\
invoke_agent parent
├─ [parent] execute_event_loop_cycle
│  ├─ [parent] chat
│  └─ [parent] execute_tool a2a_list_discovered_agents
│     └─ [parent] GetAgentCard orders
├─ [parent] execute_event_loop_cycle
│  ├─ [parent] chat
│  └─ [parent] execute_tool a2a_send_message
│     └─ [parent] SendStreamingMessage
│        └─ [orders] POST /
│           └─ invoke_agent orders
│              └─ [orders] execute_tool find_order
└─ [parent] execute_event_loop_cycle
   └─ [parent] chat
""")
    assert {row["sessionId"] for row in langfuse.observations(answer["trace_id"])} == {answer["session_id"]}

    for process in (agent, collector):
        process.terminate()
        assert process.wait(30) == 0
    assert len(langfuse.spans) == len(spans)
    assert "held" not in collector.log
    shown = world.run("show").stdout
    assert all(span.name in shown for span in spans)
    assert world.run("check").returncode == 0


def test_the_stock_exporter_reaches_the_collector_over_grpc_with_a_token(world, langfuse, node):
    port = free_port()
    collector = world.serve(
        "collect", "--grpc-port", port, "--wait", 1, ONETREE_TOKEN="t0ken", **langfuse.env
    )
    collector.ready()
    done = world.execute(
        node,
        ROOT / "tests" / "collect" / "programs" / "over_grpc.js",
        NODE_PATH=EXAMPLE / "node_modules",
        OTEL_EXPORTER_OTLP_PROTOCOL="grpc",
        OTEL_EXPORTER_OTLP_ENDPOINT=f"http://127.0.0.1:{port}",
        OTEL_EXPORTER_OTLP_HEADERS="Authorization=Bearer%20t0ken",
    )
    assert done.returncode == 0, done.stderr
    eventually(lambda: len(langfuse.spans) == 2)
    assert render(langfuse.spans) == "invoke_agent orders\n└─ [orders] execute_tool find_order\n"
    assert [span.session for span in langfuse.spans] == ["s", "s"]
    assert "A request got" not in collector.log
