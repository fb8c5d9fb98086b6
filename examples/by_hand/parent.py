"""The stock A2AClientToolProvider, traced by hand: `python parent.py URL QUESTION`."""

import argparse
import uuid

from strands import Agent
from strands_tools.a2a_client import A2AClientToolProvider

import tracing
from onetree.agents.models import load_model

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("url")
parser.add_argument("question")
arguments = parser.parse_args()

model = load_model()  # Any Strands model will do. This call also reads .env.
tracing.setup("parent")

hooks = {"request": [tracing.add_trace_headers]}
children = A2AClientToolProvider([arguments.url], httpx_client_args={"event_hooks": hooks})
prompt = "Find the expert agent with your tools, ask it the question, and pass its answer on."
agent = Agent(model, name="parent", system_prompt=prompt, tools=[*children.tools], callback_handler=None)

with tracing.session(uuid.uuid4().hex):
    print(agent(arguments.question))
