"""Puts the pieces of a reply together. They may be chunks, snapshots or texts of their own."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

_LONGEST_COINCIDENCE = 15


@dataclass(slots=True)
class _Text:
    name: object
    chunks: list[str] = field(default_factory=list)
    size: int = 0
    cut: int = 0
    closed: bool = False


class Texts:
    """Texts by their ids, each of which can grow or be replaced, within one limit of size."""

    def __init__(self, limit: int) -> None:
        self._limit, self.size, self._cut = limit, 0, 0
        self._texts: dict[object, _Text] = {}

    def __len__(self) -> int:
        return len(self._texts)

    def put(self, key: object, chunk: str, append: bool, name: object = None, to_end: bool = False) -> None:
        """`to_end` is for a whole task, whose order is the true one even if chunks were missed."""
        text = self._texts.get(key)
        if text is None:
            if self.size >= self._limit:
                self._cut += len(chunk)
                return
            text = self._texts[key] = _Text(name)
        elif not append:
            self.size -= text.size
            text.chunks, text.size, text.cut = [], 0, 0
            if to_end:
                self._texts[key] = self._texts.pop(key)
        if kept := chunk[: self._limit - self.size]:
            text.chunks.append(kept)
            text.size += len(kept)
            self.size += len(kept)
        text.cut += len(chunk) - len(kept)

    def add(self, text: str) -> None:
        """Add a text of its own. Messages are not kept by id, since some agents give them all the same."""
        self.put(len(self), text, append=False)

    def close(self, key: object) -> None:
        if text := self._texts.get(key):
            text.closed = True

    def text(self) -> str:
        """Neighbours of one name may be chunks, since some agents give each chunk a new id."""
        runs: list[list[str]] = []
        before = None
        for text in self._texts.values():
            if before is None or before.closed or before.name != text.name:
                runs.append([])
            runs[-1].append("".join(text.chunks))
            before = text
        whole = "\n\n".join(_merge(run).strip("\n") for run in runs)
        cut = self._cut + sum(text.cut for text in self._texts.values())
        return f"{whole}…[cut: {cut:,} more characters]" if cut else whole


def _merge(pieces: Sequence[str]) -> str:
    """Pieces are snapshots of a growing text, chunks of one text, or texts of their own."""
    if len(pieces) < 2:
        return "".join(pieces)
    if (
        all(b.startswith(a) for a, b in pairwise(pieces))
        or "".join(pieces[:-1]).strip() == pieces[-1].strip()
    ):
        return pieces[-1]
    return join(pieces, "\n\n")


def join(pieces: Sequence[str], separator: str) -> str:
    if len(pieces) < 2 or any(_is_mid_sentence(a, b) for a, b in pairwise(pieces)):
        return "".join(pieces)
    return separator.join(piece.strip("\n") for piece in pieces)


def _is_mid_sentence(before: str, after: str) -> bool:
    """A whole text has no space at either end. Thai, Chinese and Japanese have none between words."""
    end, start = before[-1:], after[:1]
    return " " in (end, start) or ((end + start).isalpha() and min(end, start) >= "\u0e00")


def paragraphs(*texts: str) -> str:
    """`texts` in order, without one that only repeats the end of an earlier one."""
    kept: list[str] = []
    for text in texts:
        if text.strip() and not any(repeats_end(text, other) for other in kept):
            kept.append(text.strip("\n"))
    return "\n\n".join(kept)


def repeats_end(text: str, whole: str) -> bool:
    """A short text counts only as a line of its own, since "42" does not repeat "142"."""
    text = text.strip()
    return f"\n{whole.strip()}".endswith(text if len(text) > _LONGEST_COINCIDENCE else f"\n{text}")
