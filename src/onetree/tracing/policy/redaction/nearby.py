"""Finds what is random and stands near a credential's word, whatever is between the two."""

import re
from collections.abc import Iterator

from onetree.tracing.policy.redaction.engine import Pattern, Places
from onetree.tracing.policy.redaction.names import ID_WORDS, Kind, Mention, is_public, words_of
from onetree.tracing.policy.redaction.values import JUDGED, Look, is_id, look_of

REACH = 240
_REACHES = {
    # How many characters from a name of each kind a value may stand: the more random, the farther.
    #             KEY LOGIN TOKEN SECRET PASSWORD
    Look.PLAIN:  (  0,    0,     0,     0,     0),
    Look.NUMBER: (  0,    0,     0,     0,     6),
    Look.WEAK:   (  0,    0,     6,     6,    70),
    Look.STRONG: (  0,   70,    70,    70,    70),
    Look.RANDOM: (  0,   70,    70,    70, REACH),
    Look.UUID:   ( 35,    0,    35,    70,    70),
    Look.KEY:    ( 70,   70, REACH, REACH, REACH),
}  # fmt: skip
_AFTERWARDS = 30
"""The distance that counts for a name which follows its value, as in "… is my password"."""
_SAID_AFTERWARDS = re.compile(
    r"\W{0,3} ?(?:(?:is|was|as|for) [\w' ]{0,24}|[(#|] ?[\w ]{0,24}|[がを]\w{0,8}"
    r"""|\w{1,24}["']?[:=](?:\n| ?["']))"""  # value="…" name="password"
)

# What no word has: a digit, a sign or a jumble of capitals within it, many letters, or many hyphens.
_RUN = Pattern(
    r"[!-~]*(?:[A-Za-z][!-~]*\d|\d[!-~]*[A-Za-z]|\d{4}|\w[!@#$%^&*]|[a-z][A-Z][a-z]?[A-Z]|[A-Za-z]{14}"
    r"|(?:-[A-Za-z]{3,}){3})[!-~]*"
)
# A run with one of these is code or data without spaces, and its parts are judged one by one.
_STRUCTURE = re.compile(
    r"""["'](?:[,:)\]}]|\\n)|[(\[{=:,]["']|</|://|=\(|^\d+,|(?:[a-z]{3}|_id|[A-Z_]{4})[=:(,;|>][^=]"""
)
# A generated password may have one by chance. It has other signs too, and does not start with a name.
_WITH_SIGNS = re.compile(r"""(?=.{10,40}$)(?!\W*[\w.-]{4,}["']?[=:(,]).*[!#$%^*~]""")
_PART = re.compile(r"""(?:[^"'`,;|()<>\[\]{}=:&?\\]|&(?![\w-]{1,40}[=;])){4,}(?:=+(?!\w))?""")
_CALLED = re.compile(r"(?<=\w)[(\[]")
_WRAPPING = "\"'`,;:.?()<>[]{}*|"
_PUBLIC_PREFIX = re.compile(r"(?:pk|req|msg|call|toolu|tooluse|chatcmpl|run|sha\d+)[_-]|AAAA[BCE]")
_LABEL = re.compile(r'([A-Za-z] )?(?<![A-Za-z])([A-Za-z][\w-]*+)(?: is| was)?(:\n"?|[^\w\n,;}]{1,6})\Z')
_ID = re.compile(rf"_(?:{ID_WORDS})$")


def find(text: str, mentions: list[Mention], found: Places) -> Iterator[tuple[int, int]]:
    """`found` has the places that are known already, and need no judging."""
    known = set(found)
    latest: dict[Kind, int] = {}  # Where the last name of each kind ends.
    ahead = mentions[::-1]
    for start, end in _values(text) if mentions else ():
        while ahead and ahead[-1][1] <= start:
            _, name_end, _, kind = ahead.pop()
            latest[kind] = name_end
        near = [(kind, start - name_end) for kind, name_end in latest.items() if start - name_end < REACH]
        if ahead and ahead[-1][0] > end and _SAID_AFTERWARDS.fullmatch(text, end, ahead[-1][0]):
            near.append((ahead[-1][3], _AFTERWARDS))
        if not near:
            continue
        if (start, end) not in known:
            reaches = _REACHES[look_of(text[start:end][:JUDGED])]
            near = [(kind, distance) for kind, distance in near if distance < reaches[kind - 1]]
            if not near or _is_id(text, start, end):
                continue
            yield start, end
        # A secret is as good as a name for what follows it, as in a list of keys.
        latest[min(max(near)[0], Kind.SECRET)] = end


def _values(text: str) -> Iterator[tuple[int, int]]:
    """The runs of visible characters that are no plain words, without the punctuation around them."""
    for run_start, run_end in _RUN.places(text):
        run = text[run_start:run_end]
        if run.lstrip(_WRAPPING).startswith("arn:"):
            continue
        places = [(run_start, run_end)]
        if _STRUCTURE.search(run) and not (_WITH_SIGNS.match(run) and look_of(run) >= Look.RANDOM):
            parts = _PART.finditer(text, run_start, run_end)
            places = [part.span() for part in parts if not _CALLED.match(text, part.end())]
        for start, end in places:
            value = text[start:end].lstrip(_WRAPPING)
            yield end - len(value), end - len(value) + len(value.rstrip(_WRAPPING))


def _is_id(text: str, start: int, end: int) -> bool:
    """A name of the value's own, as in request_id=…, says more than one nearby."""
    if _PUBLIC_PREFIX.match(text, start):
        return True
    label = _LABEL.search(text, max(0, start - 40), start)
    if not label:
        return False
    earlier_word, name, gap = label.groups()
    if "\n" in gap and text.startswith(" ", end):
        return False  # A key of JSON names its whole value, and not the first word of a sentence.
    if "=" in gap or (":" in gap and not earlier_word):
        if name.lower() == "user":  # In a transcript, that is who answers the question.
            return look_of(text[start:end][:JUDGED]) is not Look.STRONG
        return is_public(name) or is_id(name, text[start:end])
    # In a sentence, most words are no label: "the password of this user is …".
    return bool(_ID.search(words_of(name)))
