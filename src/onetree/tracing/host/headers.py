"""Adds trace headers to a request without harm to those that the program has set."""

import re
from collections.abc import Mapping, MutableMapping

_SIGNATURES = ("authorization", "signature-input", "signature")
"""AWS's SigV4 and HTTP message signatures list the headers that they cover in one of these."""


def add_trace_headers(headers: MutableMapping[str, str], ours: Mapping[str, str]) -> None:
    """`headers` must ignore case, as those of every HTTP library do."""
    for name, value in ours.items():
        if name not in headers:
            headers[name] = value
        elif _is_signed(name, headers):
            continue
        elif name == "baggage":
            headers[name] = _merged(value, headers[name])
        else:
            headers[name] = value


def _is_signed(name: str, headers: Mapping[str, str]) -> bool:
    signatures = " ".join(headers.get(each, "") for each in _SIGNATURES)
    return name.lower() in re.split(r"[^\w-]", signatures.lower())


def _merged(ours: str, theirs: str) -> str:
    entries: dict[str, str] = {}
    for entry in f"{ours},{theirs}".split(","):
        entries.setdefault(entry.partition("=")[0].strip(), entry.strip())
    return ",".join(filter(None, entries.values()))
