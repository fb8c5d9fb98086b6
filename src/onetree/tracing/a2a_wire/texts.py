"""Texts that grow or are replaced as a reply arrives, within one limit of size."""

from dataclasses import dataclass, field


@dataclass(slots=True)
class _Text:
    chunks: list[str] = field(default_factory=list)
    size: int = 0
    cut: int = 0
    """How many of its characters did not fit."""


class Texts:
    """Each text has a key. Texts with different keys are never merged, whatever they look like."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._texts: dict[object, _Text] = {}
        self._cut = 0
        """The characters of texts for which there was no room at all."""
        self.size = 0

    def __len__(self) -> int:
        return len(self._texts)

    def add(self, text: str) -> None:
        """Add a text of its own. Messages are not kept by id, since some agents give them all the same."""
        self.append(len(self), text)

    def append(self, key: object, chunk: str) -> None:
        if key not in self._texts and self.size >= self._limit:
            self._cut += len(chunk)
            return
        text = self._texts.setdefault(key, _Text())
        kept = chunk[: self._limit - self.size]
        if kept:
            text.chunks.append(kept)
        text.size += len(kept)
        text.cut += len(chunk) - len(kept)
        self.size += len(kept)

    def replace(self, key: object, text: str) -> None:
        """The text keeps its place among the others."""
        if key in self._texts:
            self.size -= self._texts[key].size
            self._texts[key] = _Text()
        self.append(key, text)

    def discard(self, key: object) -> None:
        if key in self._texts:
            self.size -= self._texts.pop(key).size

    def move_to_end(self, key: object) -> None:
        if key in self._texts:
            self._texts[key] = self._texts.pop(key)

    def paragraphs(self) -> list[str]:
        """The texts that are not blank, in order. If any was cut, the last one says so."""
        joined = ["".join(text.chunks).strip("\n") for text in self._texts.values()]
        found = [text for text in joined if text.strip()]
        cut = self._cut + sum(text.cut for text in self._texts.values())
        if cut:
            last = found.pop() if found else ""
            found.append(f"{last}…[cut: {cut:,} more characters]")
        return found
