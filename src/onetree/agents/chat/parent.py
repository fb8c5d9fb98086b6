"""The parent agent as the terminal uses it: ask a question, get the answer and its trace."""

import asyncio
import logging
import signal
import sys
import threading
import uuid
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from opentelemetry.instrumentation.utils import suppress_instrumentation
from opentelemetry.trace import INVALID_SPAN
from strands import Agent

import onetree
from onetree import pipeline
from onetree.agents import app_files
from onetree.agents.chat.replies import read_line
from onetree.agents.delegation.cards import Card
from onetree.agents.delegation.remote import RemoteAgent
from onetree.agents.models import explain, load_model
from onetree.agents.storage.conversations import Conversation
from onetree.agents.storage.database import Database
from onetree.agents.strands_turn import TurnResult, take_turn, waiting_in
from onetree.agents.turn import Listener, Progress
from onetree.analysis.calls import is_whole
from onetree.analysis.tree import Tree
from onetree.errors import Problem, UsageProblem
from onetree.export.langfuse_api import session_url
from onetree.own_traces import langfuse_project, stored_tree
from onetree.settings import load_settings
from onetree.tracing import keys
from onetree.tracing.content import encodable

log = logging.getLogger(__name__)

MAX_QUESTION = 100_000


def new_session() -> str:
    return uuid.uuid4().hex[:12]


@dataclass
class ChatTurn:
    """One question and its answer. It follows the turn, and holds what came of it."""

    listener: Listener | None
    question: str = ""
    session_id: str = ""
    said: str = ""
    trace_id: str | None = None
    asked_back: bool = False
    cancelled: bool = False
    problem: str | None = None
    """Why there is no answer."""
    failures: dict[str, str] = field(default_factory=dict)
    """By child: why its part of the answer is missing."""
    agents: set[str] = field(default_factory=set)
    """The children that were asked."""

    @property
    def troubles(self) -> list[str]:
        if self.problem:
            return [self.problem]
        return list(self.failures.values())

    @property
    def exit_code(self) -> int:
        if self.cancelled or self.troubles:
            return 1
        return 0

    @property
    def state(self) -> str:
        """In the words of `onetree list`."""
        if self.cancelled:
            return "cancelled"
        if self.troubles:
            return "error"
        if self.asked_back:
            return "input-required"
        return "ok"

    def text(self, chunk: str) -> None:
        if self.listener:
            self.listener.text(chunk)

    def progress(self, update: Progress) -> None:
        if update.agent and update.state != "working":
            self.agents.add(update.agent)
        if update.state == "failed":
            self.failures[update.agent] = update.note
        elif update.state == "done":  # The model asked again, and this time the child answered.
            self.failures.pop(update.agent, None)
            self.failures.pop("", None)
        if self.listener:
            self.listener.progress(update)


class Links(NamedTuple):
    trace: str
    session: str


class Parent:
    def __init__(self, file: str | Path, user: str) -> None:
        self.settings = load_settings()
        self._user = user.strip()
        self._project: Future[str | None] = Future()
        threading.Thread(target=self._find_project, daemon=True).start()
        load_model()
        self._create_agent: Callable[[], Agent] = app_files.load(file)["create_agent"]
        self._name = self._create_agent().name
        self.database = Database(self.settings)

    async def ask(
        self, question: str, session: str, answer: ChatTurn, *, raw: bool = False, tag: str | None = None
    ) -> ChatTurn:
        """Take a turn in `session`. A `tag` gives it a history of its own. Ctrl-C cancels the turn."""
        question, is_reply = read_line(encodable(question).strip())
        if not 0 < len(question) <= MAX_QUESTION:
            raise UsageProblem(f"A question must have 1 to {MAX_QUESTION:,} characters.")
        agent = self._create_agent()
        answer.question = question
        with onetree.session(
            session, user=self._user, tags=[tag] if tag else (), raw=raw
        ) as answer.session_id:
            conversation = self._conversation(f"{answer.session_id} {tag}" if tag else answer.session_id)

            async def turn() -> TurnResult:
                # A reply goes on with the task that asked back. A new task leaves that question behind.
                task = uuid.uuid4().hex
                waiting = is_reply and await waiting_in(conversation)
                if waiting:
                    task, _ = waiting
                return await take_turn(agent, conversation, question, question, answer, task)

            try:
                outcome = await _until_signalled(turn())
                answer.said = outcome.text
                answer.asked_back = bool(outcome.interrupts)
            except asyncio.CancelledError:
                answer.cancelled = True
            except Exception as error:
                log.debug("The turn failed.", exc_info=True)
                answer.problem = explain(error)
        context = (agent.trace_span or INVALID_SPAN).get_span_context()
        if context.trace_flags.sampled:
            answer.trace_id = f"{context.trace_id:032x}"
        return answer

    async def who_waits(self, session: str) -> list[str]:
        """The agents that have asked back in `session`, and have no reply yet."""
        waiting = await waiting_in(self._conversation(session))
        if not waiting:
            return []
        _, children = waiting
        return sorted(set(children)) or [self._name]

    async def children(self) -> list[tuple[str, Card | Problem]]:
        """Each configured child's card, or why there is none."""

        async def look(url: str) -> tuple[str, Card | Problem]:
            try:
                return url, await RemoteAgent(url, token=self.settings.token).discover()
            except Problem as problem:
                return url, problem

        with suppress_instrumentation():  # Nobody asked a question, so there should be no trace.
            return await asyncio.gather(*map(look, self.settings.agent_urls))

    async def tree(self, answer: ChatTurn, timeout: float = 0.6) -> Tree:
        """The answer's trace from the store. Other processes get a moment to put their last spans there."""
        deadline = asyncio.get_running_loop().time() + timeout
        tree = stored_tree(self.settings, answer.trace_id or "")
        while tree.spans and not is_whole(tree) and asyncio.get_running_loop().time() < deadline:
            await asyncio.sleep(0.05)
            tree = stored_tree(self.settings, answer.trace_id or "")
        return tree

    def unexported(self, tree: Tree) -> str | None:
        """A warning, if processes that share our store do not send to our Langfuse project."""
        if not tree.roots:
            return None
        ours = tree.roots[0].resource.get(keys.LANGFUSE_PROJECT)
        others = {span.service for span in tree.spans if span.resource.get(keys.LANGFUSE_PROJECT) != ours}
        if ours and others:
            return (
                f"The spans of {' and '.join(sorted(others))} do not go to this Langfuse project. "
                "Restart the children, so that they read the keys."
            )
        return None

    async def links(self, answer: ChatTurn) -> Links | None:
        """The pages of the answer's trace and session in Langfuse, if it has them."""
        project = asyncio.wrap_future(self._project)
        await asyncio.wait([project], timeout=1.5)
        found = project.done() and project.result()
        if not (answer.trace_id and found):
            return None
        session_id = answer.session_id
        policy = pipeline.live_policy()
        if policy:  # Langfuse may know the session by a pseudonym.
            session_id = policy.mask_id(session_id)
        return Links(f"{found}/traces/{answer.trace_id}", session_url(found, session_id))

    def _conversation(self, history: str) -> Conversation:
        return Conversation(self.database, agent=self._name, owner=self._user, id=history)

    def _find_project(self) -> None:
        self._project.set_result(langfuse_project(self.settings))


async def _until_signalled(work: Coroutine[None, None, TurnResult]) -> TurnResult:
    """SIGINT and SIGTERM cancel the work, so that children stop and spans end. SIGTERM then exits."""
    turn = asyncio.create_task(work)
    received = set[int]()

    def cancel(number: int, _: object) -> None:
        received.add(number)
        turn.get_loop().call_soon_threadsafe(turn.cancel)

    earlier = {number: signal.signal(number, cancel) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        return await turn
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
        if signal.SIGTERM in received:
            sys.exit(128 + signal.SIGTERM)
