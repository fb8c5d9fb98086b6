"""A span's details, as the sections that `templates/details.js` draws."""

from collections.abc import Iterator, Mapping
from typing import Any

from onetree.analysis.cost import cost_of
from onetree.analysis.details import details, readable, readable_message, readable_pairs
from onetree.analysis.text import counted, duration, label, masked, tokens_in_and_out
from onetree.analysis.tree import Tree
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
        self.spans_left_out = 0
        self.events_left_out = 0
        self._texts_shortened = 0
        self._numbers = {("", False): 0, ("", True): 0}

    def number_of(self, text: str, *, is_label: bool = False) -> int:
        if (text, is_label) not in self._numbers:
            self._numbers[text, is_label] = len(self.listed)
            if is_label:
                self.listed.append(label(text))
            else:
                whole = masked(text)
                self._texts_shortened += len(whole) > _LONGEST_TEXT
                self.listed.append(shortened(whole, _LONGEST_TEXT))
        return self._numbers[text, is_label]

    def left_out(self) -> list[str]:
        """What the page does not hold, so that its search can say so."""
        parts = (
            (self.spans_left_out, f"the content of {counted(self.spans_left_out, 'span')}"),
            (self._texts_shortened, f"the middle of {counted(self._texts_shortened, 'long text')}"),
            (self.events_left_out, counted(self.events_left_out, "event")),
        )
        return [words for count, words in parts if count]


def shortened(text: str, limit: int) -> str:
    """A long text loses its middle, because the end of a traceback or a log says the most."""
    if len(text) <= limit:
        return text
    half = limit // 2
    note = f"[… {len(text) - limit:,} characters that `onetree show --span` has]"
    return f"{text[:half]}\n{note}\n{text[-half:]}"


def sections(tree: Tree, span: Span, texts: PageTexts) -> list[list[Any]]:
    number = texts.number_of
    return [
        [
            number(style),
            number(title, is_label=True),
            number(body) if isinstance(body, str) else [[number(key), number(v)] for key, v in body.items()],
        ]
        for style, title, body in _sections(tree, span, texts)
    ]


def _sections(tree: Tree, span: Span, texts: PageTexts) -> Iterator[_Section]:
    found = details(tree, span)
    used = tokens_in_and_out(span)
    facts = (label(tree.agents[span]), duration(span.seconds), used, used and str(cost_of(tree, [span])))
    yield "facts", "", " · ".join(filter(None, facts))
    if found.error:
        yield "error", "Error", found.error
    yield from (("error code", "Exception", exception) for exception in found.exceptions)
    if found.chat:
        yield from _chat(found.chat)
    yield from (("code", heading.capitalize(), text) for heading, text in found.content.items())
    if found.attributes:
        yield "", "Attributes", readable_pairs(found.attributes)
    for name, time, attributes in found.events[:_MAX_EVENTS]:
        yield (
            "event",
            f"Event after {duration(max(time - span.start, 0) / 1e9)}: {name}",
            readable_pairs(attributes),
        )
    left_out = len(found.events[_MAX_EVENTS:])
    if left_out:
        texts.events_left_out += left_out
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
