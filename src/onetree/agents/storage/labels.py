"""Whose text a row holds: the user and the session, as its traces have them.

Several users may speak in one conversation, so each stored message has the labels too. This knows the
history that both runtimes keep, which is Strands' snapshot. Other data has only the labels of its row.
"""

from functools import reduce
from typing import Any

from onetree.agents.turn import WAITING_CHILD
from onetree.tracing import keys, sessions

Labels = dict[str, str | None]
"""By the name of their column. None stands for a label that was not known."""
Message = dict[str, Any]

NOBODY: Labels = {"user_id": None, "session_id": None}
SEVERAL = ""
"""The label of a row in which more than one has spoken. No id is empty."""


def labels_of(row: Any) -> Labels:
    return {column: getattr(row, column) for column in NOBODY}


def current_labels() -> Labels:
    """Those of the question that is being answered."""
    entries = sessions.current()
    return {"user_id": entries.get(keys.USER), "session_id": entries.get(keys.SESSION)}


def with_current_labels(earlier: Labels) -> Labels:
    """A row's labels once the current question is part of it."""
    return _merged(earlier, current_labels())


def labels_of_turns(turns: list[list[Message]]) -> Labels:
    """The labels of a row that holds just these."""
    return reduce(_merged, (_labels_on(message) for turn in turns for message in turn), NOBODY)


def _merged(earlier: Labels, later: Labels) -> Labels:
    """A label that names nobody changes nothing."""
    labels = dict(earlier)
    for column, label in later.items():
        if earlier[column] is None:
            labels[column] = label
        elif label not in (None, earlier[column]):
            labels[column] = SEVERAL
    return labels


def label_new_messages(conversation: dict[str, Any], labels: Labels) -> None:
    """Strands keeps a message's metadata, and does not show it to the model.

    A new question makes the runtime close the tool calls that the turn before it left open. The results
    that it adds for that are nobody's words, so they get the labels of that turn.
    """
    turns = turns_of(conversation)
    for turn in turns:
        of_turn = labels
        if turn is not turns[-1]:
            of_turn = _labels_on(turn[0]) or labels
        for message in turn:
            message.setdefault("metadata", {}).setdefault("custom", {}).setdefault("onetree", of_turn)


def _labels_on(message: Message) -> Labels:
    """Empty for a message that has not been stored yet."""
    return dict(message.get("metadata", {}).get("custom", {}).get("onetree", {}))


def turns_of(conversation: dict[str, Any]) -> list[list[Message]]:
    """Each question, with the messages that follow it."""
    turns: list[list[Message]] = []
    for message in _snapshot(conversation).get("messages", ()):
        if is_question(message) or not turns:
            turns.append([])
        turns[-1].append(message)
    return turns


def is_question(message: Any) -> bool:
    return message["role"] == "user" and not any("toolResult" in block for block in message["content"])


def speakers_of(turn: list[Message], column: str) -> set[str]:
    """There are two if one user has replied to what the agent asked another."""
    return set(filter(None, (_labels_on(message).get(column) for message in turn)))


def keep_only(conversation: dict[str, Any], turns: list[list[Message]]) -> None:
    """Remove the other turns, and what the agent or its children have asked back in them."""
    snapshot = _snapshot(conversation)
    messages = [message for turn in turns for message in turn]
    if messages[-1] is not snapshot["messages"][-1]:
        conversation.pop("waiting", None)
        conversation.pop("asking", None)
    if "waiting" not in conversation:
        snapshot.pop("interrupt_state", None)
    snapshot["messages"] = messages

    blocks = [block for message in messages for block in message["content"]]
    kept_notes = {WAITING_CHILD + block["toolUse"]["toolUseId"] for block in blocks if "toolUse" in block}
    for key in list(snapshot.get("state", ())):
        if key.startswith(WAITING_CHILD) and key not in kept_notes:
            del snapshot["state"][key]


def _snapshot(conversation: dict[str, Any]) -> dict[str, Any]:
    match conversation:
        case {"strands": {"data": dict(snapshot)}}:
            return snapshot
    return {}
