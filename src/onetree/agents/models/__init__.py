"""The models that the agents run on."""

from onetree.agents.failures import explain
from onetree.agents.models.providers import MAX_TOKENS, bedrock, chosen_model, load_model, openai_key

__all__ = ["MAX_TOKENS", "bedrock", "chosen_model", "explain", "load_model", "openai_key"]
