"""For your tests: capture spans, assert that they form one tree, and snapshot it as text."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache

from onetree import pipeline
from onetree.analysis.text import stable_lines
from onetree.analysis.tree import Tree
from onetree.export.otlp import from_otlp, to_otlp
from onetree.tracing import keys
from onetree.tracing.processor import RecordProcessor
from onetree.tracing.span import Span

__all__ = ["Span", "assert_one_tree", "capture", "from_otlp", "render"]


class _Tap(RecordProcessor):
    def __init__(self) -> None:
        self.open: list[list[Span]] = []

    def on_record(self, span: Span) -> None:
        for captured in self.open:
            captured += from_otlp(to_otlp([span]))


@cache
def _tap() -> _Tap:
    tap = _Tap()
    pipeline.listen(tap)
    return tap


@contextmanager
def capture() -> Iterator[list[Span]]:
    """Collect this process's spans that end inside the block, filtered and redacted as they are exported.

    Call `onetree.setup()` first.
    """
    tap = _tap()
    captured = list[Span]()
    tap.open = [*tap.open, captured]
    try:
        yield captured
    finally:
        tap.open = [other for other in tap.open if other is not captured]


def assert_one_tree(spans: Iterable[Span]) -> None:
    """Fail unless the spans have one root, all hang from it, and agree on the session and the user."""
    __tracebackhide__ = True  # pytest then points at the caller.
    tree = Tree(spans)
    faults = []
    if len(tree.roots) != 1:
        faults.append(f"{len(tree.roots)} roots")
    adrift = len(tree.orphans) + len(tree.cycles)
    if adrift:
        faults.append(f"{adrift} spans that hang from no root")
    for key in (keys.SESSION, keys.USER):
        values = {str(span.attributes.get(key)) for span in tree.spans}
        if len(values) > 1:
            faults.append(f"several values of {key} ({', '.join(sorted(values))})")
    if faults:
        raise AssertionError(f"Expected one tree, but found {' and '.join(faults)}:\n{render(tree.spans)}")


def render(spans: Iterable[Span]) -> str:
    """The tree as text that is the same in every run: names, errors and cancellations, and no times."""
    return "".join(f"{line}\n" for line in stable_lines(Tree(spans)))
