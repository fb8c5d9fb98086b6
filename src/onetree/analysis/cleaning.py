"""Replays a finished trace through the live pipeline's policy."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any

from opentelemetry.sdk.trace import Event as SdkEvent
from opentelemetry.trace import INVALID_SPAN_CONTEXT, Status, StatusCode
from opentelemetry.trace import Link as SdkLink

from onetree.analysis.spans import Event, Link, Span
from onetree.analysis.tree import Tree
from onetree.tracing import keys
from onetree.tracing.conventions import LANGFUSE_TYPE, OPERATION_ROLES, ROLE_KEYS, USAGE_KEYS
from onetree.tracing.policy import Place, Policy, situated
from onetree.tracing.rules import Facts, Rule, Rules
from onetree.tracing.transforms import Draft

ORIGINAL_NAME = "onetree.original_name"
"""Only on a span whose name does not tell what it was before a `rename`."""

TELLING_KEYS = frozenset({*USAGE_KEYS, *ROLE_KEYS, keys.OPERATION, keys.METHOD, ORIGINAL_NAME})
"""With one of these attributes, a span may stay although a rule drops its name."""

IDENTITY = {keys.SESSION: ("langfuse.session.id", keys.SESSION), keys.USER: ("langfuse.user.id", keys.USER)}
"""What a span takes over from its root, and the keys under which it may have that already."""

_NO_RULES = Rules()


class Plan:
    """What the rules do to each span. As in a live trace, parents start first and children end first."""

    def __init__(
        self, tree: Tree, rules: Rules, *, final: Collection[Span] = (), named: Collection[str | None] = ()
    ) -> None:
        """The last two are for a trace that is cleaned piece by piece. No rule drops their spans.

        Args:
            final: The spans that cannot change any more. The others' tokens are counted around theirs.
            named: The ids that spans which have left give as their parents'.
        """
        self._tree, self._rules = tree, rules
        # An orphan that holds others together stays, or each of them would become an orphan.
        orphans, places = set(tree.orphans), dict[Span, Place[str]]()
        self.dropped: dict[Span, Rule] = {}
        for span in tree.downwards:
            above = places[parent] if (parent := tree.parent(span)) else None
            missing = span.parent_id if span in orphans else None
            facts = situated(span.facts, above, missing)
            if span in final or span.id in named:
                own_rules, keep = _NO_RULES, True
            elif (
                above
                and not tree.children(span)
                and is_noise(span, rules)
                and (rule := rules.dropping(facts))
            ):
                # Most spans end here. Nothing depends on them, so they need no place.
                self.dropped[span] = above.unwanted or rule
                continue
            else:
                own_rules, keep = rules, span in orphans
            places[span] = Place(
                own_rules,
                span.id,
                self._original(span, facts),
                above,
                missing,
                keep=keep,
                has_left=span in final,
            )
        inside_out = list(reversed(places))
        for span in sorted(inside_out, key=lambda span: span not in final):
            places[span].close(span.attributes)
        needed = {(span.trace_id, place.parent) for span, place in places.items() if not place.rule}
        for span in orphans:
            is_free = span not in final and span.id not in named and not places[span].reports
            if is_free and (span.trace_id, span.id) not in needed:
                places[span].rule = rules.dropping(places[span].facts)
        self.dropped |= {span: place.rule for span, place in places.items() if place.rule}
        self.kept = {span: place for span, place in places.items() if not place.rule}

    def polished(self, span: Span, policy: Policy) -> Draft:
        """A copy of a kept span with its final name, tokens and session. It is not masked yet."""
        place, draft = self.kept[span], draft_of(span)
        draft.attributes.pop(keys.RAW, None)
        draft.attributes.pop(ORIGINAL_NAME, None)
        policy.polish(draft, place, place.facts, span.service)
        if _undo_rename(self._rules, place.facts._replace(name=draft.name), span.service) != place.facts.name:
            draft.attributes[ORIGINAL_NAME] = place.facts.name
        _keep_role(span, replace(span, name=draft.name, attributes=draft.attributes))
        draft.attributes |= self.inherited(span)
        return draft

    def inherited(self, span: Span) -> dict[str, Any]:
        """The root's session and user, as far as the span has none. Langfuse would not pass them down."""
        given = self._identities.get(span.trace_id, {})
        return {key: given[key] for key in given if not any(map(span.attributes.get, IDENTITY[key]))}

    @cached_property
    def _identities(self) -> dict[str, dict[str, Any]]:
        """By trace. If the first root does not tell, the spans that take its place are asked."""
        found: dict[str, dict[str, Any]] = {}
        for root in (*self._tree.roots, *(span for span, place in self.kept.items() if not place.parent)):
            user = next(filter(None, map(root.attributes.get, IDENTITY[keys.USER])), None)
            said = {key: value for key, value in ((keys.SESSION, root.session), (keys.USER, user)) if value}
            found[root.trace_id] = said | found.get(root.trace_id, {})
        return found

    def _original(self, span: Span, facts: Facts) -> Facts:
        """The facts with the name that the span started with, so that no span is renamed twice."""
        name = span.attributes.get(ORIGINAL_NAME) or _undo_rename(self._rules, facts, span.service)
        return facts if name == facts.name else facts._replace(name=str(name))


def clean(tree: Tree, policy: Policy) -> list[Span]:
    return list(cleaned(tree, policy))


def cleaned(tree: Tree, policy: Policy) -> Iterator[Span]:
    plan = Plan(tree, policy.rules)
    resources: dict[int, dict[str, Any]] = {}
    for span, place in plan.kept.items():
        draft = plan.polished(span, policy)
        policy.mask(draft)
        if id(span.resource) not in resources:
            resources[id(span.resource)] = policy.mask_resource(span.resource)
        yield replace(
            span, parent_id=place.parent, resource=resources[id(span.resource)], **fields_of(span, draft)
        )


def is_noise(span: Span, rules: Rules) -> bool:
    """Whether the span is dropped wherever it stands, and has no effect on any other."""
    is_plain = TELLING_KEYS.isdisjoint(span.attributes)
    return is_plain and is_noisy_name(rules, span.service, span.scope, span.name, span.kind)


@lru_cache(maxsize=2048)
def is_noisy_name(rules: Rules, service: str, scope: str, name: str, kind: str) -> bool:
    """Whether such a span is noise, unless it has one of the `TELLING_KEYS`."""
    return rules.drops_by_name(scope, name, kind) and not list(_names_before(rules, name, service))


def draft_of(span: Span) -> Draft:
    return Draft(
        span.name,
        dict(span.attributes),
        [SdkEvent(event.name, event.attributes, event.time) for event in span.events],
        [SdkLink(INVALID_SPAN_CONTEXT, link.attributes) for link in span.links],
        Status() if span.error is None else Status(StatusCode.ERROR, span.error),
    )


def fields_of(span: Span, draft: Draft) -> dict[str, Any]:
    """What to replace in `span`, so that it says what its draft does."""
    events = zip(span.events, draft.events, strict=True)
    links = zip(span.links, draft.links, strict=True)
    return {
        "name": draft.name,
        "attributes": draft.attributes,
        "error": None if draft.status.is_ok else draft.status.description or "",
        "events": tuple(Event(new.name, old.time, dict(new.attributes or {})) for old, new in events),
        "links": tuple(Link(old.trace_id, old.id, dict(new.attributes or {})) for old, new in links),
        "size": 0,
    }


def _undo_rename(rules: Rules, facts: Facts, service: str) -> str:
    for name in _names_before(rules, facts.name, service):
        if rules.renamed(facts._replace(name=name), service) == facts.name:
            return name
    return facts.name


def _names_before(rules: Rules, name: str, service: str) -> Iterator[str]:
    """The names of which some `rename` might have made this one."""
    for prefix, suffix in _affixes(rules, service):
        if name.startswith(prefix) and name.endswith(suffix):
            yield name[len(prefix) : len(name) - len(suffix)]


@lru_cache(maxsize=1024)
def _affixes(rules: Rules, service: str) -> list[tuple[str, str]]:
    """What each `rename` puts before and after a name."""
    halves = (rule.to.split("{name}") for rule in rules if rule.action == "rename")
    return [
        (parts[0].format(service=service), parts[1].format(service=service))
        for parts in halves
        if len(parts) == 2 and any(parts)
    ]


def _keep_role(span: Span, copy: Span) -> None:
    """A span may have been known as a model call only by its name, or by tokens that were a repeat."""
    if span.operation != copy.operation and span.operation in OPERATION_ROLES:
        copy.attributes[keys.OPERATION] = span.operation
    elif span.is_model_call and not copy.is_model_call:
        copy.attributes[LANGFUSE_TYPE] = "generation"
