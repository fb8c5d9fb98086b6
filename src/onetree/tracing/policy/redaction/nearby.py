"""Finds what is random and stands near a credential's word, whatever is between the two."""

import re
from bisect import bisect_right
from collections.abc import Iterator

from onetree.tracing.policy.redaction import values
from onetree.tracing.policy.redaction.engine import Pattern
from onetree.tracing.policy.redaction.names import ID_WORDS, Kind, Mention, is_public, words_of
from onetree.tracing.policy.redaction.values import Look, look_of

NAMES = 4
"""A value is judged by this many of the names before it."""
REACH = 240
_REACHES = {
    # How many characters from a name of each kind a value may stand: the more random, the farther.
    #                KEY LOGIN TOKEN SECRET PASSWORD
    Look.PLAIN:     (  0,    0,     0,     0,     0),
    Look.NUMBER:    (  0,    0,     0,     0,     6),
    Look.WEAK:      (  0,    0,     6,     6,    70),
    Look.STRONG:    (  0,   70,    70,    70,    70),
    Look.GENERATED: (  0,   70,    70,    70, REACH),
    Look.UUID:      ( 35,    0,    35,    35,    35),
    Look.KEY:       ( 70,   70, REACH, REACH, REACH),
}  # fmt: skip
_AFTERWARDS = 30
"""The distance that counts for a name which follows its value, as in "… is my password"."""

# What no word has: a digit, a sign or a jumble of capitals within it, many letters, or many hyphens.
_NO_WORD = (
    r"[A-Za-z][!-~]*\d|\d[!-~]*[A-Za-z]|\d{4}|\w[!@#$%^&*]|[a-z][A-Z][a-z]?[A-Z]|[A-Za-z]{14}"
    r"|(?:-[A-Za-z]{3,}){3}"
)
_RUN = Pattern(rf"[!-~]*(?:{_NO_WORD})[!-~]*")
# A run with one of these is code or data without spaces, and its parts are judged one by one.
_STRUCTURE = re.compile(r"""["'][,:)\]}]|[(\[{=:,]["']|</|://|^\d+,|(?:[a-z]{3}|[A-Z_]{4})[=:(,;|>][^=]""")
# A generated password may have one by chance. It has other signs too, and does not start with a name.
_WITH_SIGNS = re.compile(r"""(?!\W*[\w.-]{4,}["']?[=:(,])(?=.{10,40}$).*[!#$%^*~]""")
_PART = re.compile(r"""[^"'`,;|()<>\[\]{}=:&?\\]{4,}(?:=+(?!\w))?""")
_CALL = re.compile(r"[A-Za-z_][\w.]*\(")
_WRAPPING = "\"'`,;:.?()<>[]{}*|"
_LABEL = re.compile(r"([A-Za-z] )?([A-Za-z][\w-]{0,40})(?: is| was)?([^\w\n]{1,6})$")
_SAID_AFTERWARDS = re.compile(
    r"\W{0,3} ?(?:(?:is|was|as|for) [\w' ]{0,24}|[(#] ?[\w ]{0,16}|[がを]\w{0,8}|\| [\w ]{0,24})"
)
_PUBLIC_PREFIX = re.compile(r"(?:pk|req|msg|call|toolu|tooluse|chatcmpl|run|sha\d+)[_-]|AAAA[BCE]")
_COLUMN_GAPS = [re.compile(gap) for gap in (r"[|│]", r"\t", r",", r";", r" {2,}")]


def find(text: str, mentions: list[Mention]) -> Iterator[tuple[int, int]]:
    if not mentions:
        return
    yield from _in_columns(text, mentions)
    ends = [mention.end for mention in mentions]
    # A secret is as good as a name for what follows it, as in a list of keys.
    previous = Mention(0, -REACH, "", Kind.KEY)
    for run_start, run_end in _RUN.places(text):
        count = bisect_right(ends, run_end + 2 * _AFTERWARDS)
        if not count or run_start > max(ends[count - 1], previous.end) + REACH:
            continue
        for start, end in _candidates(text, run_start, run_end):
            following = bisect_right(ends, start)
            earlier = [previous, *mentions[max(0, following - NAMES) : following]]
            distances = [(mention.kind, start - mention.end) for mention in earlier]
            for later in mentions[following : following + 1]:
                if later.start > end and _SAID_AFTERWARDS.fullmatch(text, end, later.start):
                    distances.append((later.kind, _AFTERWARDS))
            kind = secret_kind(text[max(0, start - 60) : start], text[start:end], distances)
            if kind:
                previous = Mention(start, end, "", min(kind, Kind.SECRET))
                yield start, end


def secret_kind(before: str, value: str, distances: list[tuple[Kind, int]]) -> Kind | None:
    """The kind of secret that a value is, given the text before it and how far it is from which names."""
    if _PUBLIC_PREFIX.match(value):
        return None
    reaches = dict(zip(Kind, _REACHES[look_of(value)], strict=True))
    for kind, distance in distances:
        if distance < reaches[kind] and not _is_labelled_public(before[-60:], value):
            return kind
    return None


def _is_labelled_public(before: str, value: str) -> bool:
    """A name of the value's own, as in request_id=…, says more than one nearby."""
    label = _LABEL.search(before)
    if not label:
        return False
    earlier_word, name, gap = label.groups()
    if "=" in gap or (":" in gap and not earlier_word):
        return is_public(name) or values.is_id(name, value)
    # In a sentence, most words are no label: "the password of this user is …".
    return words_of(name)[-1] in ID_WORDS


def _candidates(text: str, start: int, end: int) -> list[tuple[int, int]]:
    """The values in a run of visible characters that are more than plain words."""
    run = text[start:end]
    if run.lstrip(_WRAPPING).startswith("arn:"):
        return []
    places = [(start, end)]
    if _STRUCTURE.search(run) and not (_WITH_SIGNS.match(run) and look_of(run) is Look.GENERATED):
        parts = _PART.finditer(text, start, end)
        places = [part.span() for part in parts if not _CALL.match(text, part.start())]
    places = [_unwrapped(text, *place) for place in places]
    return [(start, end) for start, end in places if look_of(text[start:end]) > Look.PLAIN]


def _unwrapped(text: str, start: int, end: int) -> tuple[int, int]:
    start = end - len(text[start:end].lstrip(_WRAPPING))
    return start, start + len(text[start:end].rstrip(_WRAPPING))


def _in_columns(text: str, mentions: list[Mention]) -> Iterator[tuple[int, int]]:
    """A column's heading is near each of its cells, however long the table is."""
    done = 0
    for mention in mentions:
        if mention.start < done:
            continue
        line_start = text.rfind("\n", 0, mention.start) + 1
        heading = text[line_start : _line_end(text, mention.start)]
        done = line_start + len(heading) + 1
        if re.search(r"[=:{]", heading):
            continue
        gap = next((gap for gap in _COLUMN_GAPS if gap.search(heading.strip())), None)
        if not gap:
            continue
        names = [name.strip(" \r\"'*`") for name in gap.split(heading)]
        # In a table of accounts, even a plain word is a password. Code has lists of such names too.
        is_of_accounts = ", " not in heading and bool(re.search(r"(?i)user|login|email", heading))
        while done < len(text):
            row = text[done : _line_end(text, done)]
            cells = gap.split(row)
            if len(cells) == len(names):
                yield from _in_row(row, done, zip(names, cells, strict=True), is_of_accounts)
            elif any(map(str.isalnum, row)) or not row.strip():  # A rule under the heading is passed over.
                break
            done += len(row) + 1


def _in_row(
    row: str, offset: int, cells: Iterator[tuple[str, str]], is_of_accounts: bool
) -> Iterator[tuple[int, int]]:
    position = 0
    for name, cell in cells:
        value = cell.strip(" \r\"'`")
        start = row.index(value, position)
        position = start + len(value)
        if values.is_field_secret(name, value) and (is_of_accounts or look_of(value) >= Look.WEAK):
            yield offset + start, offset + position


def _line_end(text: str, position: int) -> int:
    end = text.find("\n", position)
    return len(text) if end < 0 else end
