"""A Google ADK agent that hands a question to a `RemoteA2aAgent`: `python adk_parent.py URL QUESTION`."""

import asyncio
import os
import sys

from google.adk.agents import Agent
from google.adk.agents.remote_a2a_agent import RemoteA2aAgent
from google.adk.integrations.openai import OpenAILlm
from google.adk.runners import InMemoryRunner

import onetree

url, question = sys.argv[1:]
onetree.setup("adk_parent", peers=[url])  # tracing
os.environ.setdefault("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "SPAN_ONLY")  # tracing

expert = RemoteA2aAgent(
    name="expert",
    description="Explains the words of tracing.",
    agent_card=f"{url.rstrip('/')}/.well-known/agent-card.json",
)
agent = Agent(
    name="adk_parent",
    model=OpenAILlm(model=os.environ["OPENAI_MODEL"]),
    instruction="Hand questions about tracing to the expert.",
    sub_agents=[expert],
)
with onetree.session(user="reader"):  # tracing
    asyncio.run(InMemoryRunner(agent).run_debug(question))
