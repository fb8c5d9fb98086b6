"""Watches the store, and tells which traces have become complete."""

from dataclasses import dataclass

from onetree.analysis.calls import is_whole
from onetree.analysis.sources import stored
from onetree.analysis.tree import Tree
from onetree.export.otlp import from_otlp
from onetree.export.store import Store

_AFTER_THE_ROOT = 3.0
"""The seconds of quiet after which a trace that has its root is given as it is, with its gaps."""
_WITHOUT_A_ROOT = 15 * 60.0
"""The same for a trace without one. A root ends last, so its question may only be a long one."""
_SPANS_AT_ONCE = 2000


@dataclass
class _Growing:
    last_span_at: float = 0
    has_root: bool = False


class Arrivals:
    """It starts at the end of the store. A trace that gets more spans after it was given is given again."""

    def __init__(self, store: Store) -> None:
        self._position = store.last_id()
        self._growing: dict[str, _Growing] = {}

    def completed(self, store: Store, now: float) -> list[Tree]:
        """The traces that are complete since the last call. `now` is in seconds, on any steady clock."""
        grown = self._read_new_spans(store, now)
        trees = []
        for trace_id, trace in list(self._growing.items()):
            is_quiet = now - trace.last_span_at > (_AFTER_THE_ROOT if trace.has_root else _WITHOUT_A_ROOT)
            if not is_quiet and not (trace.has_root and trace_id in grown):
                continue
            tree = stored(store, trace_id)
            if is_quiet or is_whole(tree):
                del self._growing[trace_id]
                if tree.spans:
                    trees.append(tree)
        return trees

    def _read_new_spans(self, store: Store, now: float) -> set[str]:
        grown = set()
        with store.file.reading() as db:
            # Ids are never used twice in one file, so a lower one shows that the store was made anew.
            (highest,) = db.execute("SELECT coalesce(max(seq), 0) FROM sqlite_sequence").fetchone()
            if highest < self._position:
                self._position = 0
            query = "SELECT id, trace_id, data FROM spans WHERE id > ? ORDER BY id LIMIT ?"
            rows = db.execute(query, [self._position, _SPANS_AT_ONCE]).fetchall()
        for position, trace_id, data in rows:
            trace = self._growing.setdefault(trace_id, _Growing())
            trace.last_span_at = now
            trace.has_root = trace.has_root or any(span.is_root for span in from_otlp(data))
            grown.add(trace_id)
            self._position = position
        return grown
