"""Assembles an agent's reply from what it sends, for the hop span and for a caller.

It reads the JSON of A2A 0.3 and 1.0. Agents put their answer in different places. In order of preference:

1. artifacts, whole or in chunks;
2. a message on its own, or the message of the status that ends the task;
3. the messages of `working` statuses, which a whole task holds in its history.
"""

import re
import sys
from collections.abc import Iterator
from typing import Any

from onetree.tracing.hops import wire
from onetree.tracing.hops.texts import Texts, join, paragraphs, repeats_end

COMPLETED = "TASK_STATE_COMPLETED"
INPUT_REQUIRED = "TASK_STATE_INPUT_REQUIRED"
AUTH_REQUIRED = "TASK_STATE_AUTH_REQUIRED"
_UNDER_WAY = wire.RUNNING | {"TASK_STATE_UNSPECIFIED"}
_NEED_A_NOTE = wire.FAILED | {INPUT_REQUIRED, AUTH_REQUIRED}
_ADK_TOOL_PARTS = ("function_call", "function_response", "tool_call", "tool_response")
_CONTENT_KEYS = ("data", "file", "raw", "url")
_SNAKE_CASE_KEYS = frozenset({"task_id", "context_id", "message_id", "artifact_update", "status_update"})
_SIGN_OFF = re.compile(
    r"\b(done|complete|finish|succe|let me know|anything else|hope th)|完了", re.IGNORECASE
)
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
        self._has_words = False
        """An artifact or a message has text, and not only data or files."""
        self._artifacts, self._messages, self._statuses = Texts(limit), Texts(limit), Texts(limit)

    def add(self, result: dict[str, Any]) -> None:
        """Take a task, a message or an update. A wrong shape raises LookupError, TypeError or the like."""
        if "artifact" not in result:
            result = wire.unwrap(result)
        if not _SNAKE_CASE_KEYS.isdisjoint(result):
            result = wire.unwrap(_in_camel_case(result))
        if artifact := result.get("artifact"):
            append = bool(result.get("append"))
            key = artifact.get("artifactId") or max(len(self._artifacts) - append, 0)
            self._add_artifact(artifact, key, append)
            if result.get("lastChunk"):
                self._artifacts.close(key)
            if self.task_id:
                return
            self.running = True
        elif status := result.get("status"):
            self._add_status(status, result)
        elif "parts" in result and not _is_users(result):
            if text := _text_of(result):
                self.chunks += 1
                self._messages.add(text)
                self._has_words = self._has_words or _has_words(result)
            self.running, self.over = False, True
        if isinstance(task_id := result.get("taskId") or ("status" in result and result.get("id")), str):
            self.task_id = task_id
        if isinstance(context_id := result.get("contextId"), str) and context_id:
            self.context_id = context_id

    @property
    def text(self) -> str:
        """The answer so far. A question, or the reason for a failure, is in `note`."""
        closing = self.note if self.state == COMPLETED else ""
        answer = paragraphs(self._artifacts.text(), self._messages.text(), closing)
        if self.state != COMPLETED or self._has_words:
            return answer
        said = self._statuses.text().strip()
        if repeats_end(closing, said):
            said = said.removesuffix(closing.strip()).strip()
        has_content = bool(self._artifacts or self._messages)
        is_progress = _is_only_progress(said, closing) or (has_content and _trails_off(said))
        return answer if is_progress else paragraphs(said, answer)

    @property
    def answered(self) -> bool:
        """The task is completed, or a message ended the reply, after which no SDK updates the task."""
        return self.state == COMPLETED or (not self.running and self.state in (None, *_UNDER_WAY))

    @property
    def said(self) -> str:
        """All that the agent has to show, whatever the state: the answer so far, and the note."""
        return self.text if self.running or self.state == COMPLETED else paragraphs(self.text, self.note)

    def _add_artifact(
        self, artifact: dict[str, Any], key: object, append: bool, to_end: bool = False
    ) -> None:
        # An empty chunk only marks the end. Without `append`, it would erase the answer.
        if text := "".join(_texts_of(artifact)):
            self.chunks += 1
            self._artifacts.put(key, text, append, artifact.get("name"), to_end)
            self._has_words = self._has_words or _has_words(artifact)

    def _add_status(self, status: dict[str, Any], result: dict[str, Any]) -> None:
        self.state = state = wire.state_name(status.get("state") or "unknown")
        self.running = state in _UNDER_WAY
        is_task = "taskId" not in result
        # A stream that carries the reply to a question may open with the task as it was, still asking.
        may_go_on = self.running or (is_task and state in (INPUT_REQUIRED, AUTH_REQUIRED))
        self.over = bool(result.get("final", not may_go_on))
        keys = set[object]()
        for index, artifact in enumerate(result.get("artifacts") or ()):
            key = artifact.get("artifactId")
            keys.add(key := key if key and key not in keys else index)  # Some agents use one id for all.
            self._add_artifact(artifact, key, append=False, to_end=True)
        told = self._statuses
        if history := result.get("history"):  # A history may be cut to its last messages.
            told = max(told, self._this_turn(history), key=lambda texts: texts.size)
        if self.running or state == COMPLETED:
            self._statuses = told
        message = status.get("message") or {}
        text = "" if _is_users(message) else _text_of(message)[: self._limit]
        if self.running and text and not (is_task and text == self.note):  # A polled task repeats itself.
            self._statuses.add(text)
        self.note = text if self.running or state == COMPLETED else _words_of(message)[: self._limit]
        # A question or a reason may have come before the state that it belongs to.
        if state in _NEED_A_NOTE and not (self.note or self._has_words or _trails_off(told.text())):
            self.note = told.text()

    def _this_turn(self, history: list[dict[str, Any]]) -> Texts:
        """Only what follows the user's last message belongs to this turn."""
        start = max((index + 1 for index, message in enumerate(history) if _is_users(message)), default=0)
        told = Texts(self._limit)
        for message in history[start:]:
            if text := _text_of(message):
                told.add(text)
        return told


def _is_only_progress(said: str, closing: str) -> bool:
    """Nothing in A2A tells an answer from a remark, so in doubt the working statuses are kept."""
    if not closing or (len(closing) <= _LONGEST_SIGN_OFF and _SIGN_OFF.search(closing)):
        return False
    return len(said) <= len(closing) or _trails_off(said)


def _trails_off(said: str) -> bool:
    return all(remark.endswith(("...", "…")) for remark in said.split("\n\n"))


def _in_camel_case(value: Any) -> Any:
    """Python servers may send their models' own field names. Data and metadata keep theirs."""
    if isinstance(value, list):
        return list(map(_in_camel_case, value))
    if not isinstance(value, dict):
        return value
    return {
        re.sub("_(.)", lambda found: found[1].upper(), key): (
            each if key in ("data", "metadata") else _in_camel_case(each)
        )
        for key, each in value.items()
    }


def _has_words(holder: dict[str, Any]) -> bool:
    return any(str(part.get("text") or "").strip() for part in _shown_parts(holder))


def _shown_parts(holder: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The thoughts and tool calls that ADK sends are left out."""
    for part in holder.get("parts") or ():
        about = part.get("metadata")
        if not (about and (about.get("adk_thought") or about.get("adk_type") in _ADK_TOOL_PARTS)):
            yield part


def _texts_of(holder: dict[str, Any]) -> list[str]:
    """Data and files stand on lines of their own."""
    texts = []
    for part in _shown_parts(holder):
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
    return join([text for text in _texts_of(message) if text], "\n")


def _words_of(message: dict[str, Any]) -> str:
    """A question or a reason. Data beside the words says the same for programs, so it is left out."""
    words = [part for part in message.get("parts") or () if part.get("text")]
    return _text_of({"parts": words}) or "\n".join(map(_describe, message.get("parts") or ()))


def _is_users(message: dict[str, Any]) -> bool:
    return message.get("role") in ("user", "ROLE_USER")
