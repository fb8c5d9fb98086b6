"""What is given to `A2AServer` takes effect or is refused, and serving never falls back to the stock handler."""

from pathlib import Path

import pytest
from a2a.server.events import InMemoryQueueManager
from a2a.server.tasks import InMemoryPushNotificationConfigStore, InMemoryTaskStore
from a2a.types import AgentSkill
from fastapi import FastAPI
from starlette.middleware.gzip import GZipMiddleware
from starlette.testclient import TestClient
from strands import Agent
from strands.multiagent.a2a import A2AServer
from strands.multiagent.a2a.executor import StrandsA2AExecutor

from onetree.agents.offline import OfflineModel
from onetree.agents.serving import Address, StrandsService
from onetree.errors import Problem, UsageProblem
from onetree.settings import load_settings
from tests.harness.client import message
from tests.harness.collector import Collector

ADDRESS = Address("127.0.0.1", 9001)
PUBLIC = "https://agents.example/weather"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("ONETREE_HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    load_settings.cache_clear()
    yield
    load_settings.cache_clear()


def create_agent(context_id):
    return Agent(OfflineModel(), name="a", description="Answers.", callback_handler=None)


def client_of(server):
    service = StrandsService(server, ADDRESS)
    app = FastAPI(lifespan=service.lifespan)
    app.mount("/", service.guard(server.to_fastapi_app()))
    return TestClient(app, base_url="http://127.0.0.1:9001")


def state_after_sending(client, path):
    call = {"jsonrpc": "2.0", "id": 1, "method": "message/send", "params": message("Hello")}
    return client.post(path, json=call).json()["result"]["status"]["state"]


@pytest.mark.parametrize("serve_at_root", [False, True])
def test_the_card_shows_what_was_given_and_its_address_works(serve_at_root):
    skill = AgentSkill(id="s", name="Weather", description="Forecasts.", tags=[])
    options = {"version": "2.3.0", "skills": [skill], "http_url": PUBLIC, "serve_at_root": serve_at_root}
    with client_of(A2AServer(agent_factory=create_agent, host="127.0.0.1", port=9001, **options)) as client:
        card = client.get("/weather/.well-known/agent-card.json").json()
        states = [state_after_sending(client, path) for path in ("/weather/", "/weather", "/")]
    assert (card["version"], card["url"], card["skills"][0]["name"]) == ("2.3.0", f"{PUBLIC}/", "Weather")
    assert states == ["completed"] * 3


def test_the_queue_manager_is_used():
    tasks = []

    class Noting(InMemoryQueueManager):
        async def create_or_tap(self, task_id):
            tasks.append(task_id)
            return await super().create_or_tap(task_id)

    with client_of(A2AServer(agent_factory=create_agent, queue_manager=Noting())) as client:
        assert (state_after_sending(client, "/"), len(tasks)) == ("completed", 1)


@pytest.mark.parametrize(
    ("name", "value", "reason"),
    [
        ("task_store", InMemoryTaskStore(), "ignores who the caller is"),
        ("push_config_store", InMemoryPushNotificationConfigStore(), "ONETREE_WEBHOOK_HOSTS"),
        ("push_sender", object(), "ONETREE_WEBHOOK_HOSTS"),
        ("max_contexts", 5, "nothing to limit"),
        ("host", "0.0.0.0", "--host"),
        ("port", 9000, "--port"),
        ("enable_a2a_compliant_streaming", False, "always streamed as artifacts"),
    ],
)
def test_an_argument_that_would_have_no_effect_is_refused_with_its_reason(name, value, reason):
    with pytest.raises(UsageProblem, match=rf"A2AServer\({name}=.*{reason}"):
        StrandsService(A2AServer(agent_factory=create_agent, **{name: value}), ADDRESS)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_one_agent_for_all_callers_is_refused():
    with pytest.raises(UsageProblem, match="Pass agent_factory"):
        StrandsService(A2AServer(create_agent("")), ADDRESS)


def test_two_public_addresses_are_refused():
    behind_proxy = Address("127.0.0.1", 9001, "https://other.example")
    with pytest.raises(UsageProblem, match="Remove its http_url, or ONETREE_PUBLIC_URL"):
        StrandsService(A2AServer(agent_factory=create_agent, http_url=PUBLIC), behind_proxy)


@pytest.mark.parametrize("method", ["_extract_interrupt_responses", "_convert_a2a_parts_to_content_blocks"])
def test_it_refuses_to_start_if_strands_has_changed(monkeypatch, method):
    monkeypatch.delattr(StrandsA2AExecutor, method)
    with pytest.raises(Problem, match=r"strands-agents .* is not as onetree expects"):
        StrandsService(A2AServer(agent_factory=create_agent), ADDRESS)


@pytest.mark.parametrize("options", [{}, {"http_url": PUBLIC}])
@pytest.mark.parametrize("build", ["to_fastapi_app", "to_starlette_app"])
def test_an_app_that_has_the_stock_handler_is_refused(build, options):
    server = A2AServer(agent_factory=create_agent, **options)
    too_early = getattr(server, build)()
    with pytest.raises(UsageProblem, match="Make the StrandsService first"):
        StrandsService(server, ADDRESS).guard(too_early)


def test_only_an_app_that_is_seen_to_have_the_services_handler_is_served():
    server = A2AServer(agent_factory=create_agent)
    too_early = server.to_fastapi_app()
    service = StrandsService(server, ADDRESS)
    service.guard(GZipMiddleware(server.to_fastapi_app()))
    for app in GZipMiddleware(too_early), lambda *call: too_early(*call):
        with pytest.raises(UsageProblem, match="Make the StrandsService first"):
            service.guard(app)


def test_tracing_outlasts_the_lifespan_of_an_app(world):
    with Collector() as collector:
        done = world.python(Path(__file__).with_name("programs") / "two_lifespans.py", **collector.env)
    assert (done.returncode, done.stdout) == (0, "completed\ncompleted\n"), done.stderr
    names = [span.name for span in collector.spans()]
    assert (names.count("invoke_agent a"), names[-1]) == (2, "[a] afterwards")
