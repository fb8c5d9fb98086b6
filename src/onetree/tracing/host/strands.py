"""Makes Strands record its messages in a form that people can read."""

import json
import os
from datetime import date
from typing import Any

from onetree.tracing.content import media_note
from onetree.tracing.host.patch import Patch

_TRACER = "strands.telemetry.tracer"
_OPT_IN = "OTEL_SEMCONV_STABILITY_OPT_IN"

EARLY_AGENTS = Patch("readable messages for agents made before setup()", "strands-agents", _TRACER)
MEDIA = Patch("the sizes of images in Strands' messages", "strands-agents", _TRACER)


def adapt() -> None:
    # With these, Strands records its messages in the current conventions, and the tools on offer too.
    wanted = ("gen_ai_latest_experimental", "gen_ai_span_attributes_only", "gen_ai_tool_definitions")
    given = [word.strip() for word in os.environ.get(_OPT_IN, "").split(",") if word.strip()]
    os.environ[_OPT_IN] = ",".join(dict.fromkeys((*given, *wanted)))
    EARLY_AGENTS.when_imported(_opt_in_late)
    MEDIA.when_imported(_replace_serialize)


def _opt_in_late(module: Any) -> None:
    """Strands reads the variable once, when the first agent is made."""
    tracer = module._tracer_instance
    if tracer and (tracer.use_latest_genai_conventions, tracer._span_attributes_only) != (True, True):
        tracer.use_latest_genai_conventions = tracer._span_attributes_only = True
    if tracer:
        tracer._include_tool_definitions = True


def _replace_serialize(module: Any) -> None:
    """Strands writes an image as "<replaced>", which loses its size, and it encodes every value twice."""
    stock = module.serialize

    def serialize(*args: Any, **kwargs: Any) -> Any:
        try:
            (value,) = *args, *kwargs.values()
            return json.dumps(value, ensure_ascii=False, default=_describe)
        except Exception:  # Strands' own function knows other arguments and stranger values.
            return stock(*args, **kwargs)

    module.serialize = serialize


def _describe(value: object) -> str:
    if isinstance(value, bytes):
        return media_note("inline media", len(value))
    if isinstance(value, date):
        return value.isoformat()
    return "<replaced>"
