"""Starts the OpenAI Agents SDK's instrumentor itself."""

import agents
from agents.tracing import get_trace_provider
from opentelemetry.instrumentation.genai.openai_agents import OpenAIAgentsInstrumentor

OpenAIAgentsInstrumentor().instrument(disable_openai_trace_export=True)
assert len(get_trace_provider()._multi_processor._processors) == 1, "The SDK would upload this trace."
with agents.trace("one"):
    pass
