"""Moments and lengths of time, as people type them in options."""

import re
import time
from datetime import date, datetime, timedelta

from onetree.errors import UsageProblem

_LENGTH = re.compile(r"(\d{1,12}(?:\.\d*)?|\.\d+) ?([a-z]*)")
_UNITS = {
    name: seconds
    for seconds, names in {
        0.001: "ms",
        1: "s sec second seconds",
        60: "m min minute minutes",
        3600: "h hour hours",
        86400: "d day days",
        604800: "w week weeks",
    }.items()
    for name in names.split()
}


def moment(text: str) -> int:
    """Nanoseconds since 1970, from such as "2h", "yesterday" or "2026-01-31 09:00", in local time."""
    said = " ".join(text.lower().split()).removesuffix(" ago")
    seconds = _seconds(said)
    if seconds is not None:
        return max(time.time_ns() - int(seconds * 1e9), 0)
    if said in ("today", "yesterday"):
        said = str(date.today() - timedelta(days=said == "yesterday"))
    try:
        return min(max(int(datetime.fromisoformat(said.upper()).timestamp() * 1e9), 0), 2**63 - 1)
    except (ValueError, OverflowError, OSError):
        raise UsageProblem(
            f"--since does not understand {text!r}. Give such as 30m, 2h, 7d, today or 2026-01-31T09:00."
        ) from None


def length(text: str, option: str = "--slower-than") -> float:
    """Seconds, from such as "500ms", "2s", "2" or "1.5m"."""
    seconds = _seconds(text.strip().lower(), default_unit="s")
    if seconds is None:
        raise UsageProblem(f"{option} does not understand {text!r}. Give such as 500ms, 2s or 1.5m.")
    return seconds


def _seconds(text: str, default_unit: str = "") -> float | None:
    found = _LENGTH.fullmatch(text)
    if not found:
        return None
    unit = _UNITS.get(found[2] or default_unit)
    return unit and float(found[1]) * unit
