"""Masks credentials, and leaves all else as it is.

One RE2 search tells whether a text has anything like a secret, and most texts stop there. In the others,
`structure` opens JSON and escapes, `shapes` finds the secrets that need no name, and `labels` those that
follow one. `names` and `values` hold the judgement that all of them share.
"""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from urllib.parse import quote, unquote

from onetree.tracing.policy.redaction import structure, values
from onetree.tracing.policy.redaction.engine import Pattern, any_of
from onetree.tracing.policy.redaction.names import Kind, kind_of
from onetree.tracing.policy.redaction.structure import MASK

__all__ = ["MASK", "Redactor", "is_credential", "is_secret_key", "may_hold_secret", "own_secrets"]


class Redactor:
    def __init__(self, patterns: Iterable[str] = (), secrets: Iterable[str] = ()) -> None:
        """`secrets` are masked wherever they are. Of a pattern with a group, only the group is masked."""
        self._secrets = {spelling for secret in secrets if secret for spelling in _spellings(secret)}
        self._patterns = [Pattern(pattern) for pattern in patterns]
        for pattern in self._patterns:
            pattern.validate()
        self._cue = any_of(structure.CUE, *self._patterns)
        self.mask_short = lru_cache(maxsize=4096)(self._mask)
        """For keys and other texts that are known to be short."""

    def mask(self, text: str) -> str:
        return self.mask_short(text) if len(text) < 256 else self._mask(text)

    def _mask(self, text: str) -> str:
        data = text.encode(errors="replace")
        if not text.isascii():
            text = data.decode()  # This replaces lone surrogates, which protobuf refuses.
        for secret in self._secrets:
            if secret in text:
                return self._edited(text)
        return self._edited(text) if self._cue.is_in(data) else text

    def _edited(self, text: str) -> str:
        places = [found.span() for secret in self._secrets for found in re.finditer(re.escape(secret), text)]
        places += [place for pattern in self._patterns for place in pattern.places(text)]
        # What lies within a mask was masked before, as when a collector gets the span.
        places = [(a, b) for a, b in places if MASK not in text[max(0, b - len(MASK)) : a + len(MASK)]]
        pieces, done = [], 0
        for start, end, replacement in sorted([*structure.find(text), *structure.fitted(text, places)]):
            if start >= done:
                pieces += [text[done:start], replacement]
            done = max(done, end)
        return "".join([*pieces, text[done:]])


def may_hold_secret(text: str) -> bool:
    """The quick search alone. If it rules out many texts joined by line ends, it rules out each."""
    return structure.CUE.is_in(text)


def is_secret_key(key: str) -> bool:
    """Whether the name alone suggests a credential. `is_credential` looks at the value too."""
    return kind_of(key) not in (None, Kind.HINT)


def is_credential(key: str, value: object) -> bool:
    """Whether an attribute's whole value is a credential, as it would be under that name in JSON."""
    if (kind := kind_of(key)) is None:
        return False
    if isinstance(value, list | tuple):
        return any(is_credential(key, item) for item in value)
    if isinstance(value, Mapping):
        return any(is_credential(key, item) for item in value.values())
    return isinstance(value, str | int) and values.is_secret(kind, str(value))


def own_secrets(environment: Mapping[str, str] = os.environ) -> list[str]:
    """The values of this process's secret settings. Very short ones would mask ordinary words."""
    found = (secret.strip() for name, value in environment.items() for secret in _secrets_in(name, value))
    return [secret for secret in found if len(secret) >= 8 and not values.is_common_word(secret)]


def _secrets_in(name: str, value: str) -> Iterator[str]:
    if name.startswith("OTEL_") and name.endswith("_HEADERS"):
        for header, _, given in (pair.partition("=") for pair in unquote(value).split(",")):
            if kind_of(header.strip()) or values.is_random(given):
                yield given.strip().rpartition(" ")[2]
    elif password := re.search(r"://[^/:]*:([^/]+)@", value):
        yield password[1]
    elif (kind := kind_of(name)) and name != "PWD" and not values.is_location(value):
        # SORT_KEY=timestamp is no secret, but a password is one even if it is a word.
        is_certain = kind in (Kind.PASSWORD, Kind.SECRET)
        if is_certain or values.is_random(value) or values.is_secret(kind, value):
            yield value


def _spellings(secret: str) -> set[str]:
    """The secret as it is, in a URL, and inside one or two JSON strings."""
    once = {json.dumps(secret, ensure_ascii=only_ascii)[1:-1] for only_ascii in (True, False)}
    return {secret, quote(secret, safe="", errors="replace"), *once, *(json.dumps(s)[1:-1] for s in once)}
