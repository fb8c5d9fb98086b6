"""What becomes of a span: whether it stays, its name, its tokens, and what is masked. No threads and no I/O.

The live processor applies the policy to spans as they start and end. `onetree clean` and `onetree collect`
replay a finished trace through it. Each of them takes the same steps:

1. Make a `Node` for each span, parents first. That decides whether the span stays.
2. Close each node, children first. That decides which span carries which tokens.
3. Call `Policy.normalise` and then `Policy.mask` on a copy of each span that stays.
"""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from onetree.tracing import keys
from onetree.tracing.policy import content_off, corrections, pseudonyms, scrubbing
from onetree.tracing.policy.node import Node
from onetree.tracing.policy.redaction import MASK, Masking, Redactor, own_secrets
from onetree.tracing.policy.rules import Rules
from onetree.tracing.span import Span


class Policy:
    def __init__(
        self, rules: Rules, patterns: Iterable[Masking] = (), *, capture_content: bool = True
    ) -> None:
        """`patterns` are masked as well as the known shapes of credentials and this process's secrets."""
        self.rules = rules
        self.capture_content = capture_content
        self.patterns: list[Masking] = []
        if rules.mask:
            self.patterns.append(rules.mask)
        self.mask_also(patterns)

    def mask_also(self, patterns: Iterable[Masking]) -> None:
        self.patterns += [each for each in patterns if each not in self.patterns]
        self._redactor = Redactor(self.patterns, own_secrets())

    def normalise(self, span: Span, node: Node) -> None:
        """Make a kept span true and readable. Raw spans do not get this."""
        new_name = self.rules.renamed(span, is_repeat=node.is_repeat)
        node.write_usage(span)
        corrections.correct(span)
        node.add_what_relatives_know(span)
        if new_name != span.name:
            span.attributes[keys.ORIGINAL_NAME] = span.name
            span.name = new_name

    def mask(self, span: Span, sparing: Collection[str] = ()) -> None:
        """Take out of a span what must not leave the process. Raw spans get this too."""
        self.leave_out_content(span, sparing)
        ids = {key: span.attributes.get(key) for key in pseudonyms.ID_KEYS}
        scrubbing.Scrubber(self._redactor).scrub(span)
        for key, given in ids.items():
            if isinstance(given, str) and span.attributes.get(key) != given:
                span.attributes[key] = self.mask_id(given)

    def mask_id(self, given: str) -> str:
        """A user's or a session's id as it may leave: itself, or a pseudonym if masking would change it."""
        if pseudonyms.is_pseudonym(given) or self.mask_name(given) == given:
            return given
        return pseudonyms.pseudonym(given) or MASK

    def leave_out_content(self, span: Span, sparing: Collection[str] = ()) -> None:
        """Obey ONETREE_CAPTURE_CONTENT=false and the span's own mark, but for the attributes in `sparing`."""
        if self.capture_content and not span.attributes.get(keys.CONTENT_OFF):
            return
        spared = {key: value for key, value in span.attributes.items() if key in sparing}
        content_off.remove_content(span)
        span.attributes |= spared

    def mask_attributes(self, attributes: Mapping[str, Any]) -> dict[str, Any]:
        """For attributes that belong to no span, such as those of a resource."""
        return scrubbing.Scrubber(self._redactor).attributes(attributes)

    def mask_name(self, name: str) -> str:
        return scrubbing.Scrubber(self._redactor).name(name)
