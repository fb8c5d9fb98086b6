"""What the offline model does next. It follows fixed steps and repeats what its tools return."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from strands.types.content import Messages
from strands.types.tools import ToolSpec

from onetree.agents.docs import words
from onetree.agents.docs.passages import NOTHING
from onetree.agents.offline.answers import EXPERT_OFFER, NO_MORE, best_passage, offer
from onetree.tracing.a2a_wire.reply import Reply
from onetree.tracing.a2a_wire.shapes import read_result
from onetree.tracing.conventions import parsed

_LIST = "a2a_list_discovered_agents"
_SEND = "a2a_send_message"
_ASK = "ask_user"
_TIME = "current_time"
_ABOUT_TIME = re.compile(
    r"\b(what|which)('s| is)? (the )?(time|day|date|weekday)\b(?! ?\w* (do|does|should|format))"
    r"|\b(current|today's|local) (time|date)|\bday of the week|何時|何曜日|何日|今日の日付|現在時刻",
    re.I,
)


@dataclass
class PlannedCall:
    name: str
    arguments: dict[str, Any]
    result: str = ""
    failed: bool = False


@dataclass
class _Turn:
    question: str
    calls: list[PlannedCall] = field(default_factory=list)

    def made(self, name: str) -> list[PlannedCall]:
        return [call for call in self.calls if call.name == name]


def next_step(messages: Messages, tools: Sequence[ToolSpec]) -> str | list[PlannedCall]:
    """The answer, or the tools to call first."""
    *earlier, turn = _turns(messages)
    if any(tool["name"] == _SEND for tool in tools):
        return _as_parent(turn, earlier)
    return _as_expert(turn, earlier, tools)


def words_of(answer: str) -> list[str]:
    """The chunks in which an answer is streamed."""
    return re.findall(r"\S+\s*|\s+", answer)


def _turns(messages: Messages) -> list[_Turn]:
    turns = [_Turn("")]
    calls = dict[str, PlannedCall]()
    for message in messages:
        texts = [block["text"] for block in message["content"] if "text" in block]
        if message["role"] == "user" and texts:
            turns.append(_Turn("\n".join(texts)))
        for block in message["content"]:
            use = block.get("toolUse")
            result = block.get("toolResult")
            if use:
                call = calls.setdefault(use["toolUseId"], PlannedCall(use["name"], use["input"]))
                turns[-1].calls.append(call)
            elif result and result["toolUseId"] in calls:
                call = calls[result["toolUseId"]]
                call.result = "\n\n".join(part["text"] for part in result["content"] if "text" in part)
                call.failed = result.get("status") == "error"
    return turns


def _as_parent(turn: _Turn, earlier: list[_Turn]) -> str | list[PlannedCall]:
    clock = turn.made(_TIME)
    if clock:
        return clock[0].result
    if not turn.calls:
        is_about_time = _ABOUT_TIME.search(turn.question) and len(words.terms(turn.question)) <= 3
        return [PlannedCall(_TIME if is_about_time else _LIST, {})]
    if turn.calls[0].failed:
        return turn.calls[0].result
    listing = json.loads(turn.calls[0].result)
    cards = listing["agents"]
    sent = turn.made(_SEND)
    if not sent and not words.is_small_talk(turn.question):
        asked_last = next((t.made(_SEND) for t in reversed(earlier) if t.made(_SEND)), [])
        chosen = _route(turn.question, cards, {call.arguments["target_agent_url"] for call in asked_last})
        question = turn.question
        has_newcomer = not all(_was_asked(card, asked_last) for card in chosen)
        # A child that was not asked before does not know the topic.
        if asked_last and has_newcomer and words.is_follow_up(question):
            question = f"{question} ({asked_last[0].arguments['message_text']})"
        return [
            PlannedCall(_SEND, {"message_text": question, "target_agent_url": card["url"]}) for card in chosen
        ]
    for call in sent:
        call.result = _answer_in(call.result)
    names = {card["url"]: card["name"] for card in cards}
    sections = [
        f"## {names[call.arguments['target_agent_url']]}\n\n{call.result}" if len(sent) > 1 else call.result
        for call in sent
        if call.result != NOTHING
    ] or [*([NOTHING] if sent else []), offer(cards)]
    return "\n\n".join([*sections, listing.get("unavailable", "")]).strip()


def _answer_in(result: str) -> str:
    """Strands' stock tool hands the model the whole task as JSON. onetree's own hands it only the answer."""
    match parsed(result):
        case {"response": {"task": task}, "target_agent_url": _}:
            reply = Reply()
            reply.add(read_result(task))
            return reply.said
    return result


def _was_asked(card: dict[str, Any], calls: list[PlannedCall]) -> bool:
    return any(call.arguments["target_agent_url"] == card["url"] for call in calls)


def _route(question: str, cards: list[dict[str, Any]], asked_last: set[str]) -> list[dict[str, Any]]:
    """The agents that the question names; else the one whose skills fit; else the last asked; else all."""

    def is_named(card: dict[str, Any]) -> bool:
        tags = [card["name"], *(tag for skill in card["skills"] for tag in skill["tags"])]
        return any(words.mentions(question, tag) for tag in tags if tag)

    def fits(card: dict[str, Any]) -> bool:
        offered = words.terms(" ".join(skill["description"] for skill in card["skills"]))
        asked = {term.rstrip("s") for term in words.terms(question)} - {"model", "output", "agent", "store"}
        return not words.is_follow_up(question) and any(term.rstrip("s") in asked for term in offered)

    if re.search(r"\bboth\b|両方", question, re.I) and not any(map(is_named, cards)):
        return cards
    for test in (is_named, fits, lambda card: card["url"] in asked_last):
        chosen = list(filter(test, cards))
        if chosen:
            return chosen
    return cards


def _as_expert(turn: _Turn, earlier: list[_Turn], tools: Sequence[ToolSpec]) -> str | list[PlannedCall]:
    search = next((tool for tool in tools if "search" in tool["name"].lower()), None)
    if search is None:
        return "The offline model needs a search tool, and there is none. Set ONETREE_MODEL to use an LLM."
    found = turn.made(search["name"])
    if found:
        if found[-1].failed:
            raise RuntimeError(f"The search failed: {found[-1].result}")
        if found[-1].result == NOTHING and found[-1].arguments.get("skip"):
            return NO_MORE
        return best_passage(found[-1].result) or NOTHING
    schema = search["inputSchema"]["json"]
    argument = next(iter(schema.get("required") or schema.get("properties") or ["query"]))
    said = [turn.question, *(call.result for call in turn.made(_ASK))]
    if words.is_small_talk(said[-1]):
        return EXPERT_OFFER
    query = " ".join(said)
    previous = [call.arguments for t in earlier for call in t.made(search["name"])]
    if previous and words.asks_for_more(query):
        if "skip" not in schema.get("properties", {}):
            return NO_MORE
        return [PlannedCall(search["name"], {**previous[-1], "skip": previous[-1].get("skip", 0) + 1})]
    if previous and words.is_follow_up(query):
        query = f"{query} {previous[-1].get(argument, '')}"[:1000]
    can_ask = any(tool["name"] == _ASK for tool in tools)
    if (words.terms(query) and not words.asks_for_more(query)) or not can_ask:
        return [PlannedCall(search["name"], {argument: query})]
    if re.search("[ぁ-ヿ]", query):
        return [PlannedCall(_ASK, {"question": "どの機能について知りたいですか？"})]
    return [PlannedCall(_ASK, {"question": "Which feature or task do you mean?"})]
