"""The parent: a Strands agent that passes questions on to its children over A2A."""

import sys

from a2a.types import AgentSkill
from fastapi import FastAPI
from strands import Agent
from strands.multiagent.a2a import A2AServer

from onetree.agents.delegation import ChildrenToolProvider
from onetree.agents.models import load_model
from onetree.agents.serving import Address, StrandsService
from onetree.agents.tools import current_time
from onetree.settings import load_settings
from telemetry import instrument, setup_telemetry

NAME = "parent"
PORT = 9000
SYSTEM_PROMPT = """You answer questions by asking expert agents.
Call a2a_list_discovered_agents to see who they are, then a2a_send_message with the right expert's url.
If a question concerns several experts, ask them all in the same turn.
Answer from their replies, keep their sources, and say so if one failed. Answer in the user's language.
For the date, the time or the weekday, call current_time."""

setup_telemetry(NAME, role="parent")


def create_agent(context_id: str = "") -> Agent:
    """A new agent for each turn. The conversation is loaded into it from the database."""
    settings = load_settings()
    # Strands' A2AClientToolProvider with the same tools, but it streams, remembers, and reports failures.
    children = ChildrenToolProvider(settings.agent_urls, timeout=settings.agent_timeout, token=settings.token)
    return Agent(
        name=NAME,
        description="Answers questions about Strands Agents and LangChain by asking an expert on each.",
        model=load_model(),
        system_prompt=SYSTEM_PROMPT,
        tools=[*children.tools, current_time],
        callback_handler=None,
    )


def create_app(address: Address) -> FastAPI:
    """For `onetree parent --serve`: the parent as an A2A server, which makes a tree three agents deep."""
    skill = AgentSkill(
        id="agent-frameworks",
        name="Agent frameworks",
        description="Finds the right expert for a question, and asks several at once for a comparison.",
        tags=["strands", "langchain"],
        examples=["How do I define a tool in Strands and in LangChain?"],
    )
    server = A2AServer(agent_factory=create_agent, skills=[skill], enable_a2a_compliant_streaming=True)
    service = StrandsService(server, address)
    app = FastAPI(lifespan=service.lifespan, openapi_url=None)
    app.mount("/", service.guard(server.to_fastapi_app()))
    instrument(app)
    return app


if __name__ == "__main__":
    from onetree.cli import main

    main(["parent", "--file", __file__, *sys.argv[1:]])
