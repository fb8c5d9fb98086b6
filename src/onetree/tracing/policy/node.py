"""A span's position in the filtered tree, and what it learns from the spans around it."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from onetree.tracing import keys
from onetree.tracing.a2a_wire import states
from onetree.tracing.policy import tokens
from onetree.tracing.policy.exchange import Exchange
from onetree.tracing.policy.rules import Rule, Rules, drops_whole_request
from onetree.tracing.policy.twins import RecentCalls
from onetree.tracing.span import Span
from onetree.tracing.usage import NO_USAGE

STRANDS_SCOPE = "strands.telemetry.tracer"
_MAX_FAILED_CALLS = 10


class _FailedCall(NamedTuple):
    agent: str
    address: str


class Node:
    """Whether a span stays, which span it hangs from, and which tokens it carries."""

    def __init__(
        self, span: Span, above: "Node | None", rules: Rules, *, keep: bool = False, has_left: bool = False
    ) -> None:
        """Decide on a starting span.

        Args:
            span: The node's own record. Its parent is changed to the nearest ancestor that stays.
            above: The node of its parent, if that is known.
            keep: Keep the span whatever the rules say, unless it only repeats a model call.
            has_left: The span was sent before, so it cannot hand its tokens to a model call around it.
        """
        self.span = span
        self._kept_above: Span | None = None
        self._agent: Span | None = None
        """The nearest agent: this span, or one above it."""
        self._failed_calls: dict[str, _FailedCall] = {}
        """By URL. All nodes of a tree share this dictionary."""
        if above:
            self._hang_from(above)
        self._exchange: Exchange = above._exchange if above and self._kept_above else Exchange()
        if span.name.startswith("invoke_agent"):
            self._agent = span

        self.is_repeat = bool(self._kept_above and tokens.is_repeat(span, self._kept_above))
        self.request_dropped_by: Rule | None = None
        """The rule that drops the whole request which the span is part of."""
        self.dropped_by: Rule | None = None
        if above and above.request_dropped_by and not keep:
            self.dropped_by = self.request_dropped_by = above.request_dropped_by
        elif self.is_repeat or not keep:
            self.dropped_by = rules.dropping(span, is_repeat=self.is_repeat)
            if self.dropped_by and drops_whole_request(self.dropped_by, span):
                self.request_dropped_by = self.dropped_by
        # A span may be kept after all when it ends. By then, its children hang from another.
        self._holds_children = not self.dropped_by

        self._own_usage = NO_USAGE
        self.reports: Sequence[tokens.UsageReport] = ()
        self._tally: tokens.Tally = tokens.Tally(span, above._tally if above else None)
        if has_left:
            self._tally.keep_own_tokens()

    def close(self, ended: Span, recent_calls: RecentCalls) -> None:
        """Count the ended span's tokens. If no other span can carry them, it is kept after all."""
        self._own_usage = ended.usage
        self.reports = self._tally.close(ended, self._own_usage, recent_calls)
        if self.reports and not self.request_dropped_by:
            self.dropped_by = None
        if not self.dropped_by:
            self._exchange.note(ended)
        if self.span.kind == "client" and keys.METHOD in ended.attributes:
            self._note_call(ended.attributes)

    def write_usage(self, span: Span) -> None:
        """Leave on a copy of the ended span just the tokens that it carries."""
        tokens.keep_only(span, self._own_usage, self.reports, is_covered=self._tally.is_covered)

    def add_what_relatives_know(self, span: Span) -> None:
        """A backend shows and filters each span on its own, so some facts of others are copied to it."""
        if self._failed_calls and span.is_root:
            # Until an agent's card has been read, a call to it carries the caller's own name.
            calls = list(self._failed_calls.values())
            names = [call.address if call.agent in ("", span.service) else call.agent for call in calls]
            span.attributes.setdefault(keys.FAILED_AGENTS, list(dict.fromkeys(names)))

        if span.is_root and span.role == "agent":
            self._exchange.complete(span)

        if self._agent and self._agent.process == self.span.process:
            _add_what_agent_knows(span, self._agent)

    def _hang_from(self, above: "Node") -> None:
        self._agent = above._agent
        self._failed_calls = above._failed_calls
        if above._holds_children:
            self._kept_above = above.span
        else:
            self._kept_above = above._kept_above
            self.span.parent_id = above.span.parent_id
            self.span.has_remote_parent = above.span.has_remote_parent

    def _note_call(self, attributes: Mapping[str, Any]) -> None:
        """Remember a failed call to an agent, for the root."""
        if attributes[keys.METHOD] == "CancelTask":
            return
        address = f"{attributes.get('server.address', 'an agent')}:{attributes.get('server.port', '')}"
        base, card_folder, _ = str(attributes.get("url.full", address)).partition("/.well-known/")
        url = base + card_folder
        has_failed = keys.ERROR_TYPE in attributes or attributes.get(keys.STATE) == states.FAILED
        if has_failed and len(self._failed_calls) < _MAX_FAILED_CALLS:
            self._failed_calls[url] = _FailedCall(str(attributes.get(keys.AGENT, "")), address.rstrip(":"))
        elif card_folder and not has_failed:
            # Clients look for a card at several paths, and one success is enough.
            self._failed_calls.pop(url, None)


def _add_what_agent_knows(span: Span, agent: Span) -> None:
    # A span starts with its process's name as its agent's, but a process may have several agents.
    service = span.service
    name = agent.attributes.get(keys.AGENT, service)
    has_no_other = span.attributes.get(keys.AGENT, service) == service
    if name != service and has_no_other and span.role in ("model", "tool"):
        span.attributes[keys.AGENT] = name

    # Strands lists the tools on offer on the agent's span. They belong to its model calls.
    if span.scope != STRANDS_SCOPE:
        return
    tools = agent.attributes.get(keys.TOOL_DEFINITIONS)
    if tools and span.operation == "chat":
        span.attributes.setdefault(keys.TOOL_DEFINITIONS, tools)
    elif tools and span.operation == "invoke_agent":
        span.attributes.pop(keys.TOOL_DEFINITIONS, None)
