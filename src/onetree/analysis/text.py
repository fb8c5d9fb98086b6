"""A tree as lines of text."""

import json
import re
from collections.abc import Iterable, Iterator
from functools import cache
from typing import TypeVar

from onetree.analysis.tree import Tree
from onetree.tracing import keys
from onetree.tracing.content import encodable
from onetree.tracing.policy.redaction import Redactor
from onetree.tracing.span import Span

T = TypeVar("T")

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Text that cannot drive a terminal: control characters are spelled out, but for newlines and tabs."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str) -> str:
    return " ".join(printable(text).split())


@cache
def redactor() -> Redactor:
    return Redactor()


def masked(text: str) -> str:
    """A whole text from a trace, without credentials and control characters."""
    return printable(redactor().mask(encodable(text)))


def label(text: object, limit: int = 300) -> str:
    """A text from a trace as one short line without credentials, fit for a bug report."""
    line = one_line(redactor().mask(str(text)[: limit + 8000]))
    if len(line) <= limit:
        return line
    return f"{line[: limit - 1]}…"


def json_text(value: object, indent: int | None = None) -> str:
    """JSON that is safe to print, and leaves Japanese readable."""
    text = json.dumps(value, ensure_ascii=False, indent=indent, separators=None if indent else (",", ":"))
    return _CONTROL.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def branches(rows: Iterable[tuple[int, T]], max_indent: int = 40) -> list[tuple[str, T]]:
    """Turn the depths of a walk into the lines that draw its branches."""
    drawn: list[tuple[str, T]] = []
    # For each depth, this says whether a later sibling follows.
    continues: list[bool] = []
    for depth, item in reversed(list(rows)):
        continues += [False] * (depth + 1 - len(continues))
        del continues[depth + 1 :]
        first = max(1, depth - max_indent)
        trunk = "".join("│  " if more else "   " for more in continues[first:depth])
        if continues[depth]:
            fork = "├─ "
        else:
            fork = "└─ "
        drawn.append((("…" if first > 1 else "") + trunk + fork if depth else "", item))
        continues[depth] = True
    return drawn[::-1]


def outcome(span: Span) -> str:
    """ "error", "cancelled" or nothing."""
    if span.error is not None:
        return "error"
    if not span.attributes.get(keys.CANCELLED):
        return ""
    return "cancelled"


def adrift(tree: Tree) -> dict[Span, str]:
    """The mark of each span that is drawn at the top though it is no root."""
    return dict.fromkeys(tree.orphans, "orphan") | dict.fromkeys(tree.cycles, "cycle")


def token_total(tree: Tree, spans: Iterable[Span]) -> str:
    """Such as "1,200". A "+" says that the counts of some model call cannot be read."""
    total = 0
    mark = ""
    for span in spans:
        total += tree.counted.get(span, 0)
        if span in tree.incomplete:
            mark = "+"
    return f"{total:,}{mark}"


def tokens_in_and_out(span: Span) -> str:
    if not any(span.tokens):
        return ""
    return "{:,} → {:,} tokens".format(*span.tokens)


def duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    return f"{seconds:.1f} s"


def stable_lines(tree: Tree) -> Iterator[str]:
    """Without ids or times. Siblings that ran at once may start in either order, so they are sorted."""
    shapes: dict[Span, list[tuple[int, str]]] = {}
    rootless = adrift(tree)
    walked = list(tree.walk())
    for depth, span in reversed(walked):
        marks = [outcome(span), "orphan" if span in rootless else ""]
        shapes[span] = [(depth, one_line(span.name) + "".join(f" ({mark})" for mark in marks if mark))]
        children = [child for child in tree.children(span) if child in shapes and child is not span]
        for run in _concurrent_runs(children):
            for shape in sorted(shapes.pop(child) for child in run):
                shapes[span] += shape
    rows = (row for _, span in walked for row in shapes.get(span, ()))
    return (branch + name for branch, name in branches(rows))


def _concurrent_runs(siblings: list[Span]) -> list[list[Span]]:
    runs: list[list[Span]] = []
    busy_until = -1
    for span in siblings:
        if span.start >= busy_until:
            runs.append([])
        runs[-1].append(span)
        busy_until = max(busy_until, span.end)
    return runs
