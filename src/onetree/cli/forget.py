"""`onetree forget`: shows what is stored of a user or a session, asks, and deletes it."""

import asyncio
import os
import sqlite3
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import typer

from onetree.analysis.text import counted, label
from onetree.cli import installs
from onetree.cli.logs import complain
from onetree.collect import erasure, held
from onetree.environment import load_tracing_settings
from onetree.errors import Problem, UsageProblem
from onetree.export import langfuse_api, store
from onetree.export.erasure import Subject, rewrite
from onetree.tracing import sessions
from onetree.tracing.policy.pseudonyms import KEY_VARIABLE, pseudonym
from onetree.tracing.policy.redaction.plain import MASK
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
            rewrite(file)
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
    if given == MASK:
        raise UsageProblem(f"{MASK} stands for any id that was masked, so it names nobody.")
    ids = tuple(filter(None, (given, pseudonym(given))))
    return Subject("session" if user is None else "user", ids)


class _Search:
    def __init__(self, settings: TracingSettings, subject: Subject) -> None:
        self._settings = settings
        self._subject = subject
        self._places: list[erasure.Place] = []
        self._traces = erasure.Traces()
        self.found: list[_Found] = []
        self.files: list[Path] = []
        """The SQLite files that may hold deleted text."""
        self.notes: list[str] = []
        """What may be the subject's, and is left because that is not certain."""
        self.troubles: list[str] = []

    def look_everywhere(self, *, in_langfuse: bool) -> None:
        """Spans move from the collector to the store, and on to Langfuse. Deleting follows that order."""
        home = self._settings.home
        for name, kind in ((held.FILE_NAME, erasure.HeldSpans), (store.FILE_NAME, erasure.StoredSpans)):
            if (home / name).is_file():
                with self.reaching(str(home / name)):
                    self._places.append(kind(home))
                    self.files.append(home / name)
        with self.reaching(f"the traces in {home}"):
            self._in_traces()
        for name, look in (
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

    def _in_traces(self) -> None:
        def delete() -> None:
            self._traces = erasure.delete(self._places, self._subject)

        found = self._traces = erasure.find(self._places, self._subject)
        what = counted(len(found.whole), "trace")
        if found.shared:
            what += f", and its own spans in {counted(len(found.shared), 'shared trace')}"
        if found.places:
            self.found.append(_Found(" and ".join(sorted(map(str, found.places))), what, delete))
        for trace_id, shared in sorted(found.shared.items()):
            others = counted(len(shared.other_labels), f"other {self._subject.kind}")
            if self._subject.kind == "session":  # An agent that was not told the session has made up its own.
                others += f": {', '.join(sorted(map(label, shared.other_labels)))}"
            self.notes.append(f"Trace {trace_id}: the spans of {others}.")
        for place in self._places:
            if isinstance(place, erasure.StoredSpans):
                self._note_unnamed(place)

    def _note_unnamed(self, place: erasure.StoredSpans) -> None:
        unnamed = place.count_unnamed(self._subject)
        file = place.file.path
        kind = self._subject.kind
        if unnamed.unlabelled and kind == "user":
            self.notes.append(f"{file}: {counted(unnamed.unlabelled, 'trace')} with no user. Try --session.")
        if unnamed.masked:
            self.notes.append(f"{file}: {counted(unnamed.masked, 'trace')} whose {kind} is {MASK}.")
        has_key = len(self._subject.ids) > 1
        if unnamed.pseudonymous and not (has_key and self._traces.places):
            self.notes.append(
                f"{file}: {counted(unnamed.pseudonymous, 'trace')} whose {kind} has a pseudonym. Check that "
                f"{KEY_VARIABLE}, or else LANGFUSE_SECRET_KEY, is the same here as where the agents run."
            )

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
        if counts.tasks or counts.conversations or counts.turns:
            what = f"{counted(counts.tasks, 'task')} and {counted(counts.conversations, 'conversation')}"
            if counts.turns:
                what += f", and its own {counted(counts.turns, 'turn')} in shared conversations"
            self.found.append(
                _Found(place, what, lambda: asyncio.run(rows.delete_rows(address, self._subject)))
            )
        if counts.running:
            self.troubles.append(
                f"{place} has {counted(counts.running, 'task')} still at work. Let it end first."
            )
        if counts.turns:
            self.notes.append(
                "What others' later turns in the shared conversations repeat. Their traces have the earlier "
                "turns as the model's input."
            )
        if counts.mixed:
            self.notes.append(
                f"{place}: {counted(counts.mixed, 'row')} of tasks and conversations in which the text of "
                f"several {self._subject.kind}s cannot be told apart."
            )
        if counts.unlabelled:
            self.notes.append(
                f"{place}: {counted(counts.unlabelled, 'row')} of tasks and conversations with no "
                f"{self._subject.kind}. Such rows go after ONETREE_RETENTION_DAYS."
            )

    def _in_page(self, file: Path) -> None:
        page = file.read_bytes()
        if any(each.encode() in page for each in (*self._traces.whole, *self._traces.shared)):
            self.found.append(_Found(str(file), "the page of one of those traces", file.unlink))

    def _in_history(self, file: Path) -> None:
        if file.stat().st_size:
            self.notes.append(f"{file}: the lines typed in the chat, which do not say whose they are.")

    def _in_langfuse(self) -> None:
        """Langfuse deletes only whole traces."""
        field = f"{self._subject.kind}Id"
        there: set[str] = set()
        for each in self._subject.ids:
            there |= langfuse_api.trace_ids(self._settings, {field: each})
        shared = there & self._traces.shared.keys()
        # Each of these costs a request, so the local stores answer where they can.
        for trace_id in there - self._traces.whole - shared:
            if langfuse_api.values_in_trace(self._settings, trace_id, field).difference(self._subject.ids):
                shared.add(trace_id)

        def wanted() -> list[str]:
            """The local traces count too, since they may be on their way there."""
            return sorted((there | self._traces.whole) - shared)

        def delete() -> None:
            langfuse_api.delete_traces(self._settings, wanted())

        if shared:
            self.notes.append(f"Langfuse: traces that have others' spans too: {', '.join(sorted(shared))}")
        if wanted():
            self.found.append(_Found("Langfuse", counted(len(wanted()), "trace"), delete))
