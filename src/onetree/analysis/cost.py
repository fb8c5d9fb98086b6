"""What model calls cost in US dollars, by the prices that come with the genai-prices package."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import lru_cache
from typing import NamedTuple

from onetree.analysis.tree import Tree
from onetree.tracing.span import Span
from onetree.tracing.usage import Usage, first_text
from onetree.tracing.usage_sources import MODEL_NAMES, PROVIDER_NAMES, REQUEST_MODEL
from onetree.urls import is_private

_ON_BEDROCK = re.compile(r"(?:[a-z0-9-]+\.)?[a-z][a-z0-9]+\.[a-z]")
"""As in "us.anthropic.claude-…" or "amazon.nova-…"."""
_OPENLLMETRY_BEDROCK = "opentelemetry.instrumentation.bedrock"
_LOCAL_PROVIDER = re.compile(r"ollama|lm.?studio|llama.?(cpp|file)|(hosted_)?vllm|localai|sglang", re.I)
_LOCAL_MODEL = re.compile(r"[^:]+:(?!\d+$)[^:]+|.*[.-]gguf", re.I)
"""Ollama's names have a tag, as in "deepseek-r1:8b". Bedrock's end in a number, as in "…-v1:0"."""
_PROVIDER_AND_COLON = re.compile(r"^(openai|anthropic|azure|bedrock|gemini|google)[\w-]*:")
_CLOSED_MODEL = re.compile(r"gpt-\d|\bo\d|claude|gemini|grok|nova|text-embedding", re.I)
"""Nobody can run these at home, so a local address that serves one is a gateway."""
_ADDRESSES = ("server.address", "gen_ai.openai.api_base")


class Cost(NamedTuple):
    dollars: float | None = None
    """None if no call has a known price."""
    unpriced_calls: int = 0
    """Those without a known price, or whose counts are incomplete."""

    def plus(self, other: "Cost") -> "Cost":
        known = [dollars for dollars in (self.dollars, other.dollars) if dollars is not None]
        return Cost(sum(known) if known else None, self.unpriced_calls + other.unpriced_calls)

    def as_json(self) -> dict[str, float | None]:
        if self.dollars is None:
            dollars = None
        else:
            dollars = round(self.dollars, 10)
        return {"cost_usd": dollars, "unpriced_calls": self.unpriced_calls}

    def __str__(self) -> str:
        """Such as "$0.0072". A "+" says that some calls have no price, and nothing at all that none has."""
        if self.dollars is None:
            return ""
        if self.dollars >= 1 or not self.dollars:
            digits = 2
        elif self.dollars >= 0.001:
            digits = 4
        else:
            digits = 6
        return f"${self.dollars:,.{digits}f}{'+' if self.unpriced_calls else ''}"


def cost_of(tree: Tree, spans: Iterable[Span] | None = None) -> Cost:
    """The cost of these spans, or of all. Tokens that only repeat another span's cost nothing more."""
    if spans is None:
        spans = tree.counted | tree.incomplete
    total = Cost()
    for span in spans:
        dollars = None
        if span in tree.counted:
            dollars = _dollars(span, tree.billed[span], tree.parent(span))
        elif span not in tree.incomplete:
            continue
        total = total.plus(Cost(dollars, int(dollars is None or span in tree.incomplete)))
    return total


def _dollars(span: Span, used: Usage, parent: Span | None) -> float | None:
    # A library that wraps another's model call may name the model where the other has the tokens.
    naming = [span]
    if parent and parent.is_model_call:
        naming.append(parent)
    models = tuple(map(_as_in_litellm, _texts(naming, MODEL_NAMES)))
    providers = _texts(naming, PROVIDER_NAMES)
    if not models or _runs_locally(models, providers, _texts(naming, _ADDRESSES)):
        return None
    known = _known_as((*_global_profile(span), *models), providers)
    if not known:
        return None
    import genai_prices

    usage = genai_prices.Usage(
        input_tokens=used.input,
        output_tokens=used.output,
        cache_read_tokens=used.cache_read,
        cache_write_tokens=used.cache_write,
    )
    when = datetime.fromtimestamp(span.start // 10**9, UTC)
    price = genai_prices.calc_price(usage, known[0], provider_id=known[1], genai_request_timestamp=when)
    return float(price.total_price)


def _global_profile(span: Span) -> tuple[str, ...]:
    """OpenLLMetry cuts the region and the vendor off a Bedrock model's name, but takes "global" for a vendor.

    So a name that still has its vendor was that of a global profile, which costs less.
    """
    model = first_text(span.attributes, (REQUEST_MODEL,))
    if span.scope == _OPENLLMETRY_BEDROCK and _ON_BEDROCK.match(model):
        return (f"global.{model}",)
    return ()


def _texts(spans: list[Span], names: tuple[str, ...]) -> tuple[str, ...]:
    found = (
        first_text(span.attributes, (name,)) for span in spans for name in names if name in span.attributes
    )
    return tuple(filter(None, found))


@lru_cache(maxsize=256)
def _as_in_litellm(model: str) -> str:
    """Google's clients say "models/gemini-…". Others say "openai:gpt-5", which looks like Ollama's tags."""
    return _PROVIDER_AND_COLON.sub(r"\1/", model.removeprefix("models/"))


@lru_cache(maxsize=256)
def _runs_locally(models: tuple[str, ...], providers: tuple[str, ...], addresses: tuple[str, ...]) -> bool:
    """An open model has a list price too, which is that of some host."""
    if any(map(_LOCAL_PROVIDER.match, (*providers, *models))) or any(map(_LOCAL_MODEL.fullmatch, models)):
        return True
    return any(map(_is_local, addresses)) and not any(map(_CLOSED_MODEL.search, models))


def _is_local(address: str) -> bool:
    host = re.sub(r"^\w+://|(:\d+)?/.*", "", address)
    return is_private(host)


@lru_cache(maxsize=256)
def _known_as(models: tuple[str, ...], providers: tuple[str, ...]) -> tuple[str, str | None] | None:
    """The model and the provider under which the prices are listed, if they are."""
    # The prices take half a second to load, which a trace without a model's name need not wait for.
    import genai_prices

    for model in models:
        # Strands gives itself as the provider. Then the name must tell, as Bedrock's and LiteLLM's do.
        prefix, slash, rest = model.partition("/")
        if slash:
            guesses = [(rest, prefix)]
        elif _ON_BEDROCK.match(model):
            guesses = [(model, "aws")]
        else:
            guesses = []
        for name, provider in (*((model, provider) for provider in providers), *guesses, (model, None)):
            try:
                genai_prices.calc_price(genai_prices.Usage(), name, provider_id=provider)
            except LookupError:
                continue
            return name, provider
    return None
