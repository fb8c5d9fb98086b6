"""Splits English or Japanese text into sentences while it is still arriving.

In doubt it does not split: two sentences spoken as one sound right, but one spoken as two does not.
"""

import re
from collections.abc import Iterable, Iterator

MAX_SENTENCE = 200
"""A longer one is cut at a pause, so that none takes long to synthesise or to cancel."""

JAPANESE = "[ぁ-ヿ㐀-鿿ｦ-ﾟ]"
_CLOSERS = r"""[」』）】”’"')\]*`]*+"""
# Every branch waits for a character after the mark, so that a split never depends on where a chunk ended.
_POSSIBLE_END = re.compile(
    rf"""
    (?P<mark>
        (?: [。｡！？] | (?<!\d)． | ．(?=\D) ) [。｡！？．!?]*+ [」』）】”’)]*+ (?![=＝])
      | (?: (?<=[^\s!?]) [!?]++ | (?<![\s.]) \.++ ) {_CLOSERS} (?=\s|{JAPANESE})
    ) (?= [^\S\n]*+ (?P<next>.) )
    | \n (?=[^a-z])                                                       # not a wrapped line
    """,
    re.VERBOSE | re.DOTALL,
)
_NEVER_LAST = re.compile(
    r"""(?: ^\d\d?                                                        # a list's number
          | \b (?: (?:[A-Za-z]{1,2}\.)+[A-Za-z] | [A-Z] )                 # U.S., e.g., Ph.D., an initial
          | \b (?: vs | cf | Dr | Mr | Mrs | Ms | Prof | St | Mt | Gen | Capt | Sgt | Rev )
    )$""",
    re.VERBOSE | re.ASCII,
)
# Any short word may be an abbreviation, so only what follows can tell: "Fig. 3", "max. size".
_SHORT_WORD = re.compile(r"\b(?:[a-z]{1,4}|approx)$", re.ASCII | re.IGNORECASE)
_PARTICLES = "とっをがはのにもでやかへな、"
_BRACKETS = {"「": "」", "『": "』", "（": "）"}
_UP_TO_PAUSE = re.compile(r".{40,}(?:[、，]|[,;]\s)|.{40,}\s|.*", re.DOTALL)
_WORD = re.compile(r"\S")
_DECORATION = re.compile(r"(?:-{3,}+|\*{3,}+|_{3,}+|`{3,}+|~{3,}+|[.。…\s])*+")


class Splitter:
    """A piece that is only a rule such as `---`, a code fence or dots is no sentence."""

    def __init__(self) -> None:
        self._rest = ""

    def feed(self, chunk: str) -> list[str]:
        """The sentences that `chunk` completes."""
        return _spoken(self._cut(self._rest + chunk))

    def close(self) -> list[str]:
        """The last sentence, which needs no full stop."""
        rest = self._rest
        self._rest = ""
        return _spoken([rest])

    def _cut(self, text: str) -> Iterator[str]:
        self._rest = ""
        at = 0
        while word := _WORD.search(text, at):
            window = text[word.start() : word.start() + MAX_SENTENCE + 1]
            found = next(filter(_ends_sentence, _POSSIBLE_END.finditer(window)), None)
            if not found and len(window) > MAX_SENTENCE:
                found = _UP_TO_PAUSE.match(window, 0, MAX_SENTENCE)
            if not found:
                self._rest = window
                return
            yield window[: found.end()]
            at = word.start() + found.end()


def _ends_sentence(found: re.Match[str]) -> bool:
    """Marks also stand in quotations, abbreviations and code, where the sentence goes on."""
    mark = found["mark"]
    following = found["next"]
    if not mark:
        return True
    before = found.string[: found.start()]
    if any(before.count(opener) > (before + mark).count(closer) for opener, closer in _BRACKETS.items()):
        return False
    if mark == ".":
        goes_on = following.islower() or following.isdigit()
        return not (_NEVER_LAST.search(before) or (goes_on and _SHORT_WORD.search(before)))
    if not mark.isascii() and before.count('"') % 2:  # "本当？"と聞いた。
        return False
    if mark in "。｡．":
        return True
    if following in _PARTICLES and mark[-1] in "」』）】”’)":  # 「本当？」と聞いた。
        return False
    if mark.isascii() and before[-1:].isascii() and re.match(JAPANESE, following):
        # Unless an English sentence ends here, the mark is part of a name, as in `println! マクロ`.
        return before.isascii() and before[:1].isupper() and " " in before and following not in _PARTICLES
    return not (following in "とっ" or (mark.isascii() and following.islower()))


def _spoken(pieces: Iterable[str]) -> list[str]:
    return [" ".join(piece.split()) for piece in pieces if not _DECORATION.fullmatch(piece)]
