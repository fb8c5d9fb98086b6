"""Reads a `held.db` of format 1, whose tables stay beside those of format 2 until they are empty.

A parcel has spans of one trace and one origin: a line for each span, and a JSON list of their bodies.
A ledger lists spans that were sent or dropped. Ledgers after the witness's `confirmed` belong to a move that
was cut short. The move took place if `traces.db` has more copies of the witness's span than it had before.
"""

import json
import struct
from base64 import b64decode
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from itertools import starmap
from pathlib import Path
from typing import Any, NamedTuple

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1 import trace_pb2

from onetree.collect import groups
from onetree.collect.groups import MEMBER, Body, Group, Siblings
from onetree.export.otlp import from_message, from_otlp
from onetree.export.store import Store
from onetree.export.store_file import StoreFile
from onetree.tracing.span import Event, Link, Span

_OF_A_TRACE = "trace BLOB NOT NULL REFERENCES traces ON DELETE CASCADE"
TABLES = (
    "CREATE TABLE traces (id BLOB PRIMARY KEY, last REAL NOT NULL, oldest REAL, due REAL,"
    " weight INTEGER NOT NULL) WITHOUT ROWID",
    f"CREATE TABLE parcels (id INTEGER PRIMARY KEY, {_OF_A_TRACE}, origin BLOB NOT NULL,"
    " mark INTEGER NOT NULL, lines BLOB NOT NULL, bodies BLOB NOT NULL, weight INTEGER NOT NULL,"
    " arrived REAL NOT NULL)",
    f"CREATE TABLE ledgers (id INTEGER PRIMARY KEY, {_OF_A_TRACE}, decided BLOB NOT NULL,"
    " sent TEXT NOT NULL)",
    "CREATE TABLE witness (trace TEXT NOT NULL, data BLOB NOT NULL, count INTEGER NOT NULL,"
    " confirmed INTEGER NOT NULL)",
)
_LINE = struct.Struct("<8s2x8sxQxQI")
"""A span's id, its parent's id, its start, its end, and the number of its body."""


class Trace(NamedTuple):
    id: bytes
    last: float
    groups: list[tuple[Group, Body | None]]
    """Each with its body, unless its spans were sent."""


def traces(file: StoreFile, home: Path) -> Iterator[Trace]:
    """The caller deletes each trace from `traces_1`. After the last one, the old tables are dropped."""
    if not _rows(file, "SELECT 1 FROM sqlite_master WHERE name = 'traces_1'"):
        return
    with closing(Store(home)) as store:
        _finish_move(file, store)
        for trace_id, last in _rows(file, "SELECT id, last FROM traces_1"):
            decided: set[bytes] = set()
            sent: set[bytes] = set()
            for ids, by_id in _rows(file, "SELECT decided, sent FROM ledgers WHERE trace = ?", trace_id):
                decided.update(ids[start : start + 8] for start in range(0, len(ids), 8))
                sent.update(map(bytes.fromhex, json.loads(by_id)))
            _mark_as_collected(store, trace_id, decided)
            found: list[tuple[Group, Body | None]] = []
            for parcel in _rows(file, "SELECT origin, lines, bodies FROM parcels WHERE trace = ?", trace_id):
                found += _groups(trace_id, parcel, decided, sent)
            yield Trace(trace_id, last, found)
    with file.writing() as db:
        for table in ("witness", "ledgers", "parcels", "traces_1"):
            db.execute(f"DROP TABLE {table}")


def _finish_move(file: StoreFile, store: Store) -> None:
    for trace_id, data, copies_before, confirmed in _rows(file, "SELECT * FROM witness"):
        copies = _rows(store.file, "SELECT id FROM spans WHERE trace_id = ? AND data = ?", trace_id, data)
        with file.writing() as db:
            if len(copies) <= copies_before:
                db.execute("DELETE FROM ledgers WHERE id > ?", (confirmed,))
            db.execute("DELETE FROM witness")


def _mark_as_collected(store: Store, trace_id: bytes, decided: set[bytes]) -> None:
    rows = _rows(store.file, "SELECT id, data FROM spans WHERE trace_id = ?", trace_id.hex())
    ids = [(row_id,) for row_id, data in rows if bytes.fromhex(from_otlp(data)[0].id) in decided]
    with store.file.writing() as db:
        db.executemany("UPDATE spans SET is_collected = 1 WHERE id = ?", ids)


def _groups(
    trace_id: bytes, parcel: tuple[bytes, bytes, bytes], decided: set[bytes], sent: set[bytes]
) -> Iterator[tuple[Group, Body | None]]:
    resource_spans, lines, bodies_json = parcel
    request = ExportTraceServiceRequest()
    request.resource_spans.add().MergeFromString(resource_spans)
    origin = request.SerializeToString()
    bodies = json.loads(bodies_json)

    alike = defaultdict(list)
    for span_id, parent_id, start, end, number in _LINE.iter_unpack(lines):
        member = MEMBER.pack(span_id, start, end)
        alike[number, parent_id, span_id in decided, span_id in sent].append(member)
    for (number, parent_id, is_decided, is_sent), members in alike.items():
        message = trace_pb2.Span()
        if isinstance(bodies[number], str):  # The library's spans were held as OTLP, and none was dropped.
            message.ParseFromString(b64decode(bodies[number]))
            span = from_message(message, groups.origin_from(origin))
            is_sent = is_decided
        else:
            span = _foreign_span(bodies[number])
        span.trace_id = trace_id.hex()
        siblings = Siblings(span.name, groups.parent_id_from(parent_id), members)
        group = groups.to_group(span, [siblings], message.flags, is_noise=False)
        body = None
        if not is_sent:
            body = groups.to_body(origin, span)
        yield group._replace(is_waiting=not is_decided), body


def _foreign_span(body: list[Any]) -> Span:
    """It was held corrected, with a note of what that had changed.

    What the rules saw in it is left out, because the default rules of that time had other conditions.
    """
    name, kind, scope, attributes, events, links, error, ok, _, changes = body
    if changes:
        attributes = {key: value for key, value in attributes.items() if key not in changes["added"]}
        attributes |= changes["removed"]
        error = changes["error"]
    return Span(
        trace_id="",
        id="",
        parent_id=None,
        name=name,
        start=0,
        end=0,
        kind=kind,
        scope=scope,
        attributes=attributes,
        events=tuple(map(Event._make, events)),
        links=tuple(starmap(Link, links)),
        error=error,
        ok=ok,
    )


def _rows(file: StoreFile, query: str, *values: object) -> list[Any]:
    with file.reading() as db:
        return db.execute(query, values).fetchall()
