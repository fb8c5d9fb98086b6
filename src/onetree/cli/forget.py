"""`onetree forget`: shows what is stored of a user or a session, asks, and deletes it."""

import asyncio
import os
import sqlite3
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import typer

from onetree.analysis.text import counted
from onetree.cli import installs
from onetree.cli.logs import complain
from onetree.collect import held
from onetree.environment import load_tracing_settings
from onetree.errors import Problem, UsageProblem
from onetree.export import erasure, langfuse_api
from onetree.export.erasure import Subject
from onetree.export.store import FILE_NAME, Store
from onetree.tracing import sessions
from onetree.tracing.policy.pseudonyms import pseudonym
from onetree.tracing.settings import TracingSettings


class _Found(NamedTuple):
    place: str
    what: str
    delete: Callable[[], object]


def forget(user: str | None, session: str | None, *, in_langfuse: bool, is_confirmed: bool) -> int:
    """The exit code is 1 if anything was out of reach."""
    settings = load_tracing_settings()
    subject = _subject(user, session)
    if in_langfuse and not settings.langfuse_public_key:
        raise UsageProblem("--langfuse needs LANGFUSE_PUBLIC_KEY, LANGFUSE_SECRET_KEY and LANGFUSE_BASE_URL.")
    search = _Search(settings, subject)
    search.look_everywhere(in_langfuse=in_langfuse)

    print(f"Of that {subject.kind}:" if search.found else f"Nothing of that {subject.kind} was found.")
    for found in search.found:
        print(f"  {found.place}: {found.what}")
    if search.notes:
        print("Not deleted:", *search.notes, sep="\n  ")
    if search.found and not is_confirmed:
        if not sys.stdin.isatty():
            raise UsageProblem("Nothing was deleted, as there is no terminal to ask at. Pass --yes.")
        typer.confirm("Delete it for good?", abort=True)

    for found in search.found:
        with search.reaching(found.place):
            found.delete()
            print(f"Deleted from {found.place}.")
    # Also when nothing was found, since a store may have passed the text on, or a run may have been cut off.
    for file in search.files:
        with search.reaching(f"the deleted text in {file}"):
            erasure.rewrite(file)
    for trouble in search.troubles:
        complain(trouble)
    if search.troubles:
        complain("The job is not finished. It is safe to run this command again.")
    return int(bool(search.troubles))


def _subject(user: str | None, session: str | None) -> Subject:
    if (user is None) == (session is None):
        raise UsageProblem("Give either --user or --session.")
    given = (user or session or "").strip()
    if not sessions.is_valid(given):
        raise UsageProblem(f"An id is printable text of 1 to {sessions.MAX_LENGTH} characters.")
    if given == "[redacted]":
        raise UsageProblem("[redacted] stands for any id that was masked, so it names nobody.")
    ids = tuple(filter(None, (given, pseudonym(given))))
    return Subject("session" if user is None else "user", ids)


class _Search:
    def __init__(self, settings: TracingSettings, subject: Subject) -> None:
        self._settings = settings
        self._subject = subject
        self._spans = erasure.StoredSpans()
        self.found: list[_Found] = []
        self.files: list[Path] = []
        """The SQLite files that may hold deleted text."""
        self.notes: list[str] = []
        """What may be the subject's, and is left because that is not certain."""
        self.troubles: list[str] = []

    def look_everywhere(self, *, in_langfuse: bool) -> None:
        """Spans move from the collector to the store, and on to Langfuse. Deleting follows that order."""
        home = self._settings.home
        for name, look in (
            (held.FILE_NAME, self._in_held_spans),
            (FILE_NAME, self._in_traces),
            ("agents.db", self._in_agents_file),
            ("last-trace.html", self._in_page),
            ("history", self._in_history),
        ):
            if (home / name).is_file():
                with self.reaching(str(home / name)):
                    look(home / name)
        address = os.environ.get("ONETREE_DATABASE_URL", "").strip()
        if address:
            with self.reaching("ONETREE_DATABASE_URL"):
                self._in_database("ONETREE_DATABASE_URL", address)
        if in_langfuse:
            with self.reaching("Langfuse"):
                self._in_langfuse()
        elif self._settings.langfuse_public_key:
            self.notes.append("The traces in Langfuse. To delete them too, add --langfuse.")

    @contextmanager
    def reaching(self, place: str) -> Iterator[None]:
        """Trouble with one place does not keep the others from being cleared."""
        try:
            yield
        except (Problem, sqlite3.Error, OSError) as error:
            self.troubles.append(f"Could not reach {place}: {error}")

    def _in_held_spans(self, file: Path) -> None:
        self.files.append(file)
        if self._subject.kind == "user":
            traces = held.traces_of(file.parent, users=self._subject.ids)
        else:
            traces = held.traces_of(file.parent, sessions=self._subject.ids)
        if traces:
            delete = partial(held.forget, file.parent, traces)
            self.found.append(_Found(str(file), counted(len(traces), "trace"), delete))

    def _in_traces(self, file: Path) -> None:
        def delete() -> None:
            with closing(Store(file.parent)) as store:  # More spans may have come while the user was asked.
                erasure.delete_spans(store, erasure.find_spans(store, self._subject))

        with closing(Store(file.parent)) as store:
            self.files.append(file)
            self._spans = erasure.find_spans(store, self._subject)
            without_user = erasure.count_traces_without_user(store) if self._subject.kind == "user" else 0
        what = counted(len(self._spans.whole_traces), "trace")
        if self._spans.shared_traces:
            what += f", and its own spans in {counted(len(self._spans.shared_traces), 'shared trace')}"
        if self._spans.whole_traces or self._spans.shared_traces:
            self.found.append(_Found(str(file), what, delete))
        if without_user:
            self.notes.append(f"{file}: {counted(without_user, 'trace')} with no user. Try --session.")

    def _in_agents_file(self, file: Path) -> None:
        self._in_database(str(file), f"sqlite:///{file}")

    def _in_database(self, place: str, address: str) -> None:
        if not installs.has_application():
            raise Problem("Only the whole application can read it, and this is the library alone.")
        from onetree.agents.storage import erasure as rows

        file = rows.sqlite_file(address)
        if file and not file.is_file():
            raise Problem(f"{file} does not exist.")
        if file and any(map(file.samefile, self.files)):
            return
        counts = asyncio.run(rows.count_rows(address, self._subject))
        if file:
            self.files.append(file)
        if counts.tasks or counts.conversations:
            what = f"{counted(counts.tasks, 'task')} and {counted(counts.conversations, 'conversation')}"
            self.found.append(
                _Found(place, what, lambda: asyncio.run(rows.delete_rows(address, self._subject)))
            )
        if counts.running:
            self.troubles.append(
                f"{place} has {counted(counts.running, 'task')} still at work. Let it end first."
            )
        if counts.unlabelled:
            self.notes.append(
                f"{place}: {counted(counts.unlabelled, 'row')} of tasks and conversations with no "
                f"{self._subject.kind}. Such rows go after ONETREE_RETENTION_DAYS."
            )

    def _in_page(self, file: Path) -> None:
        page = file.read_bytes()
        if any(each.encode() in page for each in (*self._spans.whole_traces, *self._spans.shared_traces)):
            self.found.append(_Found(str(file), "the page of one of those traces", file.unlink))

    def _in_history(self, file: Path) -> None:
        if file.stat().st_size:
            self.notes.append(f"{file}: the lines typed in the chat, which do not say whose they are.")

    def _in_langfuse(self) -> None:
        """Langfuse deletes only whole traces."""
        shared = self._spans.shared_traces.keys()
        traces = set(self._spans.whole_traces)  # Some may be on their way there.
        for label in self._subject.ids:
            traces |= langfuse_api.trace_ids(self._settings, {f"{self._subject.kind}Id": label})
        if traces & shared:
            self.notes.append(
                f"Langfuse: traces that have others' spans too: {', '.join(sorted(traces & shared))}"
            )
        if traces - shared:
            delete = partial(langfuse_api.delete_traces, self._settings, sorted(traces - shared))
            self.found.append(_Found("Langfuse", counted(len(traces - shared), "trace"), delete))
