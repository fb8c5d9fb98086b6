"""Two changes to OpenTelemetry's instrumentation for LangChain. The second serves its siblings too."""

from typing import Any

from onetree.tracing.host.patch import Patch

INLINE = Patch(
    "tracing LangChain's tokens without a thread for each",
    "opentelemetry-instrumentation-genai-langchain",
    "opentelemetry.instrumentation.genai.langchain.callback_handler",
)
UNICODE = Patch(
    "readable Japanese in the messages of GenAI spans",
    "opentelemetry-util-genai",
    "opentelemetry.util.genai.utils",
)


def adapt() -> None:
    INLINE.when_imported(_run_inline)
    UNICODE.when_imported(_keep_unicode)


def _run_inline(module: Any) -> None:
    """Otherwise every token waits for a free thread."""
    module.OpenTelemetryLangChainCallbackHandler.run_inline = True


def _keep_unicode(module: Any) -> None:
    r"""Otherwise Japanese is written as \uXXXX, which nobody can read and no redaction pattern matches."""
    module.gen_ai_json_dumps.keywords["ensure_ascii"] = False
