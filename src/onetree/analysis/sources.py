"""What a SOURCE on the command line stands for: a stored trace, a Langfuse address, a file, or `-`."""

import re
import sqlite3
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Literal, NamedTuple
from urllib.parse import parse_qs, unquote, urlsplit

from onetree.analysis.calls import is_whole
from onetree.analysis.formats import files, langfuse
from onetree.analysis.monocle import in_usual_terms
from onetree.analysis.tree import Tree
from onetree.errors import Problem, UsageProblem
from onetree.export.otlp import from_otlp
from onetree.export.store import FILE_NAME, Store
from onetree.tracing.span import Span
from onetree.urls import is_under

_ID = re.compile(r"(?:0x)?([0-9a-f]{1,32})")
_TRACE_PATH = re.compile(r"/traces?/([^/]+)/?$")
_WAITS = (1, 2, 3, 4)
"""Seconds between reads of a trace that is still arriving. Langfuse's free plan allows 30 reads a minute."""
_SETTLED_SECONDS = 60


class Source(NamedTuple):
    name: str
    place: Literal["store", "langfuse", "file"]
    tree: Tree


def load(source: str | None) -> Source:
    """Without a source, the latest trace in the store."""
    text = (source or "").strip()
    if source is not None and not text:
        raise UsageProblem(
            "SOURCE is blank. Give a trace id, a Langfuse URL, a file, or - for standard input."
        )
    if text == "-":
        return Source("standard input", "file", Tree(files.read(sys.stdin.buffer, "Standard input")))
    if text.lower().startswith(("http://", "https://")):
        return _from_langfuse(text)
    found = _ID.fullmatch(text.lower())
    if source is None or (found and not Path(text).is_file()):
        return _from_store(found[1] if found else None)
    return _from_file(Path(source).expanduser())


def trace_id_of(text: str) -> str:
    """From a whole id, the start of a stored trace's id, or a Langfuse URL. Langfuse is not asked."""
    text = text.strip()
    if text.lower().startswith(("http://", "https://")):
        text = _trace_id_in(text)
    found = _ID.fullmatch(text.lower())
    if not found:
        raise UsageProblem("TRACE must be a trace's id, its start, or its Langfuse URL. See `onetree list`.")
    if len(found[1]) == 32:
        return found[1]
    return _from_store(found[1]).tree.spans[0].trace_id


@contextmanager
def opened_store() -> Iterator[Store]:
    """The local store. Looking at one that does not exist leaves nothing on disk."""
    from onetree.environment import load_tracing_settings  # Reading a file needs no settings.

    home = load_tracing_settings().home
    try:
        with closing(Store(home if (home / FILE_NAME).exists() else None)) as store:
            yield store
    except sqlite3.Error as error:
        raise Problem(
            f"Cannot read {home / FILE_NAME} ({error}). Move it away, or check ONETREE_HOME."
        ) from error


def stored(store: Store, trace_id: str) -> Tree:
    return Tree(map(in_usual_terms, from_otlp(store.trace(trace_id))))


def span_in(tree: Tree, text: str) -> Span:
    """The span whose id is `text`, or starts with it."""
    wanted = text.strip().lower().removeprefix("0x")
    found = [span for span in tree.spans if wanted and span.id.lower().startswith(wanted)]
    found = [span for span in found if len(span.id) == len(wanted)] or found
    if len(found) != 1:
        how_many = "Several spans' ids start" if found else "No span's id starts"
        raise UsageProblem(f"{how_many} with {text.strip()!r}. Add --ids instead of --span to see them.")
    return found[0]


def nearby_spans(source: Source) -> list[Span]:
    """The spans of the traces that were stored at the same time as this one."""
    if source.place != "store":
        return []
    with opened_store() as store:
        others = store.beside(source.tree.spans[0].trace_id, limit=50)
        return [span for trace_id in others for span in stored(store, trace_id).spans]


def _from_store(prefix: str | None) -> Source:
    with opened_store() as store:
        if prefix:
            found = store.starting_with(prefix, limit=4)
        else:
            found = store.latest(1)
        if len(found) > 1:
            raise UsageProblem(
                f"Several traces start with {prefix}, such as {', '.join(found)}. Give more of it."
            )
        for trace_id in found:
            tree = stored(store, trace_id)
            if tree.spans:
                return Source(f"trace {trace_id}", "store", tree)
    if prefix:
        raise Problem(f"No stored trace starts with {prefix}, and no file has that name. See `onetree list`.")
    raise Problem("No traces are stored yet. Run `onetree demo`, or name a file or a Langfuse URL.")


def _from_file(path: Path) -> Source:
    try:
        if path.stat().st_size > files.MAX_BYTES:
            raise files.too_large(str(path))
        with path.open("rb") as stream:
            return Source(path.name, "file", Tree(files.read(stream, str(path))))
    except OSError as error:
        raise UsageProblem(f"Cannot read {path}: {error.strerror}.") from error


def _from_langfuse(url: str) -> Source:
    from onetree.environment import load_tracing_settings
    from onetree.export import langfuse_api

    settings = load_tracing_settings()
    if not settings.langfuse_public_key:
        raise UsageProblem(
            "To read a Langfuse URL, set LANGFUSE_PUBLIC_KEY, LANGFUSE_SECRET_KEY and LANGFUSE_BASE_URL. "
            "Or download the trace there, and name the file."
        )
    # The address only supplies the id. Requests go to the configured host, whatever it says.
    if not is_under(url, settings.langfuse_url):
        raise UsageProblem(
            f"That address is not at {settings.langfuse_url}, the only place that your keys are sent to. "
            "Set LANGFUSE_BASE_URL and the keys for it, or download the trace and name the file."
        )
    trace_id = _trace_id_in(url)
    before = 0
    for wait in (*_WAITS, 0):
        tree = Tree(map(langfuse.span, langfuse_api.observations(settings, trace_id)))
        old = tree.spans and max(span.end for span in tree.spans) / 1e9 < time.time() - _SETTLED_SECONDS
        # No one sign shows that all spans have arrived, so two of three must agree.
        signs = [bool(old), is_whole(tree), len(tree.spans) == before]
        if signs.count(True) >= 2:
            break
        before = len(tree.spans)
        time.sleep(wait)
    if not tree.spans:
        raise Problem(
            f"Langfuse has no trace {trace_id} after {sum(_WAITS)} s. "
            "Check that the keys are its project's, and run `onetree flush`."
        )
    return Source(f"trace {trace_id}", "langfuse", tree)


def _trace_id_in(url: str) -> str:
    parts = urlsplit(url)
    query = parse_qs(parts.query)
    found = _TRACE_PATH.search(parts.path)
    if found:
        return unquote(found[1])
    # Langfuse names a trace in the query when it is open beside a list.
    given = query.get("traceId") or query.get("peek")
    if given:
        return given[0]
    raise UsageProblem("That address names no trace. Open one in Langfuse: it ends in /traces/ID.")
