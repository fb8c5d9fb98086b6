"""Rules as data. One `Rules` object serves the live pipeline and the offline tools."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache
from hashlib import blake2b
from typing import Any, Literal, TypedDict, Unpack

from opentelemetry.trace import SpanKind

from onetree.tracing import keys
from onetree.tracing.conventions import role_of
from onetree.tracing.span import Span

Patterns = str | tuple[str, ...]
"""One shell-style pattern (`*`, `?`), or several of which any may match."""

_KINDS = ("internal", "server", "client", "producer", "consumer")
_ON_ATTRIBUTES = ("path", "verb", "attributes")
URL_KEYS = ("url.path", "http.target", "url.full", "http.url")
_URL = re.compile(r"(\w+://[^/?#]*|)([^?#]*)")


class Match(TypedDict, total=False):
    """A rule matches when all that is given here does."""

    scope: Patterns
    name: Patterns
    kind: Patterns
    path: Patterns
    """The path of an HTTP span's URL, under the old or the new conventions."""
    verb: Patterns
    """The method of an HTTP span's request, such as GET."""
    attributes: Mapping[str, Patterns | float | tuple[float, ...]]
    """A number or a boolean matches that value."""
    root: bool
    """Whether the span would start a trace."""
    repeat: bool
    """Whether it is a model span directly inside another library's, and so the same call once more."""


@dataclass(frozen=True)
class Rule:
    action: Literal["drop", "keep", "rename"]
    label: str
    match: Match = field(hash=False)
    to: str = "{name}"

    def __post_init__(self) -> None:
        try:
            match = {key: _checked(key, given) for key, given in self.match.items()}
        except TypeError as error:
            raise TypeError(f"Rule {self.label!r} {error}.") from None
        object.__setattr__(self, "match", match)
        if not any(_fits(kind, self.match.get("kind")) for kind in _KINDS):
            raise ValueError(f"Rule {self.label!r}: kind must be one of {', '.join(_KINDS)}.")
        try:
            self.to.format(name="", service="")
        except (LookupError, ValueError, AttributeError, TypeError):
            raise ValueError(f"Rule {self.label!r}: `to` may use only {{name}} and {{service}}.") from None

    def _fits_origin(self, scope: str, kind: str) -> bool:
        return _fits(scope, self.match.get("scope")) and _fits(kind, self.match.get("kind"))

    def _fits_details(self, span: Span, is_repeat: bool) -> bool:
        if self.match.get("repeat", is_repeat) != is_repeat:
            return False
        if "root" in self.match and self.match["root"] != span.is_root:
            return False
        if not self._condition:
            return True
        if span.conditions_met is not None:
            return self._condition in span.conditions_met
        return self._fits_attributes(span.attributes)

    def _new_name(self, span: Span) -> str:
        """A name that has the rule's form already stays, as in a download that has lost its attributes."""
        before, placeholder, after = self.to.format(name="\0", service=span.service).partition("\0")
        if placeholder and span.name.startswith(before) and span.name.endswith(after):
            return span.name
        return self.to.format(name=span.name, service=span.service)

    @cached_property
    def _condition(self) -> str:
        """A digest of what the rule asks of a span's attributes. It is empty if the rule asks nothing."""
        asked = [(key, given) for key, given in sorted(self.match.items()) if key in _ON_ATTRIBUTES]
        if not asked:
            return ""
        return blake2b(ascii(asked).encode(), digest_size=6).hexdigest()

    def _fits_attributes(self, attributes: Mapping[str, Any]) -> bool:
        match = self.match
        if "path" in match and not _fits(url_path(attributes), match["path"]):
            return False
        if "verb" in match and not _fits(http_verb(attributes), match["verb"]):
            return False
        return "attributes" not in match or all(
            key in attributes and _fits(as_text(attributes[key]), patterns)
            for key, patterns in match["attributes"].items()
        )


def drop(label: str, /, **match: Unpack[Match]) -> Rule:
    """Matching spans are not created. Their children attach to the nearest kept span."""
    return Rule("drop", label, match)


def keep(label: str, /, **match: Unpack[Match]) -> Rule:
    """Matching spans are safe from the `drop` rules after this one."""
    return Rule("keep", label, match)


def rename(label: str, /, *, to: str, **match: Unpack[Match]) -> Rule:
    """Matching spans get the name `to`, in which `{name}` and `{service}` are filled in."""
    return Rule("rename", label, match, to)


class Rules:
    """An ordered list of rules. The first `keep` or `drop` that matches wins, as does the first `rename`."""

    def __init__(self, *rules: Rule, mask: Callable[[str], str] | None = None) -> None:
        """`mask` is a function from text to text. It gets each text after onetree has masked it."""
        if mask is not None and not callable(mask):
            raise TypeError(f"mask takes a function from text to text, not {mask!r}.")
        self.mask = mask
        for rule in rules:
            if not isinstance(rule, Rule):
                raise TypeError(f"Rules takes what drop, keep and rename return, not {rule!r}.")
        self._rules = rules
        # The same scope, name and kind come up for every chunk of an answer, so their matches are cached.
        self._candidates = lru_cache(maxsize=2048)(self._find_candidates)
        self.drops_by_name = lru_cache(maxsize=2048)(self._drops_by_name)
        self.drops_scope = lru_cache(maxsize=256)(self._drops_scope)
        self._by_origin = lru_cache(maxsize=256)(self._find_by_origin)

    def __iter__(self) -> Iterator[Rule]:
        return iter(self._rules)

    def dropping(self, span: Span, *, is_repeat: bool = False) -> Rule | None:
        """The rule that drops this span, if any. No rule drops an agent, model, tool or hop span."""
        if _is_protected(span, is_repeat):
            return None
        for rule in self._candidates(span.scope, span.name, span.kind):
            if rule.action == "rename" or not rule._fits_details(span, is_repeat):
                continue
            if rule.action == "keep":
                return None
            return rule
        return None

    def always_drops(self, scope: str, name: str, kind: str) -> bool:
        """Whether such a span is dropped wherever it starts, if it starts with no attributes."""
        root = Span("", "", None, name, 0, 0, kind, scope)
        child = Span("", "", "any parent", name, 0, 0, kind, scope)
        return bool(self.dropping(root) and self.dropping(child))

    def _drops_by_name(self, scope: str, name: str, kind: str) -> bool:
        """Whether such a span is dropped wherever it stands, and takes nothing inside it along.

        That holds for any attributes but those which protect a span.
        """
        for rule in self._candidates(scope, name, kind):
            if rule.action == "keep" or (rule.action == "drop" and kind == "server" and "path" in rule.match):
                return False
            if rule.action == "drop" and rule.match.keys() <= {"scope", "name", "kind"}:
                return not role_of(name, {})
        return False

    def _drops_scope(self, scope: str) -> bool:
        """Whether a rule drops a library as a whole, and no earlier one might keep a span of it."""
        for rule in self._rules:
            if not _fits(scope, rule.match.get("scope")):
                continue
            if rule.action == "keep":
                return False
            if rule.action == "drop" and rule.match.keys() == {"scope"}:
                return True
        return False

    def conditions_met(self, span: Span) -> list[str]:
        """All that the rules need of a span's attributes, to judge it after those have been masked."""
        rules = self._by_origin(span.scope, span.kind)
        return [
            rule._condition for rule in rules if rule._condition and rule._fits_attributes(span.attributes)
        ]

    def renamed(self, span: Span, *, is_repeat: bool = False) -> str:
        for rule in self._candidates(span.scope, span.name, span.kind):
            if rule.action == "rename" and rule._fits_details(span, is_repeat):
                return rule._new_name(span)
        return span.name

    def _find_candidates(self, scope: str, name: str, kind: str) -> tuple[Rule, ...]:
        return tuple(rule for rule in self._by_origin(scope, kind) if _fits(name, rule.match.get("name")))

    def _find_by_origin(self, scope: str, kind: str) -> tuple[Rule, ...]:
        return tuple(rule for rule in self._rules if rule._fits_origin(scope, kind))


def rules_in(names: Mapping[str, Any]) -> Rules:
    """The `RULES` of a rules file, given its globals. They mask with the file's `mask` function, if any."""
    rules = names["RULES"]
    return Rules(*rules, mask=getattr(rules, "mask", None) or names.get("mask"))


def drops_whole_request(rule: Rule, span: Span) -> bool:
    """Whether all that happens inside the dropped span goes too, as a health check's queries do."""
    return span.is_root and span.kind == "server" and "path" in rule.match


def as_text(value: object) -> str:
    """A name or a value as rules see it. Programs also use numbers and Enums for these."""
    return str(value.value if isinstance(value, Enum) else value)


def url_path(attributes: Mapping[str, Any]) -> str | None:
    for key in URL_KEYS:
        if key in attributes:
            _, path = split_url(attributes[key])
            return path
    return None


def split_url(value: object) -> tuple[str, str]:
    """The origin and the path, without the query. Unlike `urlsplit`, this takes any text."""
    found = _URL.match(str(value))
    assert found  # Both parts may be empty.
    return found[1], found[2]


def http_verb(attributes: Mapping[str, Any]) -> str:
    """Some instrumentations name no method for a GET."""
    return str(attributes.get("http.request.method") or attributes.get("http.method") or "GET")


def _is_protected(span: Span, is_repeat: bool) -> bool:
    is_served_hop = span.kind == "server" and keys.METHOD in span.attributes
    return is_served_hop or (bool(span.role) and not is_repeat)


def _fits(value: str | None, patterns: Any) -> bool:
    """`patterns` is what `_patterns` made of a rule's argument, or None if the rule has no such argument."""
    if patterns is None or value is None:
        return patterns is None
    return any(fnmatchcase(value, pattern) for pattern in patterns)


def _checked(key: str, given: Any) -> object:
    """One argument of a rule in the form that matching needs. Raises TypeError if it could never work."""
    if key not in Match.__optional_keys__:
        raise TypeError(f"cannot match on {key!r}")
    if key in ("root", "repeat"):
        if given not in (True, False):
            raise TypeError(f"takes True or False for {key}, not {given!r}")
        return bool(given)
    if key != "attributes":
        return _patterns(key, given)
    if not isinstance(given, Mapping):
        raise TypeError(f"takes a mapping of keys to patterns for attributes, not {given!r}")
    return {as_text(name): _patterns(name, patterns) for name, patterns in given.items()}


def _patterns(key: str, given: object) -> tuple[str, ...] | None:
    if given is None:
        return None
    if isinstance(given, Collection) and not isinstance(given, str | bytes):
        several = given
    else:
        several = [given]
    if isinstance(given, Mapping) or not all(isinstance(each, str | int | float | Enum) for each in several):
        raise TypeError(f"takes text, a number or several of those for {key}, not {given!r}")
    return tuple(each.name.lower() if isinstance(each, SpanKind) else as_text(each) for each in several)
