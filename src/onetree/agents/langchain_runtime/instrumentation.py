"""Switches on OpenTelemetry's LangChain instrumentation. The policy corrects what it reports."""

import os

from opentelemetry.instrumentation.genai.langchain import LangChainInstrumentor

from onetree.tracing.host import langchain


def instrument_langchain() -> None:
    """Content is recorded here, and ONETREE_CAPTURE_CONTENT=false takes it out before any export."""
    os.environ.setdefault("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "SPAN_ONLY")
    langchain.adapt()
    LangChainInstrumentor().instrument()  # type: ignore[no-untyped-call]
