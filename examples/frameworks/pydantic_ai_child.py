"""A Pydantic AI agent, served by fasta2a: `python pydantic_ai_child.py 9202`."""

import os
import sys

import uvicorn
from fasta2a.pydantic_ai import agent_to_a2a
from pydantic_ai import Agent

import onetree
from glossary import search_docs

onetree.setup("pydantic-expert")  # tracing
Agent.instrument_all()  # tracing

agent = Agent(
    f"openai-chat:{os.environ['OPENAI_MODEL']}",
    name="pydantic-expert",
    instructions="Search the docs, then answer.",
    tools=[search_docs],
)
port = int(sys.argv[1])
app = agent_to_a2a(agent, url=f"http://127.0.0.1:{port}/", description="Explains the words of tracing.")
onetree.instrument_app(app)  # tracing
uvicorn.run(app, port=port)
