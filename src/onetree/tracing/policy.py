"""The one policy for dropping, naming, counting tokens and masking.

The live processor applies it to spans as they start and end. `onetree clean` and `onetree collect` replay a
finished trace through it. For each span, a caller makes a `Place` (parents first), closes it (children
first), and has `Policy.polish` change a copy of what is kept.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, Generic, TypeVar

from onetree.tracing import genai, tokens, transforms
from onetree.tracing.redaction import Redactor, own_secrets
from onetree.tracing.relatives import Relatives
from onetree.tracing.rules import Facts, Rule, Rules, drops_whole_request

Id = TypeVar("Id")


class Place(Generic[Id]):
    """Whether a span is kept, which span it hangs from, and which tokens it carries."""

    __slots__ = (
        "_anchor",
        "_nearest",
        "_tally",
        "facts",
        "parent",
        "relatives",
        "reports",
        "rule",
        "unwanted",
    )

    def __init__(
        self,
        rules: Rules,
        own: Id,
        facts: Facts,
        above: "Place[Id] | None",
        parent: Id | None,
        *,
        keep: bool,
        has_left: bool = False,
    ) -> None:
        """Decide on a starting span.

        Args:
            own: What the caller knows the span by.
            above: The place of its parent, if that is known. Otherwise `parent` is used as it is.
            keep: Keep the span whatever the rules say, unless it only repeats a model call.
            has_left: The span was sent before, so it cannot hand its tokens to a model call around it.
        """
        self.parent: Id | None = above._anchor if above else parent
        """The nearest ancestor that is kept."""
        outer = above._nearest if above else None
        self.facts = facts = situated(facts, above, parent)
        inherited = above.unwanted if above and not keep else None
        self.rule: Rule | None = None if keep and not facts.repeat else inherited or rules.dropping(facts)
        """The rule that drops the span."""
        self.reports: Sequence[tokens.Report] = ()
        is_unwanted = self.rule and (inherited or drops_whole_request(self.rule, facts))
        self.unwanted: Rule | None = self.rule if is_unwanted else None
        """The rule that drops the whole request which the span is part of."""
        self._anchor: Id | None = self.parent if self.rule else own
        self._nearest: Facts | None = outer if self.rule else facts
        self._tally: tokens.Tally = tokens.Tally(facts, above._tally if above else None)
        if has_left:
            self._tally.keep_own_tokens()
        self.relatives: Relatives = Relatives(facts, above.relatives if above else None)

    def close(self, attributes: Mapping[str, Any]) -> None:
        """Count the ended span's tokens. If no other span can carry them, it is kept after all."""
        self.reports = self._tally.close(attributes)
        self.relatives.close(attributes)
        if self.reports and not self.unwanted:
            self.rule = None


def situated(facts: Facts, above: Place[Id] | None, parent: Id | None) -> Facts:
    """`facts` with the two that depend on which of the span's ancestors are kept."""
    root = (above._anchor if above else parent) is None
    repeat = bool(above and above._nearest and tokens.is_repeat(facts, above._nearest))
    return facts if (root, repeat) == (facts.root, facts.repeat) else facts._replace(root=root, repeat=repeat)


class Policy:
    def __init__(self, rules: Rules, patterns: Iterable[str] = (), *, capture_content: bool = True) -> None:
        """`patterns` are masked as well as the known shapes of credentials and this process's secrets."""
        self.rules, self._capture_content = rules, capture_content
        self.patterns: list[str] = []
        self.mask_also(patterns)

    def mask_also(self, patterns: Iterable[str]) -> None:
        self.patterns += patterns
        self._redactor = Redactor(self.patterns, own_secrets())

    def polish(self, span: transforms.Draft, place: Place[Any], facts: Facts, service: str) -> None:
        """Make a kept span true and readable. `facts` are those that the `rename` rules see."""
        tokens.write_usage(span.attributes, place.reports)
        place.relatives.inform(span.attributes, service)
        self.tidy(span, facts.name)
        span.name = self.rules.renamed(facts, service)

    def tidy(self, span: transforms.Draft, name: str) -> None:
        """The part of `polish` that depends on no other span. Doing it again changes nothing."""
        genai.correct(span)
        transforms.tidy(name, span.attributes)

    def mask(self, span: transforms.Draft, sparing: Collection[str] = ()) -> None:
        """Take out of a span what must not leave the process. Raw spans get this too."""
        self.leave_out_content(span, sparing)
        transforms.Scrubber(self._redactor).scrub(span)

    def leave_out_content(self, span: transforms.Draft, sparing: Collection[str] = ()) -> None:
        """Obey ONETREE_CAPTURE_CONTENT=false, but for the attributes in `sparing`."""
        if not self._capture_content:
            spared = {key: value for key, value in span.attributes.items() if key in sparing}
            transforms.remove_content(span)
            span.attributes |= spared

    def mask_resource(self, attributes: Mapping[str, Any]) -> dict[str, Any]:
        return transforms.Scrubber(self._redactor).attributes(attributes)
