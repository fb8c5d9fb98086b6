"""How each library spells its token counts, and what they include. To read another, add a row to SOURCES."""

import re
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Literal

from onetree.tracing import keys

CACHE_READ = "gen_ai.usage.cache_read.input_tokens"
CACHE_WRITE = "gen_ai.usage.cache_creation.input_tokens"
REASONING = "gen_ai.usage.reasoning.output_tokens"
REQUEST_MODEL = "gen_ai.request.model"
RESPONSE_MODEL = "gen_ai.response.model"
PROVIDER = "gen_ai.provider.name"
LANGFUSE_DETAILS = "langfuse.observation.usage_details"
MLFLOW_USAGE = "mlflow.chat.tokenUsage"


@dataclass(frozen=True)
class Source:
    """Each count has its spellings, of which the first is today's."""

    input: tuple[str, ...]
    output: tuple[str, ...]
    cache_read: tuple[str, ...]
    cache_write: tuple[str, ...]
    reasoning: tuple[str, ...]
    total: tuple[str, ...]
    input_has_cache: bool = True
    output_has_reasoning: Literal["yes", "no", "twice"] = "yes"
    scopes: tuple[str, ...] = ()
    """If given, the row is only for the libraries whose scopes start like this."""
    models: str = ""
    """If given, the row is only for the models whose names start with this pattern."""
    only_with: str = ""
    """If given, the row is only for the spans that have this key."""

    @cached_property
    def main_keys(self) -> frozenset[str]:
        """A span that has one of these is read by this row."""
        return frozenset((*self.input, *self.output, *self.total))

    @cached_property
    def all_keys(self) -> frozenset[str]:
        return self.main_keys.union(self.cache_read, self.cache_write, self.reasoning)

    def fits(self, count_keys: frozenset[str], scope: str, model: str) -> bool:
        if self.main_keys.isdisjoint(count_keys) or (self.only_with and self.only_with not in count_keys):
            return False
        is_its_library = not self.scopes or scope.startswith(self.scopes)
        return is_its_library and re.match(self.models, model) is not None


def _under(prefix: str, *names: str) -> tuple[str, ...]:
    return tuple(f"{prefix}.{name}" for name in names)


# OpenTelemetry's conventions, with the spellings of their older releases, OpenLLMetry and Pydantic AI.
_GENAI = Source(
    input=(keys.INPUT_TOKENS, "gen_ai.usage.prompt_tokens"),
    output=(keys.OUTPUT_TOKENS, "gen_ai.usage.completion_tokens"),
    cache_read=(
        CACHE_READ,
        "gen_ai.usage.cache_read_input_tokens",
        "gen_ai.usage.cache_read_tokens",
        "gen_ai.usage.cached_tokens",
        "gen_ai.usage.cached_input_tokens",
        "gen_ai.usage.input_tokens.cached",
        "gen_ai.usage.details.cache_read_tokens",
    ),
    cache_write=(
        CACHE_WRITE,
        "gen_ai.usage.cache_write.input_tokens",
        "gen_ai.usage.cache_creation_input_tokens",
        "gen_ai.usage.cache_write_input_tokens",
        "gen_ai.usage.cache_write_tokens",
        "gen_ai.usage.input_tokens.cache_write",
        "gen_ai.usage.details.cache_write_tokens",
    ),
    reasoning=(
        REASONING,
        "gen_ai.usage.reasoning_tokens",
        "gen_ai.usage.output_tokens.reasoning",
        "gen_ai.usage.details.reasoning_tokens",
        "llm.usage.reasoning_tokens",
    ),
    total=("gen_ai.usage.total_tokens", "llm.usage.total_tokens"),
)
# The Bedrock instrumentors of OpenTelemetry and OpenLLMetry pass on Bedrock's own input count.
_BEDROCK = replace(
    _GENAI,
    scopes=("opentelemetry.instrumentation.genai.bedrock", "opentelemetry.instrumentation.bedrock"),
    input_has_cache=False,
)
# Google's ADK adds the reasoning to the output. That is right for its own Gemini and Claude clients, but
# `OpenAILlm` and `LiteLlm` give it an output that has the reasoning already.
_ADK = replace(
    _GENAI,
    scopes=("gcp.vertex.agent",),
    models=r"(?!gemini[-.]|gemma[-.]|claude[-.]|projects/|publishers/|models/|tunedModels/|apigee/).",
    output_has_reasoning="twice",
)
# ADK 1 has another key for Gemini's thinking, and leaves that out of the output.
ADK_1_REASONING = "gen_ai.usage.experimental.reasoning_tokens"
_ADK_1 = replace(
    _GENAI,
    only_with=ADK_1_REASONING,
    models=r"gemini[-.]|projects/|publishers/|models/",
    reasoning=(ADK_1_REASONING,),
    output_has_reasoning="no",
)
_OPENINFERENCE = Source(
    input=("llm.token_count.prompt",),
    output=("llm.token_count.completion",),
    cache_read=("llm.token_count.prompt_details.cache_read",),
    cache_write=("llm.token_count.prompt_details.cache_write",),
    reasoning=("llm.token_count.completion_details.reasoning",),
    total=("llm.token_count.total",),
)
_VERCEL = Source(
    input=_under("ai.usage", "inputTokens", "promptTokens", "tokens"),
    output=_under("ai.usage", "outputTokens", "completionTokens"),
    cache_read=_under("ai.usage", "inputTokenDetails.cacheReadTokens", "cachedInputTokens"),
    cache_write=_under("ai.usage", "inputTokenDetails.cacheWriteTokens"),
    reasoning=_under("ai.usage", "outputTokenDetails.reasoningTokens", "reasoningTokens"),
    total=_under("ai.usage", "totalTokens"),
)
# These keys have no prefix and could mean anything, so they count only on a span that names a model.
_CLAUDE_CODE = Source(
    input=("input_tokens",),
    output=("output_tokens",),
    cache_read=("cache_read_tokens",),
    cache_write=("cache_creation_tokens",),
    reasoning=(),
    total=(),
    input_has_cache=False,
    models=".",
)
# The next two have their counts in one JSON object.
_MLFLOW = Source(
    input=_under(MLFLOW_USAGE, "input_tokens"),
    output=_under(MLFLOW_USAGE, "output_tokens"),
    cache_read=_under(MLFLOW_USAGE, "cache_read_input_tokens"),
    cache_write=_under(MLFLOW_USAGE, "cache_creation_input_tokens"),
    reasoning=(),
    total=_under(MLFLOW_USAGE, "total_tokens"),
)
_LANGFUSE = Source(
    input=_under(LANGFUSE_DETAILS, "input_tokens"),
    output=_under(LANGFUSE_DETAILS, "output_tokens"),
    cache_read=_under(LANGFUSE_DETAILS, "cache_read"),
    cache_write=_under(LANGFUSE_DETAILS, "cache_write"),
    reasoning=_under(LANGFUSE_DETAILS, "reasoning"),
    total=_under(LANGFUSE_DETAILS, "total"),
    input_has_cache=False,
    output_has_reasoning="no",
)
SOURCES = (_BEDROCK, _ADK, _ADK_1, _GENAI, _OPENINFERENCE, _VERCEL, _CLAUDE_CODE, _MLFLOW, _LANGFUSE)


@lru_cache(maxsize=1024)
def rows_for(count_keys: frozenset[str], scope: str, model: str) -> tuple[Source, ...]:
    """The rows that read a span. A library's own row overrules that of its conventions."""
    rows = tuple(row for row in SOURCES if row.fits(count_keys, scope, model))
    return tuple(row for row in rows if row.scopes) or rows


LANGFUSE_KINDS = {
    r"^total(_?tokens?(_?count)?)?$": "total",
    r"second|minute|character|request": "other_unit",
    r"cache.*(creation|write)": "cache_write",
    r"cache": "cache_read",
    r"reasoning|thought|thinking": "reasoning",
    r"input|prompt": "input_tokens",
    r"output|completion|token": "output_tokens",
    r"": "other_unit",
}
"""A name in Langfuse's `usage_details` is of the kind of the first pattern that it contains."""
LANGFUSE_TOKENS = re.compile(
    r"(_?(input|output|total|prompt|completion|cached?|read|write|creation|reasoning|tokens|details))+"
)
"""The names there that say no more than the record does."""

MODEL_NAMES = (
    "langfuse.observation.model.name",
    RESPONSE_MODEL,
    REQUEST_MODEL,
    "llm.model_name",
    "llm.request.model_name",
    "embedding.model_name",
    "ai.model.id",
    "mlflow.llm.model",
    "model",
)
"""The strongest comes first, as in Langfuse."""
PROVIDER_NAMES = (
    PROVIDER,
    "llm.provider",
    "gen_ai.system",
    "llm.system",
    "ai.model.provider",
    "mlflow.llm.provider",
)
COST_KEYS = frozenset({"gen_ai.usage.cost", "llm.cost.total", "langfuse.observation.cost_details"})
PREFIXES = (keys.USAGE, "gen_ai.aggregated_usage.", "llm.token_count.", "llm.usage.", "ai.usage.")
"""A backend may add up any count under these."""

BARE_KEYS = _CLAUDE_CODE.all_keys
USAGE_KEYS = frozenset({MLFLOW_USAGE, LANGFUSE_DETAILS}).union(*(source.all_keys for source in SOURCES))
TELLING_KEYS = USAGE_KEYS.union(MODEL_NAMES, {keys.USAGE_NOTE, keys.OPERATION, "openinference.span.kind"})
"""A span without any of these reports nothing."""
DEPARTING_SCOPES = tuple(scope for source in SOURCES for scope in source.scopes)
