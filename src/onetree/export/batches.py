"""Chooses the spans of each request, so that one bad span holds up no others.

A batch that the backend refuses is halved until one span is at fault, and batches double again after it.

A 500 may mean a bad span or an outage, so it never costs a span. To tell which it is, a few spans are tried
alone. If they all fail, it is an outage. If one is taken, the backend is up, and halving finds the bad span.
A span that gets a 500 on its own is set aside, and is tried again whenever nothing else waits.
"""

from collections.abc import Sequence

from onetree.export.store import MAX_SPANS, Store, Unsent

MAX_BATCH = 3_000_000
"""Bytes. Langfuse Cloud takes 5 MB a request, and the mapping adds a little."""
_MAX_PROBES = 3
"""How many spans are tried alone after a 500, before it counts as an outage."""
_MAX_FAILURES = 16
"""More 500s in a row than it takes to halve a batch down to one span may be a new outage."""
_MAX_FAILED_PROBES = 64

Batch = Sequence[Unsent]


class Batches:
    """For one destination and one store."""

    def __init__(self, destination: str) -> None:
        self._destination = destination
        self._failed_probes: set[int] = set()
        """These failed alone, but perhaps in an outage. They join the others once any span is taken."""
        self._bad_spans: dict[int, None] = {}
        """These failed alone while the backend was up. They are tried again in this order."""
        self._unmarked: list[int] = []
        """These were taken, but the store could not be told yet."""
        self.begin_round()

    def begin_round(self) -> None:
        self._size = MAX_SPANS
        self._failures_left = self._probes = 0
        if len(self._failed_probes) > _MAX_FAILED_PROBES:
            self._failed_probes.clear()

    @property
    def may_be_outage(self) -> bool:
        return bool(self._failed_probes)

    def fresh(self, store: Store) -> Batch:
        """The next batch of spans that are not set aside.

        After a 500 it is a probe of one span. Bad spans often come in a row, so probes are by turns the
        newest span and the oldest.
        """
        return store.unsent(
            self._destination,
            MAX_BATCH,
            limit=1 if self._probes else self._size,
            skip=self._failed_probes | self._bad_spans.keys(),
            newest_first=self._probes % 2 == 1,
        )

    def one_set_aside(self, store: Store) -> Batch:
        while self._failed_probes or self._bad_spans:
            if self._failed_probes:
                span = self._failed_probes.pop()
            else:
                span = next(iter(self._bad_spans))
            batch = store.unsent_span(self._destination, span)
            if batch:
                return batch
            self._bad_spans.pop(span, None)
        return []

    def taken(self, batch: Batch) -> None:
        self._size = min(self._size * 2, MAX_SPANS)
        self._failures_left = _MAX_FAILURES
        self._probes = 0
        self._failed_probes.clear()
        self._bad_spans.pop(batch[0].id, None)
        self._unmarked += [span.id for span in batch]

    def mark_sent(self, store: Store) -> None:
        if self._unmarked:
            store.mark_sent(self._destination, self._unmarked)
            self._unmarked.clear()

    def halve(self, batch: Batch) -> None:
        self._size = max(len(batch) // 2, 1)

    def failed(self, batch: Batch) -> bool:
        """Take note of a 500, and say whether it is worth going on. In an outage it is not."""
        backend_is_up = self._failures_left > 0
        if len(batch) == 1:
            span = batch[0].id
            if backend_is_up or span in self._bad_spans:
                # It goes to the back, so that the other bad spans are tried again before it.
                self._bad_spans.pop(span, None)
                self._bad_spans[span] = None
            else:
                self._failed_probes.add(span)
        if backend_is_up:
            self._failures_left -= 1
            self.halve(batch)
        else:
            self._probes += 1
        return self._probes <= _MAX_PROBES
