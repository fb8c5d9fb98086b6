"""Mends half an emoji. A model's JSON can hold half of a surrogate pair, which UTF-8 cannot encode."""

from typing import Any, TypeVar

from a2a.types import Part

T = TypeVar("T")


def mended(value: T) -> T:
    """A copy of a text, or of lists and dicts of texts, with pairs joined and each lone half as U+FFFD."""
    copy: Any = value
    if isinstance(value, str) and not value.isascii():
        copy = value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    elif isinstance(value, list):
        copy = [mended(each) for each in value]
    elif isinstance(value, dict):
        copy = {mended(key): mended(each) for key, each in value.items()}
    return copy  # type: ignore[no-any-return]


def mended_parts(parts: list[Part]) -> list[Part]:
    return [Part.model_validate(mended(part.model_dump())) for part in parts]


def split_open_pair(chunk: str) -> tuple[str, str]:
    """The chunk without a first half at its end, and that half. The next chunk may have the second."""
    if "\ud800" <= chunk[-1:] <= "\udbff":
        return chunk[:-1], chunk[-1]
    return chunk, ""
