"""Masks JSON value by value. Only the values that change are written anew, so JSON stays valid."""

import json
import re
from bisect import bisect_right
from collections.abc import Callable
from itertools import accumulate

from onetree.tracing.policy.redaction import plain
from onetree.tracing.policy.redaction.engine import Pattern, Places
from onetree.tracing.policy.redaction.names import is_public, kind_of
from onetree.tracing.policy.redaction.nearby import REACH
from onetree.tracing.policy.redaction.values import SCHEME, is_field_secret

_INSIDE_STRING = r'[^"\\]*(?:\\.[^"\\]*)*'
# JSON's tokens in any order. Unlike a parser, this takes any depth, lines of JSON, and JSON that was cut.
_JSON = Pattern(
    rf'(?s)^(?:"{_INSIDE_STRING}"|true|false|null|NaN|Infinity|[\s\d\[\]{{}}:,.eE+-])*'
    rf'(?:"{_INSIDE_STRING}\\?)?$'
)
_TOKEN = re.compile(rf'(?s)"({_INSIDE_STRING})"?(\s*:\s*)?|[\[\]{{}}]|-?\d[\d.eE+-]*')
_QUOTED_WORD = re.compile(r'\s*"[^\s"\\]*(?:"[,\]}]*)?')
_BRACKETS = "[]{}"
_VALUE_KEYS = ("value", "Value", "stringValue", "default")
# The keys of a chat's messages do not part a question from its answer, and `key` is half of a pair.
_SILENT_KEYS = ("role", "parts", "type", "text", "content", "key")
_CREWAI_ID = re.compile(r'"key": ?"[0-9a-f]{32}", ?"(?:id|role|agent_key|agent_role)"')

MaskValue = Callable[[str, str, Places | None], str]
"""Masks a string or a number, given its label and the places of the credentials that were found in it.

The label is the member's key as it is written, with its colon, or `KEY` for a key.
The places are `None` for what has not been searched: a key, a long text, or JSON within the string.
"""
KEY = "key"


def is_json(text: str) -> bool:
    if not text.lstrip().startswith(("{", "[", '"')):
        return False
    if '"' not in text and re.search(r"\d[ -]\d", text):
        return False  # A phone number in brackets is made of JSON's tokens too.
    return _JSON.is_in(text)


def _stands_alone(value: str) -> bool:
    """Whether a string is a long text or JSON itself. Those are left to `MaskValue`, which remembers them."""
    if len(value) > REACH and " " in value:
        return True
    return is_json(value) and not _QUOTED_WORD.fullmatch(value)


def masked(text: str, mask_value: MaskValue, start: int = 0) -> str:
    """The masked text from `start` on, which is between two messages of a history."""
    context = max(0, text.rfind(', {"role"', 0, max(0, start - 2 * REACH)))
    tokens = list(_TOKEN.finditer(text, context))
    values = [token[0] if token[1] is None else _decoded(token[1]) for token in tokens]
    found = _in_lines(tokens, values) | _in_fields(tokens, values)
    pieces = []
    done = start
    label = ""
    for index, (token, value) in enumerate(zip(tokens, values, strict=True)):
        if token.start() >= start and token[0] not in _BRACKETS:
            new = mask_value(value, KEY if token[2] else label, found.get(index))
            if new != value and token[1] is None:
                pieces += [text[done : token.start()], json.dumps(new)]
                done = token.end()
            elif new != value:
                pieces += [
                    text[done : token.start(1)],
                    json.dumps(new, ensure_ascii=token[1].isascii())[1:-1],
                ]
                done = token.end(1)
        label = token[0] if token[2] else ""
    return "".join([*pieces, text[done:]])


def _in_fields(tokens: list[re.Match[str]], values: list[str]) -> dict[int, Places]:
    """The values that are credentials as a whole, by their index."""
    found = {}
    name = ""  # The name of the field that the next value fills.
    # For each open object or list, the name of the field that it fills, and then its values so far.
    stack = [[""]]
    for index, (token, value) in enumerate(zip(tokens, values, strict=True)):
        inside = stack[-1]
        if token[0] in "[{":
            stack.append([name])
        elif token[0] in "]}":
            del stack[max(1, len(stack) - 1) :]
            name = stack[-1][0]
        elif token[2]:
            name = _name_of(value, token, inside)
        elif token[1] is not None or tokens[index - 1][2]:  # The numbers of a list are no secrets.
            follows_flag = inside[-1].startswith("-") and not value.startswith("--")
            if is_field_secret(name, value) or (follows_flag and is_field_secret(inside[-1], value)):
                scheme = SCHEME.match(value)
                found[index] = [(scheme.end() if scheme else 0, len(value))]
            inside.append(value if len(value) < 80 and " " not in value else "")
    return found


def _name_of(key: str, token: re.Match[str], inside: list[str]) -> str:
    """The name by which the value of a key is judged."""
    if key in _VALUE_KEYS:  # {"name": "password", "value": …}
        return next(filter(kind_of, reversed(inside[-8:])), inside[0])
    if _CREWAI_ID.match(token.string, token.start()):
        return ""
    if kind_of(inside[0]) and not kind_of(key[-100:]) and not is_public(key[-100:]):
        return "key"  # Within {"secrets": …}, a long, random value is one.
    return key[-100:]


def _in_lines(tokens: list[re.Match[str]], values: list[str]) -> dict[int, Places]:
    """Searches the keys and values as the lines of one text, so that each is read with those before it."""
    found: dict[int, Places] = {}
    lines = [""] * len(tokens)
    needed = 0  # This many more characters are within the reach of the next value that is searched.
    for index, token in reversed(list(enumerate(tokens))):
        value = values[index]
        if token[0] in _BRACKETS:
            continue
        if token[2]:
            lines[index] = "\n" if value in _SILENT_KEYS else f"{value}:\n"
        elif not _stands_alone(value):
            lines[index] = f"{value}\n"
            found[index] = []
            needed = REACH
        elif needed > 0:
            lines[index] = f"{value[-REACH:]}\n"
            needed -= len(lines[index])
    starts = [0, *accumulate(map(len, lines))]
    for start, end in plain.places_in("".join(lines), plain.credentials):
        # A private key goes on over many lines.
        for index in range(bisect_right(starts, start) - 1, bisect_right(starts, end - 1)):
            place = max(0, start - starts[index]), min(len(values[index]), end - starts[index])
            is_string = tokens[index][1]
            if index in found and is_string and place[0] < place[1]:
                found[index].append(place)
    return found


def _decoded(written: str) -> str:
    if "\\" not in written:
        return written
    try:
        return str(json.loads(f'"{written}"', strict=False))
    except ValueError:  # It was cut within an escape, or is not quite JSON.
        return written
