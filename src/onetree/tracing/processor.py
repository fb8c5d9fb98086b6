"""Applies the policy to live spans: stamps the session at their start, and passes on a copy at their end."""

import sys
import threading
import time
from asyncio import CancelledError
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

from opentelemetry import baggage, trace
from opentelemetry.context import Context
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, Span, SpanProcessor
from opentelemetry.trace import SpanContext, SpanKind, Status, StatusCode

from onetree.tracing import keys, langfuse_sdk, sessions
from onetree.tracing.boundary import Boundary
from onetree.tracing.conventions import operation
from onetree.tracing.default_rules import default_rules
from onetree.tracing.forks import ForkAware, unforked
from onetree.tracing.patches.opentelemetry import announce_ending
from onetree.tracing.policy import Place, Policy
from onetree.tracing.quiet import KIND_NAMES
from onetree.tracing.rules import Facts, Rules, as_text
from onetree.tracing.settings import read_tracing_settings
from onetree.tracing.transforms import Draft

_STATES = "_onetree"
"""The attribute of a live span that holds each processor's `_State`, which so lives as long as the span."""

_NO_RULES = Rules()
_starting = Boundary("process a starting span")
_ending = Boundary("process a finished span, which is withheld because it may not be masked")
_passing_on = Boundary("pass a span to the next processor")


@dataclass
class _State:
    """What a processor remembers of a span between its start and its end."""

    place: Place[SpanContext]
    stamp: dict[str, Any]
    is_agent: bool = False
    unfinished: dict[int, Span] | None = None
    """The open Strands spans of the agent that this span is, or is part of."""
    request: sessions.Fallback | None = None
    is_cleanup: bool = False
    """Whether the span began while a cancellation was already under way, and so was not interrupted by it."""
    passed_on: bool = False


class FilteringSpanProcessor(ForkAware, SpanProcessor):
    """Goes in front of the processor that exports: `FilteringSpanProcessor(BatchSpanProcessor(...))`.

    Behind `onetree.setup()` little noise reaches it. On another provider it does all the dropping, and gives
    the children to the nearest kept ancestor. It obeys ONETREE_CAPTURE_CONTENT and ONETREE_REDACT.
    """

    def __init__(
        self,
        *downstream: SpanProcessor,
        rules: Rules | None = None,
        service: str | None = None,
        role: str | None = None,
        redact: Iterable[str] = (),
    ) -> None:
        self.downstream = downstream
        self.configure(rules, service, role, redact)
        # Weak, so that a span which the program forgets to end is not kept alive.
        self._spans = WeakValueDictionary[int, Span]()
        self._lock = threading.RLock()
        self.is_shut_down = False
        self.has_seen_spans = False
        """In this process, that is, and not in the one that it was forked from."""
        super().__init__()

    def configure(
        self, rules: Rules | None, service: str | None, role: str | None, redact: Iterable[str]
    ) -> None:
        settings = read_tracing_settings(warn=False)
        with unforked:
            self.policy = Policy(
                default_rules() if rules is None else rules,
                [*redact, *settings.redact_patterns],
                capture_content=settings.capture_content,
            )
        self._service, self._role = service, role
        self._resources: tuple[Resource, Resource, Resource] | None = None

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        self.has_seen_spans = True
        with _starting:
            if not self._begin(span, parent_context).place.rule:
                for processor in self.downstream:
                    with _passing_on:
                        processor.on_start(span, parent_context)

    def _on_ending(self, span: Span) -> None:
        with _ending:
            if not self._state_of(span).place.rule:
                for processor in self.downstream:
                    with _passing_on:
                        announce_ending(processor, span)

    def on_end(self, span: ReadableSpan) -> None:
        with _ending:
            state = self._state_of(span)
            if state.unfinished:
                state.unfinished.pop(span.context.span_id, None)
                if state.is_agent:  # On cancel, Strands forgets to end its cycle, model and tool spans.
                    _end_as_cancelled(list(state.unfinished.values()))
            self._pass_on(state, span)

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        with Boundary("flush its spans"):
            results = [processor.force_flush(timeout_millis) for processor in self.downstream]
            return all(result is not False for result in results)
        return False

    def shutdown(self) -> None:
        self.is_shut_down = True
        self.end_open_spans()
        self.close(self.downstream)

    def end_open_spans(self) -> None:
        with _ending:
            _end_as_cancelled(self._live_spans())

    def close(self, processors: Sequence[SpanProcessor]) -> None:
        """Shut down those of `processors` that are still downstream, and give them no more spans."""
        closing = [each for each in self.downstream if each in processors]
        self.downstream = tuple(each for each in self.downstream if each not in closing)
        for processor in closing:
            with Boundary("shut a span processor down"):
                processor.shutdown()

    def in_fork(self) -> None:
        """The spans that are open are the parent's to send, even if the fork ends them too."""
        self._lock, self.has_seen_spans = threading.RLock(), False
        for span in self._live_spans():
            vars(span)[_STATES][self].passed_on = True

    def _live_spans(self) -> list[Span]:
        return [span for reference in self._spans.valuerefs() if (span := reference())]

    def _known(self, context: SpanContext | None) -> _State | None:
        span = self._spans.get(context.span_id) if context and not context.is_remote else None
        return vars(span)[_STATES][self] if span else None

    def _state_of(self, span: ReadableSpan) -> _State:
        """A span that started before this processor was added gets a state now, and is kept."""
        return self._known(span.context) or _State(
            Place(_NO_RULES, span.context, _facts(span), None, span.parent, keep=True), {}
        )

    def _begin(self, span: Span, inside: Context | None) -> _State:
        above, service = self._known(span.parent), self._service_of(span)
        # Some libraries start spans in a context of their own, which has lost the baggage.
        entries = sessions.current(inside if baggage.get_all(inside) or sessions.fallback(inside) else None)
        stamp = self._stamp(entries, service)
        if keys.SESSION not in stamp and above:
            stamp = above.stamp | stamp if entries else above.stamp
        span.set_attributes({keys.AGENT: (span.attributes or {}).get(keys.AGENT, service), **stamp})
        facts = _facts(span)
        rules = _NO_RULES if keys.RAW in stamp else self.policy.rules
        outer = above.place if above else None
        place = Place(rules, span.context, facts, outer, span.parent, keep=_may_leave(span))
        state = _State(place, stamp, is_agent=operation(facts.name, {}) == "invoke_agent")
        state.request = sessions.fallback(inside) or (above.request if above else None)
        state.is_cleanup = _is_cancelling()
        state.unfinished = {} if state.is_agent else above.unfinished if above else None
        if state.unfinished is not None and not state.is_agent and facts.scope == "strands.telemetry.tracer":
            state.unfinished[span.context.span_id] = span
        vars(span).setdefault(_STATES, {})[self] = state
        self._spans[span.context.span_id] = span
        return state

    def _stamp(self, entries: dict[str, str], service: str) -> dict[str, Any]:
        """Langfuse inherits nothing from a parent, so every span gets the session, the user and the tags."""
        stamp: dict[str, Any] = {key: entries[key] for key in (keys.SESSION, keys.USER) if key in entries}
        stamp[keys.TRACE_NAME] = entries.get(sessions.TRACE_NAME, service)
        if tags := [tag for tag in (*entries.get(sessions.TAGS, "").split(","), self._role) if tag]:
            stamp[keys.TAGS] = tags
        if entries.get(keys.RAW) == "true":
            stamp[keys.RAW] = True
        return stamp | langfuse_sdk.attributes(entries)

    def _late_stamp(self, state: _State, span: ReadableSpan) -> dict[str, Any]:
        """The session that the span's request has learned since the span began, if it had none of its own."""
        request = state.request
        if span.kind is SpanKind.SERVER:
            request = sessions.fallback_on(self._spans.get(span.context.span_id)) or request
        if not request or not (entries := request.entries):
            return {}
        if state.stamp.get(keys.SESSION) not in (None, request.session_id, sessions.process_default):
            return {}
        late: dict[str, Any] = {key: entries[key] for key in (keys.SESSION, keys.USER) if key in entries}
        if tags := entries.get(sessions.TAGS):
            late[keys.TAGS] = list(dict.fromkeys((*tags.split(","), *state.stamp.get(keys.TAGS, ()))))
        return late

    def _pass_on(self, state: _State, span: ReadableSpan) -> None:
        # The stamp comes last, because an agent's fixed `trace_attributes` would override the session.
        attributes = {**(span.attributes or {}), **state.stamp, **self._late_stamp(state, span)}
        # Langfuse's `propagate_attributes` also tags the span that it is called in.
        if isinstance(own_tags := (span.attributes or {}).get(keys.TAGS), tuple):
            attributes[keys.TAGS] = list(dict.fromkeys((*own_tags, *attributes[keys.TAGS])))
        with self._lock:
            if state.passed_on:
                return
            state.passed_on = True
            state.place.close(attributes)
        if not state.place.rule:
            with unforked:  # Masking runs on RE2.
                copy = self._copy(state, span, attributes)
            for processor in self.downstream:
                with _passing_on:
                    processor.on_end(copy)

    def _copy(self, state: _State, span: ReadableSpan, attributes: dict[str, Any]) -> ReadableSpan:
        place = state.place
        if place.parent:  # Langfuse's SDK takes each process's first span for a root.
            attributes.pop("langfuse.internal.is_app_root", None)
        draft = Draft(as_text(span.name), attributes, span.events, span.links, span.status)
        if _was_interrupted(state, draft):
            draft.status, attributes[keys.CANCELLED] = Status(), True
        if keys.RAW not in state.stamp:
            self.policy.polish(draft, place, place.facts._replace(name=draft.name), self._service_of(span))
        self.policy.mask(draft)
        return ReadableSpan(
            **vars(draft),
            context=span.context,
            parent=place.parent,
            resource=self._masked(span.resource, is_raw=keys.RAW in state.stamp),
            kind=span.kind,
            start_time=span.start_time,
            end_time=span.end_time or time.time_ns(),
            instrumentation_scope=span.instrumentation_scope,
        )

    def _masked(self, resource: Resource, *, is_raw: bool) -> Resource:
        if not self._resources or self._resources[0] is not resource:
            named = {"service.name": self._service} if self._service else {}
            masked = self.policy.mask_resource(resource.attributes) | named
            self._resources = resource, Resource(masked), Resource(masked | {keys.FILTERED: True})
        return self._resources[1 if is_raw else 2]

    def _service_of(self, span: ReadableSpan) -> str:
        return self._service or str(span.resource.attributes.get("service.name", "unknown"))


def pass_on_early(span: trace.Span) -> None:
    """Treat a span as finished now, although its `end()` is another library's to call later."""
    if isinstance(span, Span) and span.is_recording():
        for processor, state in vars(span).get(_STATES, {}).items():
            with _ending:
                processor._pass_on(state, span)


def replacement_for(span: trace.Span) -> SpanContext | None:
    """If a span is recorded but will be dropped, the kept ancestor whose id must go on the wire instead."""
    states: Iterable[_State] = getattr(span, _STATES, {}).values()
    return next((state.place.parent for state in states if state.place.rule), None)


def _end_as_cancelled(spans: list[Span]) -> None:
    for span in reversed(spans):
        if span.is_recording():
            span.set_attribute(keys.CANCELLED, True)
            span.end()


def _is_cancelling() -> bool:
    return isinstance(sys.exception(), (CancelledError, KeyboardInterrupt))


def _was_interrupted(state: _State, span: Draft) -> bool:
    """Libraries end a span in `finally`, so one that a timeout cuts short would look like a success."""
    has_verdict = span.status.status_code is StatusCode.ERROR or keys.METHOD in span.attributes
    return _is_cancelling() and not state.is_cleanup and not has_verdict


def _facts(span: ReadableSpan) -> Facts:
    """Once a span has any attribute, its `attributes` is a view, which also shows what is set later."""
    scope = span.instrumentation_scope.name if span.instrumentation_scope else ""
    attributes = {} if span.attributes is None else span.attributes
    return Facts(scope, as_text(span.name), KIND_NAMES.get(span.kind, "internal"), False, attributes)


def _may_leave(span: Span) -> bool:
    """Whether the span's id may go out in a `traceparent`. Dropping it would orphan the other side."""
    on_wire = any(key in (span.attributes or {}) for key in keys.ON_THE_WIRE)
    return span.kind is SpanKind.PRODUCER or (span.kind is SpanKind.CLIENT and on_wire)
