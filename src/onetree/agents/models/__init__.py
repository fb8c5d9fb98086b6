"""The models that the agents run on."""

from onetree.agents.failures import explain
from onetree.agents.models.providers import load_model

__all__ = ["explain", "load_model"]
