"""A span's details, as the sections that `templates/details.js` draws."""

from collections.abc import Iterator, Mapping
from typing import Any

from onetree.analysis.cost import cost_of
from onetree.analysis.details import details, readable, readable_message, readable_pairs
from onetree.analysis.text import counted, duration, label, printable, redactor
from onetree.analysis.tree import Tree
from onetree.tracing.content import encodable
from onetree.tracing.policy.messages import Chat
from onetree.tracing.span import Span

_LONGEST_TEXT = 20_000
_MAX_EVENTS = 200

_Section = tuple[str, str, str | Mapping[str, str]]
"""Its style, its title, and a text or a table."""


class PageTexts:
    """Each distinct text is masked once and is on the page once, however many model calls repeat it."""

    def __init__(self) -> None:
        self.listed = [""]
        self._numbers = {("", False): 0, ("", True): 0}

    def number_of(self, text: str, *, is_label: bool = False) -> int:
        if (text, is_label) not in self._numbers:
            self._numbers[text, is_label] = len(self.listed)
            self.listed.append(label(text) if is_label else shown_text(text))
        return self._numbers[text, is_label]


def shown_text(text: str) -> str:
    """Masked, and without the middle if it is long. The end of a traceback or a log says the most."""
    text = redactor().mask(encodable(text))
    extra = len(text) - _LONGEST_TEXT
    if (extra) > 0:
        half = _LONGEST_TEXT // 2
        text = f"{text[:half]}\n[… {extra:,} characters that `onetree show --span` has]\n{text[-half:]}"
    return printable(text)


def sections(tree: Tree, span: Span, texts: PageTexts) -> list[list[Any]]:
    number = texts.number_of
    return [
        [
            number(style),
            number(title, is_label=True),
            number(body) if isinstance(body, str) else [[number(key), number(v)] for key, v in body.items()],
        ]
        for style, title, body in _sections(tree, span)
    ]


def _sections(tree: Tree, span: Span) -> Iterator[_Section]:
    found = details(span)
    if any(span.tokens):
        used = "{:,} → {:,} tokens".format(*span.tokens)
    else:
        used = ""
    facts = (label(tree.agents[span]), duration(span.seconds), used, used and str(cost_of(tree, [span])))
    yield "facts", "", " · ".join(filter(None, facts))
    if span.error:
        yield "error", "Error", span.error
    yield from (("error code", "Exception", exception) for exception in found.exceptions)
    if found.chat:
        yield from _chat(found.chat)
    yield from (("code", heading.capitalize(), text) for heading, text in found.content.items())
    if found.attributes:
        yield "", "Attributes", readable_pairs(found.attributes)
    for name, time, attributes in found.events[:_MAX_EVENTS]:
        yield (
            "",
            f"Event after {duration(max(time - span.start, 0) / 1e9)}: {name}",
            readable_pairs(attributes),
        )
    left_out = len(found.events[_MAX_EVENTS:])
    if left_out:
        yield "facts", "", f"And {counted(left_out, 'more event')}, which `onetree show --span` has."
    origin = {
        "library": span.scope,
        "kind": span.kind,
        "span": span.id,
        "parent": span.parent_id,
        "trace": span.trace_id,
    }
    yield "", "Origin and ids", {key: value for key, value in origin.items() if value}


def _chat(chat: Chat) -> Iterator[_Section]:
    """This turn starts at the user's last message. What is marked "earlier" is folded away."""
    turn = max((place for place, message in enumerate(chat.input) if message.role == "user"), default=0)
    names = {call.id: call.name for message in chat.input for call in message.tool_calls if call.id}
    if chat.tools:
        offered = {
            tool.name: f"{tool.description}\n{readable(tool.parameters or '')}".strip() for tool in chat.tools
        }
        yield "earlier", "Tools on offer", offered
    for place, message in enumerate([*chat.input, *chat.output]):
        if message.role in ("user", "assistant", "tool"):
            style = message.role
        else:
            style = "system"
        is_output = place >= len(chat.input)
        title = f"{message.role} {names.get(message.call_id, '')}".strip() + ", in this call" * is_output
        yield f"said {style}{' earlier' * (place < turn)}", title, readable_message(message)
