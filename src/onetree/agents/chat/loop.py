"""The chat of `onetree parent`."""

import asyncio
import re
import signal
import sys
import uuid
from collections.abc import AsyncIterator
from contextlib import suppress

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import WordCompleter
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from prompt_toolkit.patch_stdout import patch_stdout

from onetree.agents.chat.parent import Exchange, Parent
from onetree.agents.chat.screen import OFFLINE_NOTICE, Screen
from onetree.agents.delegation.cards import in_brief
from onetree.analysis.feedback import send_feedback
from onetree.analysis.text import duration
from onetree.errors import Problem, UsageProblem

COMMANDS = {
    "/good": "score the last answer in Langfuse; a comment may follow",
    "/bad": "the same, for a bad answer",
    "/raw": "switch between filtered and raw traces",
    "/new": "start a new session",
    "/agents": "list the children",
    "/help": "show this list",
    "/quit": "leave, as Ctrl-D does. Ctrl-C cancels an answer",
}


class Chat:
    def __init__(self, parent: Parent, screen: Screen, session: str, raw: bool) -> None:
        self._parent, self._screen, self._session, self._raw = parent, screen, session, raw
        self._last_trace: str | None = None

    async def ask_once(self, question: str) -> int:
        if self._parent.settings.model == "offline":
            self._screen.warn(OFFLINE_NOTICE)
        answer = await self._ask(question)
        if answer.asked_back:
            self._screen.note("To reply, ask again with --session and this session's id.")
        return answer.exit_code

    async def run(self) -> int:
        """Chat until the input ends. With piped input, the exit code says whether all went well."""
        model, worst = self._parent.settings.model, 0
        self._screen.note(f"Session {self._session}. Ask about Strands or LangChain, or type /help.")
        self._screen.note(OFFLINE_NOTICE if model == "offline" else f"The model is {model}.")
        if sys.stdin.isatty() and (missing := in_brief([card for _, card in await self._parent.children()])):
            self._screen.warn(missing)
        async for line in self._lines():
            if line.lower() in ("/quit", "/exit", "quit", "exit"):
                break
            try:
                if verdict := re.fullmatch(r"/(good|bad)\b[\s:,]*(.*)", line, re.I | re.S):
                    await self._score(verdict[1].lower(), verdict[2])
                elif re.fullmatch(r"/[a-zA-Z]+( on| off)?", line):
                    await self._command(line.lower())
                elif line:
                    worst = max(worst, (await self._ask(line)).exit_code)
            except Problem as problem:
                self._screen.warn(str(problem))
                worst = max(worst, problem.exit_code)
        return 0 if sys.stdin.isatty() else worst

    async def _lines(self) -> AsyncIterator[str]:
        if not sys.stdin.isatty():
            for data in sys.stdin.buffer:
                yield data.decode("utf-8-sig", errors="replace").strip()
            return
        completer = WordCompleter(list(COMMANDS), meta_dict=COMMANDS, sentence=True)
        prompt = PromptSession[str](history=self._history(), completer=completer, complete_while_typing=False)
        while True:
            try:
                self._screen.out.print()
                with patch_stdout():
                    line = await prompt.prompt_async("raw> " if self._raw else "> ")
            except KeyboardInterrupt:
                continue
            except EOFError:
                return
            signal.signal(
                signal.SIGINT, lambda *_: None
            )  # A Ctrl-C just after an answer must not end the chat.
            yield line.strip()

    def _history(self) -> History:
        with suppress(OSError):
            (path := self._parent.settings.home / "history").touch(mode=0o600)
            return FileHistory(path)
        return InMemoryHistory()

    async def _command(self, command: str) -> None:
        if command in ("/raw", "/raw on", "/raw off"):
            self._raw = not self._raw if command == "/raw" else command == "/raw on"
            self._screen.note(
                "Traces are raw now: nothing is dropped." if self._raw else "Traces are filtered now."
            )
        elif command == "/new":
            self._session = uuid.uuid4().hex[:12]
            self._screen.note(f"Session {self._session}.")
        elif command == "/agents":
            for url, card in await self._parent.children():
                self._screen.note(
                    str(card) if isinstance(card, Problem) else f"{card.name}  {url}\n  {card.description}"
                )
        elif command == "/help":
            self._screen.note("\n".join(f"{name:<9}{meaning}" for name, meaning in COMMANDS.items()))
        else:
            self._screen.warn(f"There is no command {command}. Type /help.")

    async def _score(self, verdict: str, comment: str) -> None:
        if not self._last_trace:
            raise UsageProblem("There is no traced answer to score. Ask a question first.")
        settings = self._parent.settings
        self._screen.note(
            await asyncio.to_thread(send_feedback, settings, self._last_trace, verdict, comment)
        )

    async def _ask(self, question: str) -> Exchange:
        with self._screen.streaming() as view:
            answer = await self._parent.ask(question, self._session, Exchange(view), raw=self._raw)
        self._last_trace = answer.trace_id
        if answer.said and answer.said not in answer.troubles:
            self._screen.answer(answer.said)
        for trouble in ["Cancelled."] if answer.cancelled else answer.troubles:
            self._screen.warn(trouble)
        await self._show_trace(answer)
        return answer

    async def _show_trace(self, answer: Exchange) -> None:
        tree = await self._parent.tree(answer)
        self._screen.tree(tree)
        facts = [f"session {answer.session_id}"]
        if tree.roots:
            tokens = [f"{tree.tokens:,} tokens"] if tree.tokens else []
            facts = [f"{len(tree.spans):,} spans", duration(tree.roots[0].seconds), *tokens, *facts]
        self._screen.note(" · ".join(facts) + (f"\ntrace {answer.trace_id}" if answer.trace_id else ""))
        if warning := self._parent.unexported(tree):
            self._screen.warn(warning)
        if links := await self._parent.links(answer):
            self._screen.link("Session: ", links.session)
            self._screen.link("Langfuse:", links.trace)
