"""Assembles an agent's reply from what it sends, for the hop span and for a caller.

It reads the JSON of A2A 0.3 and 1.0. Agents put their answer in different places. In order of preference:

1. artifacts, whole or in chunks;
2. a message on its own, or the message of the status that ends the task;
3. the messages of `working` statuses, which a whole task holds in its history.
"""

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from onetree.tracing.hops import wire

COMPLETED = "TASK_STATE_COMPLETED"
INPUT_REQUIRED = "TASK_STATE_INPUT_REQUIRED"
AUTH_REQUIRED = "TASK_STATE_AUTH_REQUIRED"
_UNDER_WAY = wire.RUNNING | {"TASK_STATE_UNSPECIFIED"}
_ADK_TOOL_PARTS = ("function_call", "function_response", "tool_call", "tool_response")
_CONTENT_KEYS = ("data", "file", "raw", "url")
_SIGN_OFF = re.compile(r"\b(done|complete|finish|succe)|完了", re.IGNORECASE)
_LONGEST_SIGN_OFF = 60


class Reply:
    """Give it each result of a call, in order. It keeps about `limit` characters from each of the places."""

    def __init__(self, limit: int = sys.maxsize) -> None:
        self.task_id: str | None = None
        self.context_id: str | None = None
        self.state: str | None = None
        """The task's state in the spelling of 1.0, or None if there is no task."""
        self.note = ""
        """What the agent says of that state: its progress, its question, or why it failed."""
        self.running = False
        """The task is under way, so the answer is not whole yet."""
        self.over = False
        """The agent has said that this response holds nothing more."""
        self.chunks = 0
        """How many pieces of artifacts, and messages on their own, have arrived."""
        self._limit = limit
        self._artifacts, self._messages, self._statuses = _Texts(limit), _Texts(limit), _Texts(limit)

    def add(self, result: dict[str, Any]) -> None:
        """Take a task, a message or an update. A wrong shape raises LookupError, TypeError or the like."""
        if "artifact" not in result:
            result = wire.unwrap(result)
        if artifact := result.get("artifact"):
            self._add_artifact(artifact, None, bool(result.get("append")), bool(result.get("lastChunk")))
            if self.task_id:
                return
            self.running = True
        elif status := result.get("status"):
            self._add_status(status, result)
        elif "parts" in result and not _is_users(result):
            if text := _text_of(result):
                self.chunks += 1
                self._messages.add(text)
            self.running, self.over = False, True
        if isinstance(task_id := result.get("taskId") or ("status" in result and result.get("id")), str):
            self.task_id = task_id
        if isinstance(context_id := result.get("contextId"), str) and context_id:
            self.context_id = context_id

    @property
    def text(self) -> str:
        """The answer so far. A question, or the reason for a failure, is in `note`."""
        closing = self.note if self.state == COMPLETED else ""
        answer = _paragraphs(self._artifacts.text(), self._messages.text(), closing)
        if self.state != COMPLETED or self._artifacts.size or self._messages.size:
            return answer
        said = self._statuses.text().removesuffix(answer).strip()
        return answer if _is_only_progress(said, closing) else _paragraphs(said, answer)

    @property
    def answered(self) -> bool:
        """The task is completed, or a message ended the reply, after which no SDK updates the task."""
        return self.state == COMPLETED or (not self.running and self.state in (None, *_UNDER_WAY))

    @property
    def said(self) -> str:
        """All that the agent has to show, whatever the state: the answer so far, and the note."""
        return self.text if self.running or self.state == COMPLETED else _paragraphs(self.text, self.note)

    def _add_artifact(self, artifact: dict[str, Any], index: int | None, append: bool, last: bool) -> None:
        key = artifact.get("artifactId") or index
        # An empty chunk only marks the end. Without `append`, it would erase the answer.
        if text := "".join(_texts_of(artifact)):
            self.chunks += 1
            self._artifacts.put(key, text, append, artifact.get("name"), to_end=index is not None)
        if last:
            self._artifacts.close(key)

    def _add_status(self, status: dict[str, Any], result: dict[str, Any]) -> None:
        self.state = state = wire.state_name(status.get("state") or "unknown")
        self.running = state in _UNDER_WAY
        is_task = "taskId" not in result
        # A stream that carries the reply to a question may open with the task as it was, still asking.
        may_go_on = self.running or (is_task and state in (INPUT_REQUIRED, AUTH_REQUIRED))
        self.over = bool(result.get("final", not may_go_on))
        for index, artifact in enumerate(result.get("artifacts") or ()):
            self._add_artifact(artifact, index, False, False)
        if history := result.get("history"):
            self._add_history(history)
        message = status.get("message") or {}
        text = "" if _is_users(message) else _text_of(message)[: self._limit]
        if self.running and text and not (is_task and text == self.note):  # A polled task repeats itself.
            self._statuses.add(text)
        self.note = text if self.running or state == COMPLETED else _words_of(message)[: self._limit]

    def _add_history(self, history: list[dict[str, Any]]) -> None:
        """Only what follows the user's last message belongs to this turn."""
        start = max((index + 1 for index, message in enumerate(history) if _is_users(message)), default=0)
        told = _Texts(self._limit)
        for message in history[start:]:
            if text := _text_of(message):
                told.add(text)
        if self.state in _UNDER_WAY or self.state == COMPLETED:  # A history may be cut to its last messages.
            self._statuses = max(self._statuses, told, key=lambda texts: texts.size)


@dataclass(slots=True)
class _Text:
    name: object
    chunks: list[str] = field(default_factory=list)
    size: int = 0
    cut: int = 0
    closed: bool = False


class _Texts:
    """Texts by their ids, each of which can grow or be replaced, within one limit of size."""

    def __init__(self, limit: int) -> None:
        self._limit, self.size, self._cut = limit, 0, 0
        self._texts: dict[object, _Text] = {}

    def put(self, key: object, chunk: str, append: bool, name: object = None, to_end: bool = False) -> None:
        """`to_end` is for a whole task, whose order is the true one even if chunks were missed."""
        text = self._texts.get(key)
        if text is None:
            if self.size >= self._limit:
                self._cut += len(chunk)
                return
            text = self._texts[key] = _Text(name)
        elif not append:
            self.size -= text.size
            text.chunks, text.size, text.cut = [], 0, 0
            if to_end:
                self._texts[key] = self._texts.pop(key)
        if kept := chunk[: self._limit - self.size]:
            text.chunks.append(kept)
            text.size += len(kept)
            self.size += len(kept)
        text.cut += len(chunk) - len(kept)

    def add(self, text: str) -> None:
        """Add a text of its own. Messages are not kept by id, since some agents give them all the same."""
        self.put(len(self._texts), text, append=False)

    def close(self, key: object) -> None:
        if text := self._texts.get(key):
            text.closed = True

    def text(self) -> str:
        """Neighbours of one name may be chunks, since some agents give each chunk a new id."""
        runs: list[list[str]] = []
        before = None
        for text in self._texts.values():
            if before is None or before.closed or before.name != text.name:
                runs.append([])
            runs[-1].append("".join(text.chunks))
            before = text
        whole = "\n\n".join(_merge(run).strip("\n") for run in runs)
        cut = self._cut + sum(text.cut for text in self._texts.values())
        return f"{whole}…[cut: {cut:,} more characters]" if cut else whole


def _is_only_progress(said: str, closing: str) -> bool:
    """Nothing in A2A tells an answer from a remark, so in doubt the working statuses are kept."""
    if not closing or (len(closing) <= _LONGEST_SIGN_OFF and _SIGN_OFF.search(closing)):
        return False
    return len(said) <= len(closing) or all(remark.endswith(("...", "…")) for remark in said.split("\n\n"))


def _merge(pieces: Sequence[str]) -> str:
    """Pieces are snapshots of a growing text, chunks of one text, or texts of their own."""
    if len(pieces) < 2:
        return "".join(pieces)
    if (
        all(b.startswith(a) for a, b in pairwise(pieces))
        or "".join(pieces[:-1]).strip() == pieces[-1].strip()
    ):
        return pieces[-1]
    return _join(pieces, "\n\n")


def _join(pieces: Sequence[str], separator: str) -> str:
    if len(pieces) < 2 or any(_is_mid_sentence(a, b) for a, b in pairwise(pieces)):
        return "".join(pieces)
    return separator.join(piece.strip("\n") for piece in pieces)


def _is_mid_sentence(before: str, after: str) -> bool:
    """A whole text has no space at either end. Thai, Chinese and Japanese have none between words."""
    end, start = before[-1:], after[:1]
    return " " in (end, start) or ((end + start).isalpha() and min(end, start) >= "\u0e00")


def _paragraphs(*texts: str) -> str:
    """`texts` in order, without one that only repeats the end of an earlier one."""
    kept: list[str] = []
    for text in texts:
        if text.strip() and not any(other.rstrip().endswith(text.strip()) for other in kept):
            kept.append(text.strip("\n"))
    return "\n\n".join(kept)


def _texts_of(holder: dict[str, Any]) -> list[str]:
    """Data and files stand on lines of their own. The thoughts and tool calls that ADK sends are left out."""
    texts = []
    for part in holder.get("parts") or ():
        about = part.get("metadata")
        if about and (about.get("adk_thought") or about.get("adk_type") in _ADK_TOOL_PARTS):
            continue
        if isinstance(text := part.get("text"), str):
            texts.append(text)
        elif any(part.get(key) is not None for key in _CONTENT_KEYS):
            texts.append(f"\n{_describe(part)}\n")
    return texts


def _describe(part: dict[str, Any]) -> str:
    """Data as JSON, or a file as its name, then its type and its size or address."""
    part = {key: value for key, value in part.items() if value is not None}
    file = part.get("file", part)
    name, address = file.get("filename") or file.get("name"), str(file.get("uri") or file.get("url"))
    if address.startswith("data:"):  # Such an address is the whole file.
        kind, _, content = address.removeprefix("data:").partition(",")
        part = {"mediaType": kind.partition(";")[0], "raw": content}
    note = wire.text_of({"parts": [part]})
    return f"{name} {note}" if name and "data" not in part else note


def _text_of(message: dict[str, Any]) -> str:
    return _join([text for text in _texts_of(message) if text], "\n")


def _words_of(message: dict[str, Any]) -> str:
    """A question or a reason. Data beside the words says the same for programs, so it is left out."""
    words = [part for part in message.get("parts") or () if part.get("text")]
    return _text_of({"parts": words}) or "\n".join(map(_describe, message.get("parts") or ()))


def _is_users(message: dict[str, Any]) -> bool:
    return message.get("role") in ("user", "ROLE_USER")
