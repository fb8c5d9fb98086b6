"""Says why an agent's turn failed, whichever framework ran it."""

from onetree.errors import Problem
from onetree.settings import load_settings
from onetree.tracing.redaction import Redactor, own_secrets

_SDKS = ("openai", "anthropic", "botocore")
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
        return f"The model {load_settings().model} reached its token limit. Ask for a shorter answer."
    if any(kind.__module__.partition(".")[0] in _SDKS for kind in type(error).__mro__):
        model = load_settings().model
        return f"The model {model} failed: {text.rstrip('.')}. {REMEDIES.get(model.partition(':')[0], '')}"
    return f"{type(error).__name__}: {text}"
