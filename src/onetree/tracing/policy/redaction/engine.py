"""The only use of RE2, whose searches take linear time whatever the pattern and the text."""

import os
from collections.abc import Callable
from typing import Any

import re2

from onetree.errors import UsageProblem

Places = list[tuple[int, int]]
"""The start and end of some parts of a text."""

_compiled: dict[tuple[str, bool], Any] = {}
_inherited: list[Any] = []


class Pattern:
    """A pattern that is compiled when it is first used, and again in a forked process."""

    def __init__(self, source: str, accepts: Callable[[str, int, int], bool] | None = None) -> None:
        """`accepts` gets the text and the start and end of a match, and has the last word on it."""
        self.source = source
        self._accepts = accepts

    def validate(self) -> None:
        self._regexp(capture=True)

    def is_in(self, text: str | bytes) -> bool:
        data = text if isinstance(text, bytes) else text.encode(errors="replace")
        return self._regexp(capture=False).search(data) is not None

    def places(self, text: str) -> Places:
        """The start and end of each match, or of its first group if it has one. None is empty."""
        data = text.encode(errors="replace")
        regexp = self._regexp(capture=True)
        if regexp.groups:
            found = [match.span(1 if match.start(1) >= 0 else 0) for match in regexp.finditer(data)]
        else:
            found = [match.span() for match in regexp.finditer(data)]
        if len(data) != len(text):  # RE2 counts bytes.
            characters = 0
            done = 0
            for index, (start, end) in enumerate(found):
                first = characters + len(data[done:start].decode(errors="ignore"))
                characters = first + len(data[start:end].decode(errors="ignore"))
                done = end
                found[index] = first, characters
        places = [(start, end) for start, end in found if start < end]
        if self._accepts:
            return [place for place in places if self._accepts(text, *place)]
        return places

    def _regexp(self, capture: bool) -> Any:
        regexp = _compiled.get((self.source, capture))
        if regexp is None:
            options = re2.Options()
            options.log_errors = False
            options.never_capture = not capture
            # RE2 remembers the states that texts led it to. Varied prose needs about 6 MB of them, and with
            # the default limit it keeps starting over, which doubles the time.
            options.max_mem = 32 << 20
            try:
                regexp = _compiled[self.source, capture] = re2.compile(self.source.encode(), options)
            except re2.error as error:
                reason = error.args[0].decode() if isinstance(error.args[0], bytes) else error
                raise UsageProblem(
                    f"The redaction pattern {self.source!r} is not valid RE2 syntax: {reason}."
                ) from None
        return regexp


def any_of(*patterns: Pattern) -> Pattern:
    return Pattern("|".join(f"(?:{pattern.source})" for pattern in patterns))


def _start_afresh() -> None:
    """A search holds a lock inside its pattern. If another thread held it at the fork, it is never released.

    So the child neither uses nor frees the patterns that it inherited.
    """
    _inherited.extend(_compiled.values())
    _compiled.clear()
    re2.purge()


register_at_fork = getattr(os, "register_at_fork", None)
if register_at_fork:  # Windows cannot fork.
    register_at_fork(after_in_child=_start_afresh)
