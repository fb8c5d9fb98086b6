"""Every binding gives the same hops, with real clients and servers of a2a-sdk 0.3 and 1.x."""

import json
from typing import NamedTuple

import pytest
from inline_snapshot import snapshot

from onetree.analysis.tree import Tree
from onetree.testing import assert_one_tree, render
from tests.harness.collector import Collector
from tests.harness.environments import FOLDER, python_of
from tests.harness.processes import World, free_port
from tests.harness.traces import findings
from tests.harness.waiting import eventually

pytestmark = pytest.mark.peer

PEER = FOLDER / "bindings_peer.py"
BINDINGS = ("JSONRPC", "HTTP+JSON", "GRPC")
SET_UPS = {
    "1.0 three lines": ("bindings1", "lines"),
    "0.3 three lines": ("bindings03", "lines"),
    "1.0 onetree run": ("bindings1", ""),
    "0.3 onetree run": ("bindings03", ""),
    "1.0 with the SDK's plugin and gRPC's instrumentors": ("bindings1", "lines plugin stock"),
}


class Run(NamedTuple):
    version: str
    told: dict
    traces: dict
    logs: str

    def hops(self, binding, scenario):
        return [span for span in self.traces[f"{binding} {scenario}"] if "a2a.method.name" in span.attributes]


@pytest.fixture(scope="module", params=SET_UPS)
def run(request, tmp_path_factory):
    environment, extras = SET_UPS[request.param]
    python, port = python_of(environment), free_port()

    def command(name):
        launcher = (
            () if extras else (python, "-m", "onetree", "run", "--name", name, "--session", "chat-1", "--")
        )
        return (*launcher, python, PEER)

    folder = tmp_path_factory.mktemp("bindings")
    with (
        Collector() as collector,
        World(folder, **collector.env, EXTRAS=extras, ONETREE_AGENT_URLS=None) as world,
    ):
        server = world.start(*command("echo"), "serve", port, free_port(), port=port)
        server.ready("/.well-known/agent-card.json")
        done = world.execute(*command("caller"), "call", server.url)
        assert done.returncode == 0, done.stderr
        served = 9 * len(BINDINGS)
        eventually(lambda: sum(span.kind == "server" for span in collector.spans()) >= served, "every hop")
        server.kill()
    tree = Tree(collector.spans())
    traces = {root.name.removeprefix("[caller] "): tree.traces[root.trace_id] for root in tree.roots}
    return Run(request.param[:3], json.loads(done.stdout), traces, done.stderr + server.log)


def test_each_call_is_one_tree_with_one_session_and_nothing_else_is_traced(run):
    assert run.traces.keys() == run.told.keys()
    for spans in run.traces.values():
        assert_one_tree(spans)
        assert spans[0].attributes["session.id"] == "chat-1"
        assert findings(spans) == []
    assert "onetree" not in run.logs.replace("site-packages/onetree", "") and "detach" not in run.logs


@pytest.mark.parametrize("binding", BINDINGS)
def test_the_trees_are_the_same_on_every_binding(run, binding):
    scenarios = ("send", "stream", "fail", "fail_unstreamed", "cancel", "leave")
    trees = "".join(render(run.traces[f"{binding} {scenario}"]) for scenario in scenarios)
    assert trees.replace(f"{binding} ", "") == snapshot("""\
[caller] send
├─ [caller] SendMessage
│  └─ [echo] SendMessage
│     ├─ invoke_agent echo
│     └─ [echo] GetTask
└─ [caller] GetTask
[caller] stream
└─ [caller] SendStreamingMessage
   └─ [echo] SendStreamingMessage
      └─ invoke_agent echo
[caller] fail
└─ [caller] SendStreamingMessage (error)
   └─ [echo] SendStreamingMessage (error)
      └─ invoke_agent echo
[caller] fail_unstreamed
└─ [caller] SendMessage (error)
   └─ [echo] SendMessage (error)
      └─ invoke_agent echo
[caller] cancel
├─ [caller] SendMessage
│  └─ [echo] SendMessage
│     └─ invoke_agent echo
└─ [caller] CancelTask (cancelled)
   └─ [echo] CancelTask (cancelled)
[caller] leave
└─ [caller] SendStreamingMessage (cancelled)
   └─ [echo] SendStreamingMessage (cancelled)
      └─ invoke_agent echo
""")


@pytest.mark.parametrize("binding", BINDINGS)
def test_both_spans_say_what_was_asked_and_answered(run, binding):
    assert (run.told[f"{binding} send"], run.told[f"{binding} stream"]) == ("TASK_STATE_COMPLETED", 5)
    for scenario in ("send", "stream"):
        client, server = (span.attributes for span in run.hops(binding, scenario)[:2])
        for said in (client, server):
            assert (said["a2a.protocol.version"], said["a2a.task.state"]) == (
                run.version,
                "TASK_STATE_COMPLETED",
            )
            assert said["input.value"] == "Hello"
            assert said["output.value"] == snapshot("""\
You said: Hello
{"city": "Oslo"}

[image/png, 300 bytes]\
""")
            assert said["onetree.a2a.chunk_count"] == (2 if scenario == "stream" else 1)
            assert said["onetree.a2a.time_to_first_chunk_ms"] > 0
        for key in ("a2a.task.id", "a2a.message.id", "gen_ai.conversation.id"):
            assert client[key] == server[key]
        assert (client["gen_ai.agent.name"], client["server.address"]) == ("echo", "127.0.0.1")
        if binding == "GRPC":
            assert (server["rpc.system.name"], server["rpc.response.status_code"]) == ("grpc", "OK")
        else:
            assert client["url.full"].endswith(f":{server['server.port']}{server['url.path']}")
            assert (server["http.request.method"], server["url.scheme"]) == ("POST", "http")


@pytest.mark.parametrize("binding", BINDINGS)
def test_an_error_has_its_reason_on_both_spans(run, binding):
    # On HTTP+JSON, an error of 0.3 has only a status and a text.
    reason = "404" if (run.version, binding) == ("0.3", "HTTP+JSON") else "TASK_NOT_FOUND"
    hops = run.hops(binding, "missing")
    assert [(hop.attributes["error.type"], hop.attributes["a2a.task.id"]) for hop in hops] == [
        (reason, "nothing")
    ] * 2
    assert "not found" in hops[0].error.lower() and hops[1].error is not None
