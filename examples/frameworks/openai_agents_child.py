"""An agent of the OpenAI Agents SDK, served by a2a-sdk: `python openai_agents_child.py 9204`."""

import os
import sys
from collections.abc import AsyncIterator

import uvicorn
from agents import Agent, Runner, function_tool, set_trace_processors
from openai.types.responses import ResponseTextDeltaEvent
from opentelemetry.instrumentation.genai.openai import OpenAIInstrumentor  # tracing
from opentelemetry.instrumentation.genai.openai_agents import OpenAIAgentsInstrumentor  # tracing

import onetree
from a2a_app import a2a_app
from glossary import search_docs

set_trace_processors([])  # Otherwise the SDK uploads its own traces to OpenAI.

onetree.setup("openai-expert")  # tracing
os.environ.setdefault("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "SPAN_ONLY")  # tracing
OpenAIAgentsInstrumentor().instrument()  # tracing
OpenAIInstrumentor().instrument()  # tracing

agent = Agent(
    name="openai-expert",
    model=os.environ["OPENAI_MODEL"],
    instructions="Search the docs, then answer.",
    tools=[function_tool(search_docs)],
)


async def answer(question: str) -> AsyncIterator[str]:
    async for event in Runner.run_streamed(agent, question).stream_events():
        if event.type == "raw_response_event" and isinstance(event.data, ResponseTextDeltaEvent):
            yield event.data.delta


port = int(sys.argv[1])
app = a2a_app("openai-expert", port, answer)
onetree.instrument_app(app)  # tracing
uvicorn.run(app, port=port)
