"""Applies the policy to live spans: stamps the session at their start, and passes on a copy at their end."""

import threading
from collections.abc import Iterable, Sequence
from typing import Any
from weakref import WeakValueDictionary

from opentelemetry import baggage, context, trace
from opentelemetry.context import Context
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor
from opentelemetry.sdk.trace import Span as LiveSpan
from opentelemetry.trace import SpanContext

from onetree.tracing import callers, keys, langfuse_sdk, sdk_spans, sessions
from onetree.tracing.guard import suppress_errors
from onetree.tracing.host.forks import ForkAware, unforked
from onetree.tracing.host.opentelemetry import announce_ending, endpoints, notes_on
from onetree.tracing.live_node import LiveNode
from onetree.tracing.policy import Policy
from onetree.tracing.policy.default_rules import default_rules
from onetree.tracing.policy.langfuse_costs import add_usage_and_tag
from onetree.tracing.policy.node import STRANDS_SCOPE
from onetree.tracing.policy.rules import Rules
from onetree.tracing.policy.twins import RecentCalls
from onetree.tracing.settings import read_tracing_settings
from onetree.tracing.span import Span
from onetree.tracing.stamps import Stamp, attributes_for

_NO_RULES = Rules()
_LANGFUSE_ROUTE = "/api/public/otel"
_starting = suppress_errors("process a starting span")
_ending = suppress_errors("process a finished span, which is withheld because it may not be masked")
_passing_on = suppress_errors("pass a span to the next processor")


class RecordProcessor(SpanProcessor):
    """A downstream processor of onetree's own. In place of `on_end`, it gets each sampled span's record."""

    def on_record(self, span: Span) -> None:
        raise NotImplementedError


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
        self._spans = WeakValueDictionary[int, LiveSpan]()
        self._lock = threading.RLock()
        self._recent_calls = RecentCalls()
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
        self._service = service
        self._role = role
        self._deployment = langfuse_sdk.deployment(
            {
                langfuse_sdk.ENVIRONMENT_ATTRIBUTE: settings.langfuse_environment,
                langfuse_sdk.RELEASE_ATTRIBUTE: settings.langfuse_release,
            }
        )
        self._masked_resources: dict[tuple[int, bool], tuple[Resource, dict[str, Any]]] = {}

    def own_entries(self, resource: Resource) -> dict[str, str]:
        """What this process's settings add to the session of each question."""
        entries = self._deployment | langfuse_sdk.deployment(resource.attributes)
        if not self.policy.capture_content:
            entries[keys.CONTENT_OFF] = "true"
        return entries

    def on_start(
        self,
        span: LiveSpan,
        parent_context: Context | None = None,
        route: Sequence[SpanProcessor] | None = None,
    ) -> None:
        self.has_seen_spans = True
        with _starting:
            node = self._begin(span, parent_context)
            node.route = route
            if node.dropped_by:
                return
            for processor in node.route or self.downstream:
                with _passing_on:
                    processor.on_start(span, parent_context)

    def _on_ending(self, span: LiveSpan) -> None:
        with _ending:
            node = self._node_of(span)
            if node.dropped_by:
                return
            for processor in node.route or self.downstream:
                with _passing_on:
                    announce_ending(processor, span)

    def on_end(self, span: ReadableSpan, route: Sequence[SpanProcessor] | None = None) -> None:
        with _ending:
            node = self._node_of(span)
            node.route = route
            if node.open_strands_spans:
                node.open_strands_spans.pop(node.span.id, None)
                if node.is_agent:  # On cancel, Strands forgets to end its cycle, model and tool spans.
                    _end_as_cancelled(list(node.open_strands_spans.values()))
            self._pass_on(node, span)

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        with suppress_errors("flush its spans"):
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
            with suppress_errors("shut a span processor down"):
                processor.shutdown()

    def in_fork(self) -> None:
        """The spans that are open are the parent's to send, even if the fork ends them too."""
        self._lock = threading.RLock()
        self.has_seen_spans = False
        for span in self._live_spans():
            notes_on(span)[self].is_passed_on = True

    def first_open_span(self, trace_id: int) -> LiveSpan | None:
        """The top of this process's part of a trace, for as long as that is under way."""
        spans = (span for span in self._live_spans() if span.context.trace_id == trace_id)
        return next((span for span in spans if span.is_recording()), None)

    def _live_spans(self) -> list[LiveSpan]:
        """A list of references is safe to walk while other threads start spans."""
        spans = [reference() for reference in self._spans.valuerefs()]
        return [span for span in spans if span]

    def _known_node(self, ids: SpanContext | None) -> LiveNode | None:
        if not ids or ids.is_remote:
            return None
        return notes_on(self._spans.get(ids.span_id)).get(self)

    def _node_of(self, span: ReadableSpan) -> LiveNode:
        """A span that started before this processor was added gets a node now, and is kept."""
        node = self._known_node(span.context)
        if node:
            return node
        stamp = Stamp({}, {}, langfuse_sdk.default_attributes(self._deployment, span.resource.attributes))
        return LiveNode(sdk_spans.starting_record(span), None, _NO_RULES, stamp)

    def _begin(self, span: LiveSpan, inside: Context | None) -> LiveNode:
        if inside is None:
            inside = context.get_current()
        above = self._known_node(span.parent)
        request = sessions.request_session(inside)
        service = self._service or str(span.resource.attributes.get("service.name", "unknown"))

        # Some libraries start spans in a context of their own, which has lost the baggage.
        if request or baggage.get_all(inside):
            entries = sessions.current(inside)
        else:
            entries = sessions.current()
        if above and keys.SESSION not in entries:
            entries = {**above.stamp.entries, **entries}
        if not self.policy.capture_content or (above and keys.CONTENT_OFF in above.stamp.entries):
            entries[keys.CONTENT_OFF] = "true"
        if above and above.stamp.entries == entries and above.resource is span.resource:
            stamp = above.stamp
        else:
            defaults = langfuse_sdk.default_attributes(entries | self._deployment, span.resource.attributes)
            stamp = Stamp(entries, attributes_for(entries, service, self._role), defaults)
        agent = (span.attributes or {}).get(keys.AGENT, service)
        span.set_attributes({keys.AGENT: agent, **stamp.attributes})
        is_root = isinstance(span.parent, callers.UntracedParent)
        if is_root:
            span.set_attribute(keys.ROOT, True)

        if keys.RAW in stamp.attributes:
            rules = _NO_RULES
        else:
            rules = self.policy.rules
        node = LiveNode(sdk_spans.starting_record(span), above, rules, stamp)
        node.span.attributes = sdk_spans.current_attributes(span)  # Its children read what is set later.
        node.resource = span.resource
        node.request = request or node.request
        if is_root:
            node.untraced_parent_id = node.span.parent_id
        if node.open_strands_spans is not None and not node.is_agent and node.span.scope == STRANDS_SCOPE:
            node.open_strands_spans[node.span.id] = span
        notes_on(span)[self] = node
        self._spans[span.context.span_id] = span
        return node

    def _request_of(self, node: LiveNode, span: ReadableSpan) -> sessions.RequestSession | None:
        """A server span begins before its request's session does, and is told of it afterwards."""
        if node.span.kind == "server":
            return sessions.request_session_of(self._spans.get(span.context.span_id)) or node.request
        return node.request

    def _pass_on(self, node: LiveNode, live: ReadableSpan) -> None:
        if node.is_passed_on:
            return
        span = sdk_spans.finished_record(live)
        span.attributes = node.stamp.applied_to(span.attributes, self._request_of(node, live))
        with self._lock:
            if node.is_passed_on:
                return
            node.is_passed_on = True
            node.close(span, self._recent_calls)
        if node.dropped_by:
            return
        with unforked:  # Masking runs on RE2.
            self._apply_policy(span, node, live.resource)

        for processor in node.route or self.downstream:
            with _passing_on:
                if not isinstance(processor, RecordProcessor):
                    processor.on_end(sdk_spans.readable_span(_adapted_to(processor, span), live))
                elif live.context.trace_flags.sampled:  # Some samplers record spans that they do not sample.
                    processor.on_record(span)

    def _apply_policy(self, span: Span, node: LiveNode, resource: Resource) -> None:
        is_raw = keys.RAW in node.stamp.attributes
        span.resource = self._masked(resource, is_raw=is_raw)
        span.parent_id = node.span.parent_id
        span.has_remote_parent = node.span.has_remote_parent
        if span.parent_id and span.parent_id == node.untraced_parent_id:
            span.attributes[keys.ROOT] = True
        elif span.parent_id:  # Langfuse's SDK takes each process's first span for a root.
            span.attributes.pop(keys.ROOT, None)
        if node.was_interrupted(span):
            span.ok = False
            span.attributes[keys.CANCELLED] = True
        if not is_raw:
            self.policy.normalise(span, node)
        self.policy.mask(span)

    def _masked(self, resource: Resource, *, is_raw: bool) -> dict[str, Any]:
        # A resource is slow to hash. So it is known by its id, and kept alive beside the result.
        key = (id(resource), is_raw)
        if key not in self._masked_resources:
            masked = self.policy.mask_attributes(resource.attributes)
            if self._service:
                masked["service.name"] = self._service
            if not is_raw:
                masked[keys.FILTERED] = True
            self._masked_resources[key] = (resource, masked)
        return self._masked_resources[key][1]


def pass_on_early(span: trace.Span) -> None:
    """Treat a span as finished now, although its `end()` is another library's to call later."""
    if not isinstance(span, LiveSpan) or not span.is_recording():
        return
    for processor, node in list(notes_on(span).items()):
        if isinstance(processor, FilteringSpanProcessor):
            with _ending:
                processor._pass_on(node, span)


def _adapted_to(processor: SpanProcessor, span: Span) -> Span:
    """Content stays under its own keys here, where the masking of Langfuse's SDK expects it."""
    if keys.RAW in span.attributes or not any(_LANGFUSE_ROUTE in url for url in endpoints(processor)):
        return span
    adapted = span.copy()
    add_usage_and_tag(adapted, adapted.usage)
    return adapted


def _end_as_cancelled(spans: list[LiveSpan]) -> None:
    for span in reversed(spans):
        if span.is_recording():
            span.set_attribute(keys.CANCELLED, True)
            span.end()
