"""A stock Strands A2AServer, traced by hand: `python child.py --port 9101`."""

import argparse
import signal
import sys

import uvicorn
from opentelemetry.instrumentation.asgi import OpenTelemetryMiddleware
from strands import Agent, tool
from strands.multiagent.a2a import A2AServer

import tracing
from onetree.agents.models import load_model

GLOSSARY = {
    "span": "A span is one timed step, such as a model call.",
    "trace": "A trace is all the spans of one question, from every process.",
    "baggage": "Baggage is a header that carries values, such as the session, from one process to the next.",
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--port", type=int, default=9101)
port = parser.parse_args().port

model = load_model()  # Any Strands model will do. This call also reads .env.
tracing.setup("expert")


@tool
def search_docs(query: str) -> str:
    """Look up a word of tracing, such as span, trace or baggage."""
    return " ".join(meaning for word, meaning in GLOSSARY.items() if word in query.lower())


def create_agent(context_id: str) -> Agent:
    about = "Explains the words of tracing."
    return Agent(model, name="expert", description=about, tools=[search_docs], callback_handler=None)


server = A2AServer(agent_factory=create_agent, port=port, enable_a2a_compliant_streaming=True)
# The middleware reads `traceparent` and `baggage`, and opens a span under the caller's.
app = OpenTelemetryMiddleware(server.to_starlette_app())

# Python sends the last spans at exit, but not when a signal kills it.
signal.signal(signal.SIGTERM, lambda *_: sys.exit())
# Without `reset_contextvars`, a request can inherit the trace of the last one on its connection.
uvicorn.run(app, port=port, log_level="warning", reset_contextvars=True)
