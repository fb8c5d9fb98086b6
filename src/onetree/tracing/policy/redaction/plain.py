"""Finds the credentials in a text. It is searched as a person would read it, and as it is written."""

import html
import re
from bisect import bisect_right
from collections.abc import Callable
from functools import lru_cache
from urllib.parse import unquote

from onetree.tracing.policy.redaction import fields, names, nearby, shapes
from onetree.tracing.policy.redaction.engine import Pattern, Places, any_of

MASK = "[redacted]"
# A text in which this finds nothing has no credential.
_CUE = any_of(
    shapes.CUE,
    names.NAME,
    Pattern(r"""\\(?:[ux][0-9a-fA-F]{2}|033|["'/]|r\w)|\x1b|%[0-9A-Fa-f]{2}|&quot;"""),  # an escape
    Pattern(r'"-[A-Za-z-]|:\*:|:[56]\d{3}:'),  # a flag in a list of arguments, or a line of .pgpass
)
# A text may have been escaped several times over.
_ESCAPE = re.compile(
    r"""\x1b\[[0-9;]*[mK]                                                           # a terminal's colour
    | \\\\{0,14}+ (?:(?:x1b|033|u001b)\[[0-9;]*[mK]|u[0-9a-fA-F]{4}|x[0-9a-f]{2}|["'/nrt])
    | %(?:1B|5Cu001b)%5B(?:\d|%3B){0,20}[mK]                                        # those two in an address
    | %5C(?:%5C){0,14}+ (?:u[0-9a-fA-F]{4}|[/nrt])
    | %(?:25|5C%){0,3} (?i:0[9ad]|[2-7][0-9a-f]|[c-f][0-9a-f](?:%[89ab][0-9a-f]){1,3})  # a character in UTF-8
    | &(?:amp;){0,3} (?:quot|amp|lt|gt|\#\d{2,5}|\#x[0-9a-fA-F]{2,4});""",
    re.VERBOSE,
)
_CONTROLS = {"n": "\n", "r": "\r", "t": "\t"}


def credentials(text: str) -> Places:
    """A value is a secret by its shape, by the field that it fills, or by a word nearby."""
    mentions = names.mentions_in(text)
    found = [*shapes.find(text), *fields.find(text, mentions), *fields.in_columns(text, mentions)]
    return [*found, *nearby.find(text, mentions, found)]


def may_hold_secret(text: str) -> bool:
    """A quick search that rules most texts out, however many layers of JSON they have."""
    if "\\" in text:
        text = text.replace("\\n", "\0").replace("\\t", "\0").replace("\\/", "/").replace('\\"', '"')
    return _CUE.is_in(text)


def places_in(text: str, find: Callable[[str], Places]) -> Places:
    """What `find` finds in the text without its escapes and colours, and in the lines that have any."""
    # Where each escape ends in the readable text, and how much shorter that text is up to there.
    ends: list[int] = []
    shifts = [0]

    def read(escape: re.Match[str]) -> str:
        meaning = _meaning(escape[0])
        shifts.append(shifts[-1] + len(escape[0]) - len(meaning))
        ends.append(escape.end() - shifts[-1])
        return meaning

    places = []
    for start, end in find(_ESCAPE.sub(read, text)):
        last = end - 1 + shifts[bisect_right(ends, end - 1)]
        escape = _ESCAPE.match(text, last)
        places.append((start + shifts[bisect_right(ends, start)], escape.end() if escape else last + 1))

    # A password may hold what only seems an escape, so the lines around one are searched as they are too.
    escape = _ESCAPE.search(text)
    while escape:
        first = text.rfind("\n", 0, max(0, escape.start() - nearby.REACH)) + 1
        done = text.find("\n", escape.end() + 4 * nearby.REACH) + 1 or len(text)
        written = [(first + start, first + end) for start, end in find(text[first:done])]
        # A value does not start with the n of a line end.
        places += [(start, end) for start, end in written if not text.endswith("\\", 0, start)]
        escape = _ESCAPE.search(text, done)
    return places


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


@lru_cache(maxsize=1024)
def _meaning(escape: str) -> str:
    if "[" in escape:
        return ""
    if escape[0] == "&":
        return html.unescape(re.sub("(?:amp;)+(?=.)", "", escape))
    if escape[0] == "%":
        meaning = unquote(re.sub("%(?:25|5C%)+(?=.)", "%", escape))
        if len(meaning) > 1 and _ESCAPE.fullmatch(meaning):
            return _meaning(meaning)
        return meaning
    code = escape.lstrip("\\")
    if len(code) > 1:
        return chr(int(code[1:], 16))
    return _CONTROLS.get(code, code)
