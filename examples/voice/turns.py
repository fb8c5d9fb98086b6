"""The root span of each turn. A page cannot be relied on to end a span, so the server holds it.

`begin` answers with a stream that stays open, and whose first event has the headers for the page's A2A calls.
`end` ends the span, once the audio has played or was stopped. If the stream closes first, the tab is gone,
and the span ends as cancelled.
"""

import asyncio
import json
import secrets
from collections.abc import AsyncIterator
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Request
from opentelemetry import propagate, trace
from pydantic import BaseModel, Field
from sse_starlette import EventSourceResponse

import onetree
from onetree.analysis.text import branches, outcome
from onetree.own_traces import langfuse_project, stored_tree
from onetree.settings import Settings
from onetree.tracing import keys
from onetree.tracing.propagation import to_peer

_NOT_TRACED = "This turn was not traced. Check OTEL_TRACES_SAMPLER and OTEL_SDK_DISABLED."
_tracer = trace.get_tracer("onetree.voice")


class Beginning(BaseModel):
    session: Annotated[str, Field(pattern=r"^[\w-]{1,100}$")]
    question: str = ""


class Ending(BaseModel):
    answer: str = ""
    error: str = ""
    stopped: bool = False


class Turns:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._open: dict[str, tuple[trace.Span, asyncio.Event]] = {}
        self._project: str | None = None
        self.router = APIRouter()
        self.router.post("/turns")(self.begin)
        self.router.post("/turns/{turn_id}")(self.end)

    async def begin(self, beginning: Beginning, request: Request) -> EventSourceResponse:
        async def hold() -> AsyncIterator[str]:
            headers: dict[str, str] = {}
            with onetree.session(beginning.session, user=request.user.display_name or "local"):
                span = _tracer.start_span("turn", attributes={keys.INPUT: beginning.question})
                propagate.inject(headers, to_peer(trace.set_span_in_context(span)))
            turn_id = secrets.token_hex(16)
            over = asyncio.Event()
            self._open[turn_id] = span, over
            try:
                yield json.dumps({"id": turn_id, "headers": headers})
                await over.wait()
            finally:
                self._close(turn_id, Ending(stopped=True))

        return EventSourceResponse(hold())

    async def end(self, turn_id: str, ending: Ending) -> dict[str, Any]:
        """Answers with the trace: its id, its page in Langfuse, and its tree or why there is none."""
        span = self._close(turn_id, ending)
        if not span:
            raise HTTPException(404, "There is no such turn, or it has ended.")
        if not span.get_span_context().trace_flags.sampled:
            return {"rows": [], "note": _NOT_TRACED}
        trace_id = f"{span.get_span_context().trace_id:032x}"
        url, rows = await asyncio.gather(
            asyncio.to_thread(self._url, trace_id), asyncio.to_thread(self._rows, trace_id)
        )
        return {"id": trace_id, "url": url, "rows": rows, "note": "" if rows else self._why_no_rows()}

    def stop_all(self) -> None:
        for turn_id in list(self._open):
            self._close(turn_id, Ending(stopped=True))

    def _close(self, turn_id: str, ending: Ending) -> trace.Span | None:
        if turn_id not in self._open:
            return None
        span, over = self._open.pop(turn_id)
        span.set_attribute(keys.OUTPUT, ending.answer)
        if ending.error:
            span.set_attribute(keys.ERROR_TYPE, "turn_failed")
            span.set_status(trace.StatusCode.ERROR, ending.error)
        elif ending.stopped:
            span.set_attribute(keys.CANCELLED, True)
        span.end()
        over.set()
        return span

    def _url(self, trace_id: str) -> str | None:
        self._project = self._project or langfuse_project(self._settings)
        return self._project and f"{self._project}/traces/{trace_id}"

    def _why_no_rows(self) -> str:
        if not self._settings.store:
            return "The tree is drawn from the store, which is off. Unset ONETREE_STORE to see it here."
        return "The store does not have this trace. Run `onetree doctor` to learn why."

    def _rows(self, trace_id: str) -> list[dict[str, Any]]:
        tree = stored_tree(self._settings, trace_id)
        first = min((span.start for span in tree.spans), default=0)
        return [
            {
                "label": branch + span.name,
                "start": (span.start - first) / 1e6,
                "end": (span.end - first) / 1e6,
                "outcome": outcome(span),
            }
            for branch, span in branches(tree.walk())
        ]
