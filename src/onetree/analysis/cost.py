"""What model calls cost in US dollars, by the prices that come with the genai-prices package."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import lru_cache
from typing import NamedTuple

from onetree.analysis.tree import Tree
from onetree.tracing.conventions import cache_written
from onetree.tracing.span import Span

_MODEL = (
    "gen_ai.response.model",
    "gen_ai.request.model",
    "llm.model_name",
    "ai.model.id",
    "langfuse.observation.model.name",
)
_PROVIDER = ("gen_ai.provider.name", "llm.provider", "gen_ai.system", "llm.system")
_ON_BEDROCK = re.compile(r"(?:[a-z0-9-]+\.)?[a-z][a-z0-9]+\.[a-z]")
"""As in "us.anthropic.claude-…" or "amazon.nova-…"."""


class Cost(NamedTuple):
    dollars: float | None = None
    """None if no call has a known price."""
    unpriced_calls: int = 0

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
        else:
            if self.dollars >= 0.001:
                digits = 4
            else:
                digits = 6
        return f"${self.dollars:,.{digits}f}{'+' if self.unpriced_calls else ''}"


def cost_of(tree: Tree, spans: Iterable[Span] | None = None) -> Cost:
    """The cost of these spans, or of all. Tokens that only repeat another span's cost nothing more."""
    total = Cost()
    for span in tree.counted if spans is None else filter(tree.counted.__contains__, spans):
        # A library that wraps another's model call may name the model where the other has the tokens.
        outer = tree.parent(span)
        is_wrapped = (outer) and outer.is_model_call
        dollars = _dollars(span, [span, outer] if outer and is_wrapped else [span])
        total = total.plus(Cost(dollars, dollars is None))
    return total


def _dollars(span: Span, naming: list[Span]) -> float | None:
    models, providers = (
        tuple(str(each.attributes[key]) for each in naming for key in names if each.attributes.get(key))
        for names in (_MODEL, _PROVIDER)
    )
    if not models or not (known := _known_as(models, providers)):
        return None
    from genai_prices import Usage, calc_price

    (read, written) = span.tokens
    cached = span.cached_tokens
    usage = Usage(
        input_tokens=read,
        output_tokens=written,
        cache_read_tokens=cached,
        cache_write_tokens=min(cache_written(span.attributes), read - cached),
    )
    when = datetime.fromtimestamp(span.start // 10**9, UTC)
    return float(calc_price(usage, known[0], provider_id=known[1], genai_request_timestamp=when).total_price)


@lru_cache(maxsize=256)
def _known_as(models: tuple[str, ...], providers: tuple[str, ...]) -> tuple[str, str | None] | None:
    """The model and the provider under which the prices are listed, if they are."""
    # The prices take half a second to load, which a trace without a model's name need not wait for.
    from genai_prices import Usage, calc_price

    for model in models:
        # Strands gives itself as the provider. Then the name must tell, as Bedrock's and LiteLLM's do.
        prefix, slash, rest = model.partition("/")
        if slash:
            guesses = [(rest, prefix)]
        else:
            if _ON_BEDROCK.match(model):
                guesses = [(model, "aws")]
            else:
                guesses = []
        for name, provider in (*((model, provider) for provider in providers), *guesses, (model, None)):
            try:
                calc_price(Usage(), name, provider_id=provider)
            except LookupError:
                continue
            return name, provider
    return None
