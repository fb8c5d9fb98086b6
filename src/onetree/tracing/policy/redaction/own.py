"""This process's secret settings, which are masked wherever they appear."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from urllib.parse import quote, unquote

from onetree.tracing.policy.redaction import values
from onetree.tracing.policy.redaction.names import Kind, kind_of


def own_secrets(environment: Mapping[str, str] = os.environ) -> list[str]:
    """The values of this process's secret settings. Very short ones would mask ordinary words."""
    found = (secret.strip() for name, value in environment.items() for secret in _secrets_in(name, value))
    return [
        secret for secret in found if len(secret) >= 8 and not values.COMMON_WORD.fullmatch(secret.lower())
    ]


def _secrets_in(name: str, value: str) -> Iterator[str]:
    login = re.search(r"://[^/:]*:([^/]+)@", value)
    kind = kind_of(name)
    if name.startswith("OTEL_") and name.endswith("_HEADERS"):
        for header, _, given in (pair.partition("=") for pair in unquote(value).split(",")):
            if kind_of(header.strip()) or values.is_random(given):
                yield given.strip().rpartition(" ")[2]
    elif login:
        yield login[1]
    elif kind and name != "PWD" and not values.LOCATION.fullmatch(value):
        # SORT_KEY=timestamp is no secret, but a password is one even if it is a word.
        is_random_key = name.lower().endswith(("key", "token")) and values.is_random(value)
        if kind >= Kind.SECRET or is_random_key or values.is_field_secret(name, value):
            yield value


def spellings(secret: str) -> set[str]:
    """The secret as it is, in a URL, and inside one or two JSON strings."""
    once = {json.dumps(secret, ensure_ascii=only_ascii)[1:-1] for only_ascii in (True, False)}
    return {secret, quote(secret, safe="", errors="replace"), *once, *(json.dumps(s)[1:-1] for s in once)}
