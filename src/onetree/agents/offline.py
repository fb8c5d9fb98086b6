"""The released address of `OfflineModel`. The code is in `models/offline.py`."""

from onetree.agents.models.offline import OfflineModel

__all__ = ["OfflineModel"]
