"""Reads JSON and escaped text layer by layer, and says what to replace in the text as it is written.

Nothing is parsed and written again, so all that is not masked stays as it was, and JSON stays valid.
"""

import json
import re
from bisect import bisect_left
from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from onetree.tracing.policy.redaction import labels, shapes
from onetree.tracing.policy.redaction.engine import Pattern, any_of
from onetree.tracing.policy.redaction.names import Kind, is_about, kind_of
from onetree.tracing.policy.redaction.values import SCHEME, Form, is_secret

MASK = "[redacted]"
CUE = any_of(shapes.CUE, labels.CUE)
"""A text in which this finds nothing has no secret, in any of its layers."""

_MAX_LAYERS = 8
_SHORTEST = 7  # as in "pwd=abc"
_INSIDE_STRING = r'[^"\\]*(?:\\.[^"\\]*)*'
# JSON's tokens in any order. Unlike a parser, this takes any depth, lines of JSON, and JSON that was cut.
_JSON = Pattern(
    rf'(?s)^(?:"{_INSIDE_STRING}"|true|false|null|NaN|Infinity|[\s\d\[\]{{}}:,.eE+-])*'
    rf'(?:"{_INSIDE_STRING}\\?)?$'
)
_TOKEN = re.compile(rf'(?s)"({_INSIDE_STRING})"?(\s*:)?|[\[\]{{}}]|-?\d[\d.eE+-]*')
_WHOLE_STRINGS = re.compile(rf'(?s)[^"]*(?:"{_INSIDE_STRING}"[^"]*)*')
_JSON_ESCAPE = re.compile(r"""\\(?:u[0-9a-fA-F]{4}|["'\\/bfnrt])""")
_ANY_ESCAPE = re.compile(rf"{_JSON_ESCAPE.pattern}|&quot;")
_MEANINGS = {"&quot;": '"', r"\b": "\b", r"\f": "\f", r"\n": "\n", r"\r": "\r", r"\t": "\t"}
_KEY_HEADER = re.compile(rf"{shapes.PRIVATE_KEY}\s*$")
_KEY_LINE = re.compile(r"[A-Za-z0-9+/=]+\s*")


class Edit(NamedTuple):
    start: int
    end: int
    replacement: str = MASK


def find(text: str, layer: int = 0) -> Iterator[Edit]:
    """The edits that mask the secrets of a text in which `CUE` has found something."""
    if layer < _MAX_LAYERS and _is_json(text):
        yield from _in_json(text, layer)
        return
    yield from (Edit(*place) for place in shapes.find(text))
    for start, end in labels.find(text):
        is_json_number = text[start:end].isdigit() and text.endswith(('":', '": '), 0, start)
        yield Edit(start, end, f'"{MASK}"' if is_json_number else MASK)
    if layer < _MAX_LAYERS and (plain := _ANY_ESCAPE.sub(_meaning, text)) != text:
        yield from _as_written(find(plain, layer + 1), text, _ANY_ESCAPE)


def fitted(text: str, places: list[tuple[int, int]]) -> Iterator[Edit]:
    """Edits for places that were found without regard to structure. In JSON they keep to its values."""
    if not places or not _is_json(text):
        yield from (Edit(*place) for place in places)
        return
    covered = bytearray(len(text))
    for start, end in places:
        covered[start:end] = b"\1" * (end - start)
    for escape in _JSON_ESCAPE.finditer(text):
        if 1 in covered[escape.start() : escape.end()]:
            covered[escape.start() : escape.end()] = b"\1" * len(escape[0])
    for token in _TOKEN.finditer(text):
        if token[1] is not None:
            yield from (Edit(*run.span()) for run in re.compile(b"\1+").finditer(covered, *token.span(1)))
        elif token[0] not in "[]{}" and 1 in covered[token.start() : token.end()]:
            yield Edit(*token.span(), f'"{MASK}"')


def _is_json(text: str) -> bool:
    return text.lstrip().startswith(("{", "[", '"')) and _JSON.is_in(text)


@dataclass(slots=True)
class _Container:
    """An object or a list that is being read."""

    kind: Kind | None
    """What the name of the container says about all that is in it."""
    is_list: bool
    key: str = ""
    named: Kind | None = None
    """What an earlier value said about a later one, as in {"name": "password", "value": …}."""
    in_private_key: bool = False

    def kind_of_value(self) -> Kind | None:
        if self.is_list:
            return self.kind
        if self.key in ("value", "Value", "stringValue", "default"):
            return self.named or self.kind
        return kind_of(self.key) or (Kind.HINT if self.kind and not is_about(self.key) else None)

    def takes_as_secret(self, value: str) -> bool:
        """Reads the container's next value."""
        kind = self.kind_of_value()
        secret = kind is not None and is_secret(kind, value)
        if self.is_list:
            if self.in_private_key:
                self.in_private_key = "-----END" not in value
                return bool(_KEY_LINE.fullmatch(value))
            self.in_private_key = bool(_KEY_HEADER.search(value[-80:]))
            secret = secret or (self.named is not None and is_secret(self.named, value, Form.MENTIONED))
        named = kind_of(value) if len(value) < 80 and " " not in value else None
        self.named = named if self.is_list else named or self.named
        return secret


def _in_json(text: str, layer: int) -> Iterator[Edit]:
    """Reads only from each cue on, because a long history has few."""
    done = 0
    for start, end in CUE.places(text):
        if end > done and (skipped := _WHOLE_STRINGS.match(text, done, max(done, start))):
            done = yield from _from_cue(text, skipped.end(), end, layer)


def _from_cue(text: str, start: int, cue_end: int, layer: int) -> Generator[Edit, None, int]:
    """Reads from the string that holds a cue for as long as it bears on what follows. Returns the end."""
    is_member = text[max(0, start - 40) : start].rstrip().endswith(":")
    stack = [_Container(None, is_list=not is_member)]
    for token in _TOKEN.finditer(text, start):
        inside = stack[-1]
        if token[1] is not None:
            yield from _in_string(token, inside, layer)
        elif token[0] in "[{":
            stack.append(_Container(inside.kind_of_value(), is_list=token[0] == "["))
            inside.named = None
        elif token[0] in "]}":
            stack.pop()
            stack = stack or [_Container(None, is_list=True)]
        elif not inside.is_list and inside.takes_as_secret(token[0]):
            yield Edit(*token.span(), f'"{MASK}"')
        is_waiting = token[2] or len(stack) > 1 or stack[0].named or stack[0].in_private_key
        if token.end() >= cue_end and not is_waiting:
            return token.end()
    return len(text)


def _in_string(token: re.Match[str], inside: _Container, layer: int) -> Iterator[Edit]:
    value = _string_value(token[1])
    edits: Iterable[Edit] = ()
    if is_key := bool(token[2]):
        inside.key, inside.is_list = value[-100:], False
    if not is_key and inside.takes_as_secret(value):
        edits = [Edit(scheme.end() if (scheme := SCHEME.match(value)) else 0, len(value))]
    elif len(value) >= _SHORTEST and CUE.is_in(value):
        edits = find(value, layer + 1)
    return _as_written(edits, token[1], _JSON_ESCAPE, token.start(1))


def _string_value(written: str) -> str:
    """The text of a JSON string, with one character for each escape."""
    # The parser is quicker, but it would join the two escapes of an emoji into one character.
    if "\\ud" not in written and "\\uD" not in written:
        with suppress(ValueError):
            return str(json.loads(f'"{written}"'))
    return _JSON_ESCAPE.sub(_meaning, written)


def _meaning(match: re.Match[str]) -> str:
    escape = match[0]
    return _MEANINGS.get(escape) or (chr(int(escape[2:], 16)) if escape[1] == "u" else escape[1])


def _as_written(
    edits: Iterable[Edit], text: str, escapes: re.Pattern[str], offset: int = 0
) -> Iterator[Edit]:
    """Moves edits of the unescaped text to where they belong in `text`, which starts at `offset`."""
    if not (edits := list(edits)):
        return
    positions: list[int] = []
    shifts = [0]
    for escape in escapes.finditer(text):
        positions.append(escape.start() - shifts[-1])
        shifts.append(shifts[-1] + len(escape[0]) - 1)
    for edit in edits:
        start, end = (offset + at + shifts[bisect_left(positions, at)] for at in (edit.start, edit.end))
        yield Edit(start, end, json.dumps(edit.replacement)[1:-1])
