from http import HTTPStatus

from fastapi import FastAPI
from strands import Agent, tool
from strands.multiagent.a2a import A2AServer

from onetree.agents.models import load_model
from onetree.agents.serving import Address, StrandsService
from telemetry import instrument, setup_telemetry


@tool
def search_statuses(query: str) -> str:
    """Explain an HTTP status by its number, such as 404."""
    return "\n\n".join(f"{s.value} {s.phrase}: {s.description}" for s in HTTPStatus if str(s.value) in query)


def create_agent(context_id: str) -> Agent:
    name, about = "http-expert", "Knows what each HTTP status means."
    return Agent(load_model(), name=name, description=about, tools=[search_statuses], callback_handler=None)


def create_app(address: Address) -> FastAPI:
    setup_telemetry("http-expert", role="child")
    server = A2AServer(agent_factory=create_agent, enable_a2a_compliant_streaming=True)
    service = StrandsService(server, address)
    app = FastAPI(lifespan=service.lifespan, openapi_url=None)
    app.mount("/", service.guard(server.to_fastapi_app()))
    instrument(app)
    return app
