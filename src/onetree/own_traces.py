"""Where this process's finished traces are: in the store, and in Langfuse."""

import logging
import sqlite3
from contextlib import closing

from onetree.analysis.sources import stored
from onetree.analysis.tree import Tree
from onetree.errors import Problem
from onetree.export.store import Store
from onetree.pipeline import store_now
from onetree.tracing.settings import TracingSettings

log = logging.getLogger(__name__)


def stored_tree(settings: TracingSettings, trace_id: str) -> Tree:
    """Empty if there is no store. The outbox reports why."""
    store_now()
    try:
        with closing(Store(settings.home if settings.store else None)) as store:
            return stored(store, trace_id)
    except (OSError, sqlite3.Error, Problem):
        return Tree([])


def langfuse_project(settings: TracingSettings) -> str | None:
    """The project's address, or None if traces do not go to Langfuse. The sender reports any trouble."""
    if settings.langfuse_public_key and settings.langfuse_enabled and "otlp" in settings.exporters:
        from onetree.export.langfuse_api import project_url

        try:
            return project_url(settings)
        except Problem:
            log.debug("Langfuse named no project.", exc_info=True)
    return None
