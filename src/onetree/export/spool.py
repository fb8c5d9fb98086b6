"""Where encoded spans wait: in the store on disk, or in memory while that cannot be used."""

import logging
import sqlite3
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from filelock import Timeout

from onetree.errors import Problem
from onetree.export.store import Store, Waiting

log = logging.getLogger(__name__)

STORE_ERRORS = (sqlite3.Error, OSError, Problem)
_MEMORY_MB = 64


class Spool:
    def __init__(self, home: Path | None, *, max_bytes: float, max_age: float, is_exported: bool) -> None:
        self._home = home
        self._max_bytes = max_bytes
        self._max_age = max_age
        self._is_exported = is_exported
        self._told = False
        self.disk: Store | None = None
        self.start_anew()
        self._open()

    def start_anew(self) -> None:
        """A fork shares the disk. What waits in memory is its parent's to send."""
        self.memory: Store | None = None
        self.deleted: Store | None = None
        """A deleted store whose unsent spans have not been saved yet."""
        self.losses = self._dropped_from_memory = 0

    @property
    def stores(self) -> list[Store]:
        return [store for store in (self.memory, self.disk) if store]

    def add(self, spans: Sequence[Waiting], wait: float = 2) -> bool:
        """Keep the spans, in memory if need be. Says whether the disk gave no trouble."""
        disk = self.disk
        try:
            if disk:
                disk.add(spans, wait)
            else:
                self._add_to_memory(spans)
        except STORE_ERRORS as error:
            self.report(error)
            self._add_to_memory(spans)
            return False
        return True

    def limit_memory(self) -> None:
        if self.memory:
            dropped = self.memory.prune(_MEMORY_MB << 20, self._max_age)
            self.losses += dropped
            self._dropped_from_memory += dropped

    def tell_memory_losses(self) -> None:
        """In a long outage spans are dropped all the time, so they are told in sums."""
        dropped = self._dropped_from_memory
        if dropped:
            self._dropped_from_memory = 0
            message = (
                "Spans may wait in memory up to %d MB, so %d unsent spans were dropped. Mend the export."
            )
            log.warning(message, _MEMORY_MB, dropped)

    def limit_disk(self) -> None:
        if not self.disk:
            self._open()
            return
        dropped = self.disk.prune(self._max_bytes, self._max_age)
        if dropped:
            self.losses += dropped
            log.warning(
                "The trace store reached its limit and dropped %d unsent spans. "
                "Mend the export, or raise ONETREE_STORE_MAX_MB or ONETREE_RETENTION_DAYS.",
                dropped,
            )

    def replace_if_deleted(self) -> None:
        """The deleted file can still be read through its open connection, so its unsent spans are saved."""
        if not self.deleted and self.disk and self.disk.is_deleted():
            self.deleted = self.disk
            self.disk = None
            log.warning("The trace store in %s was deleted, with its traces. It is made anew.", self._home)
            self._open()
        old = self.deleted
        if old:
            try:
                for spans in old.take_unsent():
                    self.add(spans)
            except Timeout:  # A request is under way. Its spans must not be sent a second time.
                return
            except STORE_ERRORS as error:
                self.losses += 1
                log.warning("Any unsent spans in the deleted trace store are lost (%s).", error)
            self.deleted = None
            old.close()

    def count_only_in_memory(self) -> int:
        """How many unsent spans an exit would lose."""
        count = 0
        for store in filter(None, (self.memory, self.deleted)):
            with suppress(*STORE_ERRORS):
                count += store.count_unsent()
        return count

    def report(self, error: Exception) -> None:
        if not self._told:
            self._told = True
            if self._is_exported:
                fate = "wait in memory to be sent"
            else:
                fate = "are lost, as no export is set up"
            message = "Cannot use the trace store in %s (%s). Spans that it cannot take %s."
            log.warning(message, self._home, error, fate)

    def _add_to_memory(self, spans: Sequence[Waiting]) -> None:
        awaited = [span for span in spans if span.destinations]
        if awaited:
            self.memory = self.memory or Store(None)
            self.memory.add(awaited)
        if self._home:
            self.losses += len(spans) - len(awaited)

    def _open(self) -> None:
        try:
            if self._home:
                self.disk = Store(self._home)
        except STORE_ERRORS as error:
            self.report(error)
