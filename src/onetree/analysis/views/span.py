"""One span in the terminal: what `onetree show --span` prints."""

from collections.abc import Iterator, Mapping
from textwrap import indent

from rich.text import Text

from onetree.analysis.cost import cost_of
from onetree.analysis.details import details, readable_message, readable_pairs
from onetree.analysis.summary import local_time
from onetree.analysis.text import duration, label, masked, tokens_in_and_out
from onetree.analysis.tree import Tree
from onetree.analysis.views.terminal import outcome_mark
from onetree.tracing.policy.messages import Chat
from onetree.tracing.span import Span

_ROLE_STYLES = {"system": "dim", "user": "cyan", "assistant": "green", "tool": "magenta"}


def span_report(tree: Tree, span: Span) -> Iterator[Text]:
    found = details(tree, span)
    yield Text.assemble((label(span.name), "bold"), outcome_mark(span))
    used = tokens_in_and_out(span)
    facts = (label(span.service), f"{local_time(span.start):%Y-%m-%d %H:%M:%S}", duration(span.seconds), used)
    yield Text(", ".join(filter(None, (*facts, str(cost_of(tree, [span]))))), "dim")
    if found.error:
        yield from _section("error", found.error, "red")
    for exception in found.exceptions:
        yield from _section("exception", exception, "red")
    if found.chat:
        yield from _chat(found.chat)
    for heading, text in found.content.items():
        yield from _section(heading, text)
    if found.attributes:
        yield from _section("attributes", _pairs(found.attributes))
    for name, time, attributes in found.events:
        after = duration(max(time - span.start, 0) / 1e9)
        yield from _section(f"event {name}, after {after}", _pairs(attributes))
    ids = {"span": span.id, "parent": span.parent_id, "trace": span.trace_id}
    yield Text("\n" + ", ".join(f"{name} {label(value)}" for name, value in ids.items() if value), "dim")


def _chat(chat: Chat) -> Iterator[Text]:
    if chat.tools:
        yield from _section("tools on offer", ", ".join(tool.name for tool in chat.tools), "dim")
    names = {call.id: call.name for message in chat.input for call in message.tool_calls}
    for message in chat.input:
        heading = f"{message.role} {names.get(message.call_id, '') if message.call_id else ''}"
        yield from _section(heading, readable_message(message), _ROLE_STYLES.get(message.role, ""))
    for message in chat.output:
        yield from _section(f"{message.role}, in this call", readable_message(message), "green")


def _pairs(attributes: Mapping[str, object]) -> str:
    return "\n".join(f"{label(key)}: {text}" for key, text in readable_pairs(attributes).items())


def _section(heading: str, text: str, style: str = "") -> Iterator[Text]:
    yield Text(f"\n{label(heading)}", f"bold {style}")
    if text:
        # The indent keeps a line of the content from passing for a heading.
        yield Text(indent(masked(text), "  "))
