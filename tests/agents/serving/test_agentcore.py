"""The contract of the Bedrock AgentCore runtime, on loopback."""

import threading
import uuid

import pytest

from onetree.testing import assert_one_tree
from tests.harness.client import Caller, words
from tests.harness.langfuse import Langfuse
from tests.harness.nginx import nginx
from tests.harness.processes import World, free_port, http
from tests.harness.waiting import eventually

pytestmark = pytest.mark.peer

SESSION_HEADER = "X-Amzn-Bedrock-AgentCore-Runtime-Session-Id"
PATH = "/runtimes/arn%3Aaws%3Abedrock-agentcore%3Aus-east-1%3A123456789012%3Aruntime%2Fexpert-abc/invocations"


@pytest.fixture(scope="module")
def hosted(tmp_path_factory, indexes, models):
    """nginx stands in for the platform's front door, which refuses a call that names no session."""
    with (
        Langfuse() as langfuse,
        World(tmp_path_factory.mktemp("agentcore"), indexes, **langfuse.env, **models.env()) as world,
    ):
        port, front = free_port(), free_port()
        world.langfuse, world.url = langfuse, f"http://127.0.0.1:{front}{PATH}"
        env = {"A2A_PORT": port, "AGENTCORE_RUNTIME_URL": world.url, "ONETREE_SHUTDOWN_SECONDS": 4}
        world.child = world.launch("child", "strands", "--agentcore", port=port, **env).ready()
        forward = f"rewrite /invocations(.*) $1 break; proxy_pass {world.child.url};"
        session = 'if ($http_x_amzn_bedrock_agentcore_runtime_session_id !~ ".{33}") { return 400; }'
        nginx(world, f"location ~ /invocations/$ {{ {session} {forward} }} location / {{ {forward} }}", front)
        yield world


def ping(world):
    return http.get(f"{world.child.url}/ping").json()["status"]


def in_session(world, **options):
    session = str(uuid.uuid4())
    return Caller(world.child.url, traced=True, **options, **{SESSION_HEADER: session}), session


def spans_of(world, caller):
    return [span for span in world.langfuse.spans if span.trace_id == caller.trace_id]


def test_the_card_has_the_platforms_address(hosted):
    for base in (hosted.child.url, hosted.child.url + PATH):
        assert http.get(f"{base}/.well-known/agent-card.json").json()["url"] == f"{hosted.url}/"


@pytest.mark.filterwarnings("ignore:Support for class-based")
def test_the_port_is_9000_unless_the_platform_names_another(monkeypatch):
    from onetree.agents.serving.agentcore import default_port

    monkeypatch.delenv("A2A_PORT", raising=False)
    monkeypatch.setenv("PORT", "8080")
    assert default_port() == 9000


def test_the_platforms_session_is_the_session_and_the_conversation(hosted, models):
    caller, session = in_session(hosted)
    assert caller.send("platform-first")["contextId"] == session
    caller.send("second")
    assert models.about("platform-first")[-1].turn.questions == ["platform-first", "second"]
    assert caller.send("apart", contextId="named")["contextId"] == "named"
    assert {span.attributes["session.id"] for span in hosted.langfuse.trace(caller.trace_id, 27)} == {session}


def test_our_parent_keeps_one_platform_session_and_its_own_in_the_trace(hosted, models):
    for question in ("by-parent", "again"):
        answer = hosted.ask(question, "--session", "ours", ONETREE_AGENT_URLS=hosted.url)
    assert answer["answer"] == words(5).strip()
    assert [r.turn.questions for r in models.about("by-parent") if "search_docs" in r.turn.tools][-1] == [
        "by-parent",
        "again",
    ]
    assert_one_tree(hosted.langfuse.trace(answer["trace_id"], 20))


def test_it_is_busy_while_it_works_and_until_its_spans_are_delivered(hosted, models):
    caller, _ = in_session(hosted)
    held = threading.Event()
    hosted.langfuse.fault = lambda request: not held.wait(30)
    try:
        task = caller.start("kept-busy words=600 pause=0.1")
        eventually(lambda: models.about("kept-busy"))
        assert ping(hosted) == "HealthyBusy"
        caller.call("tasks/cancel", {"id": task["id"]})
        assert (ping(hosted), spans_of(hosted, caller)) == ("HealthyBusy", [])
    finally:
        held.set()
    eventually(lambda: ping(hosted) == "Healthy")
    assert "invoke_agent strands-expert" in {span.name for span in spans_of(hosted, caller)}


def test_whenever_it_reports_idle_the_whole_trace_has_arrived(hosted):
    for _ in range(3):
        caller, _ = in_session(hosted)
        caller.start("hooks pause=0.01")
        eventually(lambda: ping(hosted) == "Healthy")
        assert len(spans_of(hosted, caller)) == 9


def test_a_dead_backend_does_not_keep_it_busy_for_ever(hosted):
    hosted.langfuse.fault = lambda request: request.reply(503) or True
    in_session(hosted)[0].send("hooks")
    assert ping(hosted) == "HealthyBusy"
    eventually(lambda: ping(hosted) == "Healthy")
    assert hosted.child.log.count("Spans were not delivered within 4 s") == 1


@pytest.mark.parametrize("name", ["A2A_PORT", "AGENTCORE_RUNTIME_URL"])
def test_a_wrong_variable_is_named(world, name):
    done = world.run("child", "strands", "--agentcore", **{"A2A_PORT": free_port(), name: "nine"})
    assert (done.returncode, done.stderr.partition(":")[0]) == (2, f"{name} is not valid")


def test_with_a_shared_database_and_no_oidc_nobody_lists_the_tasks_of_others(world):
    env = {"A2A_PORT": (port := free_port()), "ONETREE_DATABASE_URL": f"sqlite:///{world.folder}/shared.db"}
    world.child = world.launch("child", "strands", "--agentcore", port=port, **env).ready()
    (first, _), (second, session) = in_session(world), in_session(world)
    first.send("hooks")
    own = second.send("hooks")
    assert second.error("ListTasks", {}) == -32602
    assert http.get(f"{world.child.url}/tasks", headers={"A2A-Version": "1.0"}).status_code == 400
    assert [task["id"] for task in second.call("ListTasks", {"contextId": session})["tasks"]] == [own["id"]]
