"""Replays a finished trace through the live pipeline's policy."""

from dataclasses import replace
from functools import lru_cache
from typing import Any

from opentelemetry.sdk.trace import Event as SdkEvent
from opentelemetry.trace import INVALID_SPAN_CONTEXT, Status, StatusCode
from opentelemetry.trace import Link as SdkLink

from onetree.analysis.spans import Event, Link, Span
from onetree.analysis.tree import Tree
from onetree.tracing import keys
from onetree.tracing.conventions import LANGFUSE_TYPE, OPERATION_ROLES
from onetree.tracing.policy import Place, Policy, situated
from onetree.tracing.rules import Facts, Rule, Rules
from onetree.tracing.transforms import Draft

ORIGINAL_NAME = "onetree.original_name"
"""Only on a span whose name does not tell what it was before a `rename`."""


class Plan:
    """What the rules do to each span. As in a live trace, parents start first and children end first."""

    def __init__(self, tree: Tree, rules: Rules) -> None:
        self._rules = rules
        self._affixes = lru_cache(maxsize=1024)(self._find_affixes)
        # An orphan that holds others together stays, or each of them would become an orphan.
        orphans, places = set(tree.orphans), dict[Span, Place[str]]()
        for span in tree.downwards:
            above = places[parent] if (parent := tree.parent(span)) else None
            missing = span.parent_id if span in orphans else None
            facts = self._original(span, situated(span.facts, above, missing))
            places[span] = Place(rules, span.id, facts, above, missing, keep=span in orphans)
        for span in reversed(tree.downwards):
            places[span].close(span.attributes)
        needed = {(span.trace_id, place.parent) for span, place in places.items() if not place.rule}
        for span in orphans:
            if (span.trace_id, span.id) not in needed and not places[span].reports:
                places[span].rule = rules.dropping(places[span].facts)
        self.dropped: dict[Span, Rule] = {span: place.rule for span, place in places.items() if place.rule}
        self.kept = {span: place for span, place in places.items() if not place.rule}

    def _original(self, span: Span, facts: Facts) -> Facts:
        """The facts with the name that the span started with, so that no span is renamed twice."""
        name = span.attributes.get(ORIGINAL_NAME) or self.undo_rename(facts, span.service)
        return facts if name == facts.name else facts._replace(name=str(name))

    def undo_rename(self, facts: Facts, service: str) -> str:
        for prefix, suffix in self._affixes(service):
            if facts.name.startswith(prefix) and facts.name.endswith(suffix):
                name = facts.name[len(prefix) : len(facts.name) - len(suffix)]
                if self._rules.renamed(facts._replace(name=name), service) == facts.name:
                    return name
        return facts.name

    def _find_affixes(self, service: str) -> list[tuple[str, str]]:
        """What each `rename` puts before and after a name."""
        halves = (rule.to.split("{name}") for rule in self._rules if rule.action == "rename")
        return [
            (parts[0].format(service=service), parts[1].format(service=service))
            for parts in halves
            if len(parts) == 2 and any(parts)
        ]


def clean(tree: Tree, policy: Policy) -> list[Span]:
    plan, cleaned = Plan(tree, policy.rules), []
    resources: dict[int, dict[str, Any]] = {}
    for span, place in plan.kept.items():
        draft = _draft(span)
        policy.polish(draft, place, place.facts, span.service)
        if plan.undo_rename(place.facts._replace(name=draft.name), span.service) != place.facts.name:
            draft.attributes[ORIGINAL_NAME] = place.facts.name
        _keep_role(span, replace(span, name=draft.name, attributes=draft.attributes))
        policy.mask(draft)
        if id(span.resource) not in resources:
            resources[id(span.resource)] = policy.mask_resource(span.resource)
        cleaned.append(_finished(span, draft, place.parent, resources[id(span.resource)]))
    return cleaned


def _keep_role(span: Span, copy: Span) -> None:
    """A span may have been known as a model call only by its name, or by tokens that were a repeat."""
    if span.operation != copy.operation and span.operation in OPERATION_ROLES:
        copy.attributes[keys.OPERATION] = span.operation
    elif span.is_model_call and not copy.is_model_call:
        copy.attributes[LANGFUSE_TYPE] = "generation"


def _draft(span: Span) -> Draft:
    return Draft(
        span.name,
        {key: value for key, value in span.attributes.items() if key not in (keys.RAW, ORIGINAL_NAME)},
        [SdkEvent(event.name, event.attributes, event.time) for event in span.events],
        [SdkLink(INVALID_SPAN_CONTEXT, link.attributes) for link in span.links],
        Status() if span.error is None else Status(StatusCode.ERROR, span.error),
    )


def _finished(span: Span, draft: Draft, parent_id: str | None, resource: dict[str, Any]) -> Span:
    events = zip(span.events, draft.events, strict=True)
    links = zip(span.links, draft.links, strict=True)
    return replace(
        span,
        parent_id=parent_id,
        name=draft.name,
        resource=resource,
        attributes=draft.attributes,
        error=None if draft.status.is_ok else draft.status.description or "",
        events=tuple(Event(new.name, old.time, dict(new.attributes or {})) for old, new in events),
        links=tuple(Link(old.trace_id, old.id, dict(new.attributes or {})) for old, new in links),
        size=0,
    )
