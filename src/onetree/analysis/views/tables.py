"""The look that the terminal's tables share."""

from collections.abc import Sequence

from rich import box
from rich.table import Column, Table


def plain_table(*headers: str, right: Sequence[str]) -> Table:
    columns = (Column(name, justify="right" if name in right else "left", no_wrap=True) for name in headers)
    return Table(*columns, box=box.SIMPLE_HEAD, padding=(0, 1, 0, 0), pad_edge=False, show_edge=False)
