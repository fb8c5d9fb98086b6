"""A Google ADK agent, served by `to_a2a`: `python adk_child.py 9201`."""

import os
import sys

import uvicorn
from google.adk.a2a.utils.agent_to_a2a import to_a2a
from google.adk.agents import Agent
from google.adk.integrations.openai import OpenAILlm

import onetree
from glossary import search_docs

onetree.setup("adk_expert")  # tracing
os.environ.setdefault("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "SPAN_ONLY")  # tracing

agent = Agent(
    name="adk_expert",
    description="Explains the words of tracing.",
    model=OpenAILlm(model=os.environ["OPENAI_MODEL"]),
    instruction="Search the docs, then answer.",
    tools=[search_docs],
)
port = int(sys.argv[1])
app = to_a2a(agent, host="127.0.0.1", port=port)
onetree.instrument_app(app)  # tracing
uvicorn.run(app, port=port)
