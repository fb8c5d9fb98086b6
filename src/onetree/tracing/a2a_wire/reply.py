"""Puts an agent's reply together from the results of a call, for the caller and for the hop spans.

It goes by ids, flags and states, and never by how a text looks. The answer is, in this order:

1. the messages of `working` statuses, but only if no artifact and no message has text;
2. the artifacts, each whole or in chunks;
3. the messages that come on their own;
4. the message of the status that completes the task.
"""

import sys

from onetree.tracing.a2a_wire import states
from onetree.tracing.a2a_wire.shapes import Json, part_text
from onetree.tracing.a2a_wire.texts import Texts

_UNDER_WAY = states.RUNNING | {states.UNSPECIFIED}
_ADK_TOOL_PARTS = ("function_call", "function_response", "tool_call", "tool_response")


class Reply:
    """Give it each result of a call, in order. It keeps about `limit` characters from each of the places."""

    def __init__(self, limit: int = sys.maxsize) -> None:
        self.task_id: str | None = None
        self.context_id: str | None = None
        self.state: str | None = None
        """The task's state, or None if there is no task."""
        self.note = ""
        """What the agent says of that state: its progress, its question, or why it failed."""
        self.running = False
        """The task is under way, so the answer is not whole yet."""
        self.over = False
        """The agent has said that this response holds nothing more."""
        self.chunks = 0
        """How many pieces of artifacts, and messages on their own, have arrived."""
        self._limit = limit
        self._artifacts = Texts(limit)
        self._keys_in_last_task: set[object] = set()
        self._messages = Texts(limit)
        self._statuses = Texts(limit)
        self._has_words = False
        """An artifact or a message has text, and not only data or files."""

    def add(self, result: Json) -> None:
        """Take a task, a message or an update, as `shapes.read_result` gives it."""
        if result.get("artifact"):
            self._add_update(result)
        elif result.get("status"):
            self._add_status(result)
        elif "parts" in result and not _is_users(result):
            self._add_message(result)

        task_id = result.get("taskId")
        if not task_id and "status" in result:
            task_id = result.get("id")
        if task_id and isinstance(task_id, str):
            self.task_id = task_id
        context_id = result.get("contextId")
        if context_id and isinstance(context_id, str):
            self.context_id = context_id

    @property
    def has_begun(self) -> bool:
        """Whether a task, an update or a message of the agent has arrived."""
        return bool(self.state or self.running or self.over)

    @property
    def has_stopped(self) -> bool:
        """Whether the task has ended or waits, or a message came with no task at work."""
        return self.has_begun and not self.running and self.state not in states.RUNNING

    def is_final(self, *, replies_to_task: bool) -> bool:
        """Whether the outcome stands, so that nothing which goes wrong later in the response matters.

        The stream of a message that `replies_to_task` may open with the task as it was, still waiting.
        """
        return self.has_stopped and (self.over or not replies_to_task)

    @property
    def answered(self) -> bool:
        """The task is completed, or a message ended the reply, after which no SDK updates the task."""
        return self.state == states.COMPLETED or (not self.running and self.state in (None, *_UNDER_WAY))

    @property
    def text(self) -> str:
        """The answer so far. A question, or the reason for a failure, is in `note`."""
        paragraphs = self._artifacts.paragraphs() + self._messages.paragraphs()
        if self.state != states.COMPLETED:
            return "\n\n".join(paragraphs)
        if not self._has_words:
            paragraphs = self._statuses.paragraphs() + paragraphs
        return self._with_note(paragraphs)

    @property
    def said(self) -> str:
        """All that the agent has to show, whatever the state: the answer so far, and the note."""
        if self.running or self.answered:
            return self.text
        return self._with_note(self._artifacts.paragraphs() + self._messages.paragraphs())

    def _with_note(self, paragraphs: list[str]) -> str:
        """Many agents put the same text in an artifact and in the last status. It is then shown once."""
        note = self.note.strip("\n")
        if note.strip() and note.strip() not in map(str.strip, paragraphs):
            paragraphs = [*paragraphs, note]
        return "\n\n".join(paragraphs)

    def _add_update(self, update: Json) -> None:
        artifact = update["artifact"]
        is_appended = bool(update.get("append"))
        if not self.task_id:
            self.running = True
        text = self._take_artifact(artifact)
        # An empty chunk only marks the end. Without `append`, it would erase the answer.
        if not text:
            return
        # An artifact without an id is known by its position.
        key = str(artifact.get("artifactId") or "") or max(len(self._artifacts) - is_appended, 0)
        if is_appended:
            self._artifacts.append(key, text)
        else:
            self._artifacts.replace(key, text)

    def _add_whole_artifacts(self, artifacts: list[Json]) -> None:
        """A whole task has the true texts in the true order, even if chunks were missed."""
        seen: set[object] = set()
        for position, artifact in enumerate(artifacts):
            key: object = str(artifact.get("artifactId") or "")
            if not key or key in seen:  # Some agents use one id for all.
                key = position
            else:  # Its chunks may have come without the id.
                self._artifacts.discard(position)
            seen.add(key)
            text = self._take_artifact(artifact)
            if text:
                self._artifacts.replace(key, text)
                self._artifacts.move_to_end(key)
        if artifacts:
            # Some agents send the task again and again, and give the growing answer a new id each time.
            for key in self._keys_in_last_task - seen:
                self._artifacts.discard(key)
            self._keys_in_last_task = seen

    def _take_artifact(self, artifact: Json) -> str:
        """Count the artifact, and return its text. A stored task has each appended chunk as a part."""
        pieces = []
        for part in _shown_parts(artifact):
            if "text" in part:
                pieces.append(part_text(part))
            else:
                pieces.append(f"\n{_describe(part)}\n")
        text = "".join(pieces)
        if text:
            self.chunks += 1
            self._has_words = self._has_words or _has_words(artifact)
        return text

    def _add_message(self, message: Json) -> None:
        text = _message_text(message)
        category = _agno_category(message)
        if text and category != "reasoning":
            self.chunks += 1
            if category == "content":
                self._messages.append(str(message.get("messageId")), text)
            else:
                self._messages.add(text)
            self._has_words = self._has_words or _has_words(message)
        self.running = False
        self.over = self.state not in states.RUNNING  # A task at work may still send its result, or fail.

    def _add_status(self, result: Json) -> None:
        """`result` is an update of the status, or a whole task."""
        is_whole_task = "taskId" not in result
        state = self.state = result["status"].get("state", states.UNSPECIFIED)
        self.running = state in _UNDER_WAY
        may_go_on = self.running or (is_whole_task and state in states.WAITING)
        self.over = bool(result.get("final", not may_go_on))
        self._add_whole_artifacts(result.get("artifacts", []))

        earlier = self._statuses
        if result.get("history"):  # A history may be cut to its last messages, so the longer record counts.
            earlier = max(earlier, self._this_turn(result["history"]), key=lambda texts: texts.size)
        message = result["status"].get("message", {})
        if _is_users(message):
            message = {}

        if self.running or state == states.COMPLETED:
            self._statuses = earlier
            note = _message_text(message)[: self._limit]
            is_repeated_by_poll = is_whole_task and note == self.note
            if self.running and note and not is_repeated_by_poll:
                self._statuses.add(note)
            self.note = note
            return

        self.note = _words_of(message)[: self._limit]
        # A question or a reason may have come before the state that it belongs to.
        if state != states.CANCELED and not self.note and not self._has_words:
            self.note = "\n\n".join(earlier.paragraphs())

    def _this_turn(self, history: list[Json]) -> Texts:
        """Only what follows the user's last message belongs to this turn."""
        texts = Texts(self._limit)
        for message in history:
            if _is_users(message):
                texts = Texts(self._limit)
                continue
            text = _message_text(message)
            if text:
                texts.add(text)
        return texts


def _shown_parts(holder: Json) -> list[Json]:
    """The parts that have content, without the thoughts and tool calls that ADK marks as such."""
    shown = []
    for part in holder.get("parts", ()):
        match part.get("metadata"):
            case {"adk_thought": is_thought} if is_thought:
                pass
            case {"adk_type": adk_type} if adk_type in _ADK_TOOL_PARTS:
                pass
            case _ if part.get("text") or part_text(part):
                shown.append(part)
    return shown


def _agno_category(message: Json) -> object:
    """Agno streams each chunk of an answer, and each step of its reasoning, as a message with this mark."""
    metadata = message.get("metadata")
    if not isinstance(metadata, dict):
        return None
    return metadata.get("agno_content_category")


def _has_words(holder: Json) -> bool:
    return any(str(part.get("text", "")).strip() for part in _shown_parts(holder))


def _describe(part: Json) -> str:
    """Text as it is, data as JSON, and a file as its name, its type, and its size or address."""
    is_file = "text" not in part and "data" not in part
    if is_file and part.get("filename"):
        return f"{part['filename']} {part_text(part)}"
    return part_text(part)


def _message_text(message: Json) -> str:
    return "\n".join(_describe(part) for part in _shown_parts(message))


def _words_of(message: Json) -> str:
    """A question or a reason. Data beside the words says the same for programs, so it is left out."""
    parts = message.get("parts", ())
    words = _message_text({"parts": [part for part in parts if "text" in part]})
    return words or "\n".join(_describe(part) for part in parts)


def _is_users(message: Json) -> bool:
    return message.get("role") == "ROLE_USER"
