"""The same stock parent and child under each way of tracing: `WAY child PORT`, or `WAY parent URL QUESTION`."""

import importlib
import sys
from contextlib import contextmanager
from pathlib import Path

from opentelemetry import baggage, context

way, role, *arguments = sys.argv[1:]
examples = Path(__file__).parents[3] / "examples"
sys.path += [str(examples), str(examples / "by_hand")]
name = "expert" if role == "child" else "parent"
client_options = {}
agent_options = {}


@contextmanager
def session(session_id):
    context.attach(baggage.set_baggage("session.id", session_id))
    yield


if way == "stock":
    from opentelemetry.instrumentation.asgi import OpenTelemetryMiddleware as traced
    from opentelemetry.instrumentation.httpx import HTTPXClientInstrumentor
    from strands.telemetry import StrandsTelemetry

    StrandsTelemetry().setup_otlp_exporter()
    HTTPXClientInstrumentor().instrument()
    agent_options = {"trace_attributes": {"session.id": "chat-42"}}
elif way == "switches":
    from stock_switches import traced
elif way == "by hand":
    from opentelemetry.instrumentation.asgi import OpenTelemetryMiddleware as traced

    tracing = importlib.import_module("tracing")
    tracing.setup(name)
    session = tracing.session
    client_options = {"event_hooks": {"request": [tracing.add_trace_headers]}}
else:
    import onetree

    onetree.setup(name, store=True)
    traced, session = onetree.instrument_app, onetree.session


def main():
    # The switches must be set before a2a-sdk is imported.
    import uvicorn
    from strands import Agent, tool
    from strands.models.openai import OpenAIModel
    from strands.multiagent.a2a import A2AServer
    from strands_tools.a2a_client import A2AClientToolProvider

    @tool
    def search_docs(query: str) -> str:
        """Search the documentation."""
        return "A passage."

    def new_agent(tools, **options):
        model = OpenAIModel(model_id="test-model")
        return Agent(model, name=name, description="Answers.", tools=tools, callback_handler=None, **options)

    if role == "child":
        port = int(arguments[0])
        server = A2AServer(
            agent_factory=lambda _: new_agent([search_docs]), port=port, enable_a2a_compliant_streaming=True
        )
        uvicorn.run(traced(server.to_starlette_app()), port=port, log_level="warning")
    else:
        url, question = arguments
        agent = new_agent(
            A2AClientToolProvider([url], httpx_client_args=client_options).tools, **agent_options
        )
        with session("chat-42"):
            agent(question)
        print(f"{agent.trace_span.get_span_context().trace_id:032x}")


main()
