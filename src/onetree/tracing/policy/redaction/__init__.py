"""Masks credentials and whatever else the user asks for, and leaves the rest as it is.

A value is a credential for one of three reasons: it has a known shape (`shapes`), it fills a field that is
named as one (`fields`), or it is random and near a credential's word (`nearby`). `names` and `values` hold
the judgement that these share. `plain` runs the three searches on a text without its escapes, and
`structure` hands it JSON as lines, so that they see a text as a person would read it.
"""

import json
import re
import string
from collections.abc import Iterable, Mapping
from functools import lru_cache, partial

from onetree.tracing.policy.redaction import plain, structure, values
from onetree.tracing.policy.redaction.engine import Pattern, Places, any_of
from onetree.tracing.policy.redaction.function import FunctionFailed, MaskFunction, call
from onetree.tracing.policy.redaction.names import kind_of
from onetree.tracing.policy.redaction.own import own_secrets, spellings
from onetree.tracing.policy.redaction.plain import MASK, may_hold_secret

__all__ = [
    "MASK",
    "MaskFunction",
    "Masking",
    "Redactor",
    "is_credential",
    "mask_arguments",
    "may_hold_secret",
    "own_secrets",
]

Masking = str | Pattern | MaskFunction
"""Something more to mask with: a pattern, or a function from text to text."""

_MAX_LAYERS = 8
_MAX_ROUNDS = 4
_NEW_MESSAGES = 8
_SHORTEST = len("pw=abc")
_REMEMBERED = 4_000_000
"""After this many characters of new texts, the memory of masked texts starts afresh."""
_MARGIN = 300
"""This many characters beyond a cut are read too, so that the cut cannot leave half a credential."""
_FAR_MARGIN = 8000
"""A key or a match of the user's that is cut may be this long."""
_KEY_CHARACTERS = string.ascii_letters + string.digits + "+/=%._-"
# A chat would fall apart if a function took these for names or addresses.
_IDENTIFIER = re.compile(r"[A-Za-z_][\w.:/-]{0,200}", re.ASCII)
_STRUCTURAL_LABELS = (structure.KEY, '"role"', '"type"', '"finish_reason"')


class Redactor:
    def __init__(self, patterns: Iterable[Masking] = (), secrets: Iterable[str] = ()) -> None:
        """`secrets` are masked wherever they are. Of a pattern with a group, only the group is masked."""
        self._secrets = {spelling for secret in secrets if secret for spelling in spellings(secret)}
        self._patterns: list[Pattern] = []
        self._functions: list[MaskFunction] = []
        for given in dict.fromkeys(patterns):
            if isinstance(given, str):
                self._patterns.append(Pattern(given))
                self._patterns[-1].validate()
            elif isinstance(given, Pattern):
                self._patterns.append(given)
            else:
                self._functions.append(given)
        self._any_pattern = any_of(*self._patterns)
        # A conversation comes again with every model call, so what was masked is remembered.
        self._known: dict[str, str] = {}
        self._room = _REMEMBERED
        # The user's patterns and function get a text only once, because they may match their own result.
        self._again = Redactor() if self._patterns or self._functions else self
        self.mask_key = lru_cache(maxsize=4096)(self._mask_key)

    def mask(self, text: str) -> str:
        """The masked text, or the mask alone if the user's function failed on it."""
        try:
            masked = self._known.get(text) or self._masked(text, 0)
        except FunctionFailed:
            return MASK
        # A mask may bring a name and a value closer. `onetree check` must find no more afterwards.
        for _ in range(_MAX_ROUNDS):
            if masked == text:
                break
            text = masked
            masked = self._again._masked(text, 0)
        return masked

    def mask_attribute(self, key: str, text: str) -> str:
        """As `mask`, but patterns see the key too, as they do in JSON."""
        if self._patterns:
            return self._with_label(self.mask(text), f'"{key}": ')
        return self.mask(text)

    def _mask_key(self, key: str) -> str:
        """For a word of the program's, such as an attribute's key. The user's function does not get these."""
        if _IDENTIFIER.fullmatch(key):
            return plain.masked(key, self._places(key))
        return self.mask(key)

    def mask_start(self, text: str, length: int) -> str:
        """At most `length` characters from the start of a text, masked, and a note of how many were cut."""
        # Half of a key may not be known for one, so the cut is made before it.
        key_start = len(text[:length].rstrip(_KEY_CHARACTERS))
        key = text[max(key_start, length - 100) : length + 100].partition(" ")[0]
        if values.is_random(key) and len(set(key)) > 10 and length - key_start < _FAR_MARGIN:
            length = key_start
        # So it is before a match of the user's that goes on beyond the margin.
        for start, end in self._own_places(text[: length + _FAR_MARGIN]):
            if start < length and end > length + _MARGIN:
                length = start
        masked = self.mask(text[: length + _MARGIN])
        if len(text) > length + _MARGIN and masked != MASK:
            # Masks may have made the text shorter. Its end, where a secret may be halved, still has to go.
            masked = masked[:-_MARGIN]
        kept = masked[:length] + f"…[cut: {len(text) - length:,} more characters]"
        return self._remember(kept, kept)

    def _masked(self, text: str, layer: int) -> str:
        known = self._known.get(text)
        if known is not None:
            return known

        masked = _encodable(text)
        if not self._has_own(masked) and (len(masked) < _SHORTEST or not may_hold_secret(masked)):
            return self._remember(text, masked)
        if layer < _MAX_LAYERS and structure.is_json(masked):
            start, masked_before = self._known_start(masked)
            masked = masked_before + structure.masked(masked, partial(self._member, layer + 1), start)
        else:
            masked = self._through_functions(plain.masked(masked, plain.places_in(masked, self._places)))
        return self._remember(text, masked)

    def _known_start(self, text: str) -> tuple[int, str]:
        """A history is the one of the last model call, with a few more messages.

        Returns where those start, and the masked text up to there.
        """
        end = len(text)
        for _ in range(_NEW_MESSAGES):
            end = text.rfind(', {"role"', 0, end)
            if end < 0:
                break
            earlier = self._known.get(text[:end] + "]")
            if earlier and earlier.endswith("]"):
                return end, earlier[:-1]
        return 0, ""

    def _has_own(self, text: str) -> bool:
        """Whether a text needs masking even if it has no credential's word or shape."""
        return bool(self._patterns or self._functions) or any(map(text.__contains__, self._secrets))

    def _member(self, layer: int, text: str, label: str, credentials: Places | None) -> str:
        """A key or a value of JSON. A short value has been searched for credentials with its neighbours."""
        if credentials:
            text = plain.masked(text, credentials + self._own_places(text))
        if label.startswith(_STRUCTURAL_LABELS) and _IDENTIFIER.fullmatch(text):
            text = self.mask_key(text)
        elif credentials is None or self._has_own(text):
            text = self._masked(text, layer)
        if self._patterns and label.startswith('"'):
            text = self._with_label(text, label)
        return _encodable(text)

    def _with_label(self, text: str, label: str) -> str:
        """A pattern may name the key too, as in "ssn": "(.*?)", or need it, as for a phone number."""
        offset = len(label) + 1
        places = self._own_places(f'{label}"{text}"')
        inside = [(max(0, start - offset), min(len(text), end - offset)) for start, end in places]
        if structure.is_json(text):
            inside = [(0, len(text)) for start, _ in places if start <= offset]
        return plain.masked(text, [(start, end) for start, end in inside if start < end])

    def _places(self, text: str) -> Places:
        return [*self._own_places(text), *plain.credentials(text)]

    def _own_places(self, text: str) -> Places:
        places = []
        for secret in self._secrets:
            if secret in text:
                places += [found.span() for found in re.finditer(re.escape(secret), text)]
        if self._patterns and self._any_pattern.is_in(text):
            places += [place for pattern in self._patterns for place in pattern.places(text)]
        return places

    def _through_functions(self, text: str) -> str:
        for function in self._functions:
            text = call(function, text)
        return text

    def _remember(self, text: str, masked: str) -> str:
        """Threads share the dictionary without a lock. At worst, a text is masked twice."""
        if masked == text:
            masked = text
        self._room -= len(text) + 100
        if self._room < 0:
            self._known = {}
            self._room = _REMEMBERED
        self._known[text] = masked
        return masked


def _encodable(text: str) -> str:
    """The text without lone surrogates, which protobuf refuses."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def is_credential(key: str, value: object) -> bool:
    """Whether an attribute's whole value is a credential, as it would be under that name in JSON."""
    if kind_of(key) is None:
        return False
    if isinstance(value, list | tuple):
        return any(is_credential(key, item) for item in value)
    if isinstance(value, Mapping):
        return any(is_credential(key, item) for item in value.values())
    return isinstance(value, str | int) and values.is_field_secret(key, str(value))


def mask_arguments(items: list[str]) -> list[str]:
    """Masks the items that only their neighbours show to be secrets, as in ["--api-key", "…"]."""
    masked = structure.masked(json.dumps(items), lambda text, _, places: plain.masked(text, places or []))
    return list(json.loads(masked))
