"""Masks JSON value by value. Only the values that change are written anew, so JSON stays valid."""

import json
import re
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter

from onetree.tracing.policy.redaction import names, nearby, plain, shapes, values
from onetree.tracing.policy.redaction.engine import Pattern
from onetree.tracing.policy.redaction.names import Kind
from onetree.tracing.policy.redaction.plain import MASK

_INSIDE_STRING = r'[^"\\]*(?:\\.[^"\\]*)*'
# JSON's tokens in any order. Unlike a parser, this takes any depth, lines of JSON, and JSON that was cut.
_JSON = Pattern(
    rf'(?s)^(?:"{_INSIDE_STRING}"|true|false|null|NaN|Infinity|[\s\d\[\]{{}}:,.eE+-])*'
    rf'(?:"{_INSIDE_STRING}\\?)?$'
)
_TOKEN = re.compile(rf'(?s)"({_INSIDE_STRING})"?(\s*:\s*)?|[\[\]{{}}]|-?\d[\d.eE+-]*')
_VALUE_KEYS = ("value", "Value", "stringValue", "default")
_CREWAI_ID = re.compile(r'"[0-9a-f]{32}", ?"(?:id|role|agent_key|agent_role)"')
_KEY_HEADER = re.compile(rf"{shapes.PRIVATE_KEY}\s*$")
_KEY_LINE = re.compile(r"[A-Za-z0-9+/=]+\s*")
_SYNTAX = re.compile(r"""[\W_]+|role|parts|type|text|content""")
_SHORT = 80

MaskText = Callable[[str, str], str]
"""Masks a text, given its label: the member's key as it is written, with its colon, or `KEY` for a key."""
KEY = "key"


def is_json(text: str) -> bool:
    if not text.lstrip().startswith(("{", "[", '"')):
        return False
    if '"' not in text and re.search(r"\d[ -]\d", text):
        return False  # A phone number in brackets is made of JSON's tokens too.
    return _JSON.is_in(text)


@dataclass(slots=True)
class _Container:
    """An object or a list that is being read."""

    name: str
    """The name of the field that it fills."""
    is_list: bool
    key: str = ""
    named: str = ""
    """A credential's name among its earlier values, as in {"name": "password", "value": …}."""
    items: list[str] = field(default_factory=list)
    """A list's last few strings."""
    in_private_key: bool = False

    def name_of_value(self) -> str:
        if self.is_list:
            return self.name
        if self.key in _VALUE_KEYS:
            return self.named or self.name
        is_weak = names.kind_of(self.key) in (None, Kind.KEY)
        if names.kind_of(self.name) and not names.is_public(self.key) and is_weak:
            return "inner_key"  # Within {"secrets": …}, a long, random value is one.
        return self.key


class JsonMasker:
    """Reads one text. What a string holds is left to `mask_text`, and what its place says is judged here."""

    def __init__(self, text: str, mask_text: MaskText) -> None:
        self._text = text
        self._mask_text = mask_text
        self._stack = [_Container("", is_list=True)]

    def masked(self, start: int = 0) -> str:
        """The masked text from `start` on, which is between two items of the outermost list."""
        pieces = []
        done = start
        label = ""
        for token in _TOKEN.finditer(self._text, start):
            if token[1] is not None:
                value = _decoded(token[1])
                new = self._key(value) if token[2] else self._value(value, token.start(), label)
                if new != value:
                    pieces += [self._text[done : token.start(1)], _encoded(new, token[1].isascii())]
                    done = token.end(1)
            elif token[0] in "[{":
                self._stack.append(_Container(self._stack[-1].name_of_value(), is_list=token[0] == "["))
            elif token[0] in "]}":
                del self._stack[max(1, len(self._stack) - 1) :]
            else:
                new = self._number(token[0], label)
                if new != token[0]:
                    pieces += [self._text[done : token.start()], json.dumps(new)]
                    done = token.end()
            label = token[0] if token[2] else ""
        return "".join([*pieces, self._text[done:]])

    def _key(self, key: str) -> str:
        inside = self._stack[-1]
        inside.key = key[-100:]
        inside.is_list = False
        return self._mask_text(key, KEY)

    def _number(self, number: str, label: str) -> str:
        inside = self._stack[-1]
        if not inside.is_list and values.is_field_secret(inside.name_of_value(), number):
            return MASK
        return self._mask_text(number, label)

    def _value(self, value: str, position: int, label: str) -> str:
        inside = self._stack[-1]
        if inside.key == "key" and _CREWAI_ID.match(self._text, position):
            return self._mask_text(value, label)
        new = value
        if values.is_field_secret(inside.name_of_value(), value) or self._is_near_name(value, position):
            scheme = values.SCHEME.match(value)
            new = scheme[0] + MASK if scheme else MASK
        elif inside.is_list:
            new = _list_item(inside, value)
        if len(value) < _SHORT and " " not in value and names.kind_of(value):
            inside.named = value
        return self._mask_text(new, label)

    def _is_near_name(self, value: str, position: int) -> bool:
        if len(value) < 6 or " " in value or (len(value) < 10 and value.isalpha()):
            return False
        key = self._stack[-1].key
        if names.is_public(key) or values.is_id(key, value):
            return False
        if values.look_of(value) < values.Look.WEAK:
            return False
        following = bisect_right(self._mentions, position, key=attrgetter("end"))
        # The marks of JSON and the keys of a chat's messages do not count as distance.
        distances = [
            (mention.kind, len(_SYNTAX.sub("", self._text[mention.end : position])))
            for mention in self._mentions[max(0, following - nearby.NAMES) : following]
            if position - mention.end < nearby.REACH
        ]
        before = self._text[max(0, position - nearby.REACH) : position + 1]
        return nearby.secret_kind(before, value, distances) is not None

    @cached_property
    def _mentions(self) -> list[names.Mention]:
        """In JSON, a bare `key` mostly names one half of a pair."""
        return [mention for mention in names.mentions_in(self._text) if mention.name != "key"]


def _list_item(inside: _Container, item: str) -> str:
    """An item is read with those before it, as a line of a file or an argument of a command is."""
    earlier = inside.items
    inside.items = [*earlier[-11:], item[:_SHORT]]
    if inside.in_private_key:
        inside.in_private_key = "-----END" not in item
        return MASK if _KEY_LINE.fullmatch(item) else item
    inside.in_private_key = bool(_KEY_HEADER.search(item[-_SHORT:]))
    if not earlier or not (item.startswith("-") or earlier[-1].startswith("-")):
        return item
    if (
        earlier[-1].startswith("-")
        and not item.startswith("--")
        and values.is_field_secret(earlier[-1], item)
    ):
        return MASK
    command = " ".join(earlier) + " "
    places = [(start - len(command), end - len(command)) for start, end in shapes.find(command + item)]
    return plain.masked(item, [place for place in places if place[0] >= 0])


def _decoded(written: str) -> str:
    if "\\" not in written:
        return written
    try:
        return str(json.loads(f'"{written}"', strict=False))
    except ValueError:  # It was cut within an escape, or is not quite JSON.
        return written


def _encoded(value: str, only_ascii: bool) -> str:
    written = json.dumps(value, ensure_ascii=only_ascii)[1:-1]
    return written.encode(errors="replace").decode()
