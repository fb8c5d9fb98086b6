"""Prints what the views make, on standard output."""

from collections.abc import Iterable

from rich.console import Console, RenderableType
from rich.text import Text


def width() -> int:
    return _console().width


def show(renderables: Iterable[RenderableType]) -> None:
    with _console() as console:
        for renderable in renderables:
            console.print(renderable, soft_wrap=isinstance(renderable, Text))


def _console() -> Console:
    console = Console(highlight=False, markup=False, emoji=False)
    if not console.is_terminal:  # A file or a pipe has room for whole names.
        console.width = max(console.width, 200)
    return console
