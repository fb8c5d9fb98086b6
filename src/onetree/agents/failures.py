"""Says why an agent's turn failed, whichever framework ran it."""

import re

from onetree.errors import Problem
from onetree.settings import load_settings
from onetree.tracing.policy.redaction import Redactor, own_secrets

_SDKS = ("openai", "anthropic", "botocore")
_OVERFLOWS = ("ContextWindowOverflowException", "ContextOverflowError")
REMEDIES = {
    "bedrock": "Check the AWS credentials, the region, and access to the model in ONETREE_MODEL.",
    "anthropic": "Check ANTHROPIC_API_KEY and the model in ONETREE_MODEL.",
    "openai": "Check OPENAI_BASE_URL, OPENAI_API_KEY and the model in ONETREE_MODEL.",
}


def explain(error: BaseException) -> str:
    """One line on why a turn failed, safe to show to a caller."""
    error = getattr(error, "original_exception", error)
    text = Redactor(secrets=own_secrets()).mask(" ".join(str(error).split()))[:400] or type(error).__name__
    if isinstance(error, Problem):
        return text
    if type(error).__name__ == "MaxTokensReachedException":  # Serving must not import Strands.
        return (
            f"The model {load_settings().model} reached its token limit. "
            "Ask for a shorter answer, or raise ONETREE_MAX_OUTPUT_TOKENS."
        )
    if any(kind.__name__ in _OVERFLOWS for kind in type(error).__mro__):
        return (
            f"The question does not fit in the context window of the model {load_settings().model}. "
            "Shorten it, or choose a model with a larger window."
        )
    if any(kind.__module__.partition(".")[0] in _SDKS for kind in type(error).__mro__):
        model = load_settings().model
        return f"The model {model} failed: {text.rstrip('.')}. {_remedy(model.partition(':')[0], error)}"
    return f"{type(error).__name__}: {text}"


def _remedy(provider: str, error: BaseException) -> str:
    if re.search(r"max_?(output_|completion_)?tokens", str(error), re.IGNORECASE):
        return "Set ONETREE_MAX_OUTPUT_TOKENS to a number that the model accepts."
    if provider == "openai":
        path = str(getattr(getattr(error, "request", None), "url", ""))
        if "/responses" not in path and re.search(r"v1/responses|Responses ?(API|Model)", str(error)):
            return "Set ONETREE_OPENAI_API=responses."
        if "/responses" in path and getattr(error, "status_code", None) in (404, 405, 501):
            return f"{REMEDIES[provider]} If the server has no Responses API, set ONETREE_OPENAI_API=chat."
    return REMEDIES.get(provider, "")
