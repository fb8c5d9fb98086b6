"""Somebody is waiting to hear an answer, so this example gives up sooner than onetree's other agents do."""

import os

from onetree.environment import load_dotenv
from onetree.settings import load_settings

_SECONDS = {"ONETREE_MODEL_TIMEOUT": "30", "ONETREE_AGENT_TIMEOUT": "60"}


def shorten_default_timeouts() -> None:
    """Call it before the model is loaded. A timeout that the user has set stays as it is."""
    load_dotenv()
    for name, seconds in _SECONDS.items():
        os.environ.setdefault(name, seconds)
    load_settings.cache_clear()
