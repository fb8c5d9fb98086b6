"""Chooses the spans of each request, so that one bad span holds up no others.

A batch that the backend refuses is halved until one span is at fault, and batches double again after it.

A 500 may mean a bad span or an outage, so it never costs a span. To tell which it is, a few spans are tried
alone. If they all fail, it is an outage. If one is taken, the backend is up, and halving finds the bad span.
A span that gets a 500 on its own is set aside, and is tried again whenever nothing else waits.
"""

from collections.abc import Sequence

from onetree.export.store import MAX_SPANS, Store

MAX_BATCH = 3_000_000
"""Bytes. Langfuse Cloud takes 5 MB a request, and the mapping adds a little."""
_WITNESSES = 3
_MAX_FAILURES = 16
"""More 500s in a row than it takes to halve a batch down to one span may be a new outage."""
_MAX_SUSPECTS = 64

Batch = Sequence[tuple[int, bytes]]


class Batches:
    """For one destination and one store."""

    def __init__(self, destination: str) -> None:
        self._destination = destination
        self._suspects: set[int] = set()
        """These failed alone, but perhaps in an outage. They join the others once any span is taken."""
        self._culprits: dict[int, None] = {}
        """These failed alone while the backend was up. They are tried again in this order."""
        self.begin_round()

    def begin_round(self) -> None:
        self._size = MAX_SPANS
        self._failures_left = self._doubts = 0
        if len(self._suspects) > _MAX_SUSPECTS:
            self._suspects.clear()

    @property
    def has_suspects(self) -> bool:
        return bool(self._suspects)

    def fresh(self, store: Store) -> Batch:
        """The next batch of spans that are not set aside. Witnesses come from both ends in turn."""
        return store.unsent(
            self._destination,
            MAX_BATCH,
            limit=1 if self._doubts else self._size,
            skip=self._suspects | self._culprits.keys(),
            newest_first=self._doubts % 2 == 1,
        )

    def one_set_aside(self, store: Store) -> Batch:
        while self._suspects or self._culprits:
            span = self._suspects.pop() if self._suspects else next(iter(self._culprits))
            if batch := store.unsent_span(self._destination, span):
                return batch
            self._culprits.pop(span, None)
        return []

    def taken(self, batch: Batch) -> None:
        self._size = min(self._size * 2, MAX_SPANS)
        self._failures_left, self._doubts = _MAX_FAILURES, 0
        self._suspects.clear()
        self._culprits.pop(batch[0][0], None)

    def halve(self, batch: Batch) -> None:
        self._size = max(len(batch) // 2, 1)

    def failed(self, batch: Batch) -> bool:
        """Take note of a 500, and say whether it is worth going on. In an outage it is not."""
        span, is_up = batch[0][0], self._failures_left > 0
        if len(batch) == 1 and (is_up or span in self._culprits):
            self._culprits.pop(span, None)
            self._culprits[span] = None
        elif len(batch) == 1:
            self._suspects.add(span)
        if is_up:
            self._failures_left -= 1
            self.halve(batch)
        else:
            self._doubts += 1
        return self._doubts <= _WITNESSES
