"""A machine's speed drifts from second to second, so rivals take turns request by request."""

import time
from collections import Counter


def share_time(rivals, seconds, ask):
    """Call `ask` on whichever rival has had least time, until each has had `seconds`. Count the calls."""
    spent = dict.fromkeys(rivals, 0.0)
    calls = Counter()
    while min(spent.values()) < seconds:
        rival = min(spent, key=spent.get)
        started = time.monotonic()
        ask(rival)
        spent[rival] += time.monotonic() - started
        calls[rival] += 1
    return calls
