"""Reads HTTP's `Retry-After` header."""

import re
import time
from email.utils import parsedate_to_datetime

_MAX_SECONDS = 3600


def retry_after(header: str | None) -> float | None:
    """The seconds that the header asks for, as a number or a date, up to an hour. None if it says neither."""
    text = (header or "").strip()
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", text):
        return min(float(text), _MAX_SECONDS)
    try:
        seconds = parsedate_to_datetime(text).timestamp() - time.time()
    except ValueError:
        return None
    return min(max(seconds, 0), _MAX_SECONDS)
