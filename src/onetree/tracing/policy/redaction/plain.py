"""Masks a text that is not JSON. It is searched as it is written, and as a person would read it."""

import html
import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from urllib.parse import unquote

from onetree.tracing.policy.redaction import fields, names, nearby, shapes
from onetree.tracing.policy.redaction.engine import Pattern, any_of

MASK = "[redacted]"
# A text in which this finds nothing has no credential.
_CUE = any_of(
    shapes.CUE,
    names.NAME,
    Pattern(r"""\\+(?:u[013-9a-dA-D]|x[0-9a-f]|033|["'/])|\x1b|%[2-7][0-9A-Fa-f]|&quot;"""),  # an escape
    Pattern(r'"-[A-Za-z-]|:\*:|:[56]\d{3}:'),  # a flag in a list of arguments, or a line of .pgpass
)

Places = Iterable[tuple[int, int]]

_MAX_LAYERS = 4
_COLOUR = r"(?:\x1b|\\x1b|\\033|\\u001b)\[[0-9;]*[mK]"
# One character of an address, which UTF-8 may spread over several bytes.
_PERCENT = r"%(?i:0[9ad]|[2-7][0-9a-f]|[c-f][0-9a-f](?:%[89ab][0-9a-f]){1,3})"
_ESCAPE = re.compile(
    rf"""{_COLOUR}|\\u[0-9a-fA-F]{{4}}|\\x[0-9a-f]{{2}}|\\["'\\/nrt]|{_PERCENT}"""
    r"|&(?:quot|amp|lt|gt|#\d{2,5}|#x[0-9a-fA-F]{2,4});"
)
_CONTROLS = {"n": "\n", "r": "\r", "t": "\t"}


def credentials(text: str) -> Iterator[tuple[int, int]]:
    """A value is a secret by its shape, by the field that it fills, or by a word nearby."""
    yield from shapes.find(text)
    mentions = names.mentions_in(text)
    yield from fields.find(text, mentions)
    yield from nearby.find(text, mentions)


def may_hold_secret(text: str) -> bool:
    """A quick search that rules most texts out, however many layers of JSON they have."""
    if "\\" in text:
        text = text.replace("\\n", "\0").replace("\\t", "\0").replace("\\/", "/").replace('\\"', '"')
    return _CUE.is_in(text)


def places_in(text: str, find: Callable[[str], Places], layer: int = 0) -> list[tuple[int, int]]:
    """What `find` finds in the text, and in the text without its escapes and colours."""
    places = list(find(text))
    if layer == _MAX_LAYERS or not _ESCAPE.search(text):
        return places
    hidden = places_in(_ESCAPE.sub(_meaning, text), find, layer + 1)
    if not hidden:
        return places
    # Where each escape is in the readable text, and how much shorter that text is up to there.
    ends: list[int] = []
    shifts = [0]
    for escape in _ESCAPE.finditer(text):
        shifts.append(shifts[-1] + len(escape[0]) - len(_meaning(escape)))
        ends.append(escape.end() - shifts[-1])
    readable = []
    for start, end in hidden:
        last = end - 1
        first_written = start + shifts[bisect_right(ends, start)]
        last_written = last + shifts[bisect_right(ends, last)]
        escape_at_end = _ESCAPE.match(text, last_written)
        readable.append((first_written, escape_at_end.end() if escape_at_end else last_written + 1))
    # As it is written, an address after a line end seems to start with the n of that escape.
    readable_ends = {end for _, end in readable}
    return readable + [
        (start, end) for start, end in places if end not in readable_ends or text[start - 1] != "\\"
    ]


def mask(text: str, find: Callable[[str], Places]) -> str:
    """A mask may bring a name and a value closer, so a text that has changed is searched again."""
    for _ in range(_MAX_LAYERS):
        before = text
        text = masked(text, places_in(text, find))
        if text == before:
            break
    return text


def masked(text: str, places: Places) -> str:
    """The text with a mask in each place. Places that overlap get one mask."""
    pieces = []
    done = 0
    for start, end in sorted(places):
        if MASK in text[max(0, end - len(MASK)) : start + len(MASK)]:
            continue  # It lies within a mask, as when a collector gets a span that was masked before.
        if start >= done:
            is_json_number = text[start:end].isdigit() and text.endswith(('":', '": '), 0, start)
            pieces += [text[done:start], f'"{MASK}"' if is_json_number else MASK]
        done = max(done, end)
    return "".join([*pieces, text[done:]])


def _meaning(match: re.Match[str]) -> str:
    escape = match[0]
    if "[" in escape:
        return ""
    if escape[0] == "&":
        return html.unescape(escape)
    if escape[0] == "%":
        return unquote(escape)
    if escape[1] in "ux":
        return chr(int(escape[2:], 16))
    return _CONTROLS.get(escape[1], escape[1])
