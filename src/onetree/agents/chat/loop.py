"""The chat of `onetree parent`."""

import asyncio
import re
import signal
import sys
import webbrowser
from collections.abc import AsyncIterator
from contextlib import suppress

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import WordCompleter
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from prompt_toolkit.patch_stdout import patch_stdout

from onetree.agents import app_files
from onetree.agents.chat.parent import ChatTurn, Parent, new_session
from onetree.agents.chat.screen import OFFLINE_NOTICE, Screen
from onetree.agents.delegation.cards import Card, in_brief
from onetree.analysis.feedback import send_feedback
from onetree.analysis.text import duration, one_line, token_total
from onetree.errors import Problem, UsageProblem

COMMANDS = {
    "/good": "score the last answer in Langfuse; a comment may follow",
    "/bad": "the same, for a bad answer",
    "/tree": "switch the tree after each answer off and on",
    "/show": "open the last trace as a page",
    "/raw": "switch between filtered and raw traces",
    "/reply": "what follows is your reply to an agent's question, however it is worded",
    "/ask": "what follows is a new question, though an agent waits for a reply",
    "/new": "start a new session",
    "/agents": "list the children",
    "/help": "show this list",
    "/quit": "leave, as Ctrl-D does. Ctrl-C cancels an answer",
}
_SWITCH = {"on": True, "off": False}


class ChatLoop:
    def __init__(self, parent: Parent, screen: Screen, session: str, raw: bool) -> None:
        self._parent = parent
        self._screen = screen
        self._session = session
        self._raw = raw
        self._last = ChatTurn(None)
        self._draws_trees = True

    async def ask_once(self, question: str) -> int:
        if self._parent.settings.model == "offline":
            self._screen.warn(OFFLINE_NOTICE)
        answer = await self._ask(question)
        if answer.asked_back:
            self._screen.note("To reply, ask again with --session and this session's id.")
        return answer.exit_code

    async def run(self) -> int:
        """Chat until the input ends. With piped input, the exit code says whether all went well."""
        model = self._parent.settings.model
        worst = 0
        self._screen.note(f"Session {self._session}. Ask a question, or type /help.")
        self._screen.note(OFFLINE_NOTICE if model == "offline" else f"The model is {model}.")
        if sys.stdin.isatty():
            await self._introduce_children()
        async for line in self._lines():
            if line.lower() in ("/quit", "/exit", "quit", "exit"):
                break
            try:
                verdict = re.fullmatch(r"/(good|bad)\b[\s:,]*(.*)", line, re.I | re.S)
                if verdict:
                    await self._score(verdict[1].lower(), verdict[2])
                elif re.fullmatch(r"/(?!reply |ask )[a-z]+(\s+on|\s+off)?", line, re.I):
                    await self._command(*line.lower().split())
                elif line:
                    worst = max(worst, (await self._ask(line)).exit_code)
            except Problem as problem:
                self._screen.warn(str(problem))
                worst = max(worst, problem.exit_code)
        if sys.stdin.isatty():
            return 0
        return worst

    async def _introduce_children(self) -> None:
        found = [card for _, card in await self._parent.children()]
        names = [card.name for card in found if isinstance(card, Card)]
        if names:
            self._screen.note(f"The parent can ask: {', '.join(names)}.")
        missing = in_brief(found)
        if missing:
            self._screen.warn(missing)

    async def _prompt(self) -> str:
        words = []
        if self._raw:
            words.append("raw")
        with suppress(Problem):  # If the database is away, the next question will say so.
            waiting = await self._parent.who_waits(self._session)
            if waiting:
                words.append(f"reply to {one_line(' and '.join(waiting))}")
        return f"{', '.join(words)}> "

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
                    line = await prompt.prompt_async(await self._prompt())
            except KeyboardInterrupt:
                continue
            except EOFError:
                return
            # A Ctrl-C just after an answer must not end the chat.
            signal.signal(signal.SIGINT, lambda *_: None)
            yield line.strip()

    def _history(self) -> History:
        path = self._parent.settings.home / "history"
        with suppress(OSError):
            path.touch(mode=0o600)
            return FileHistory(path)
        return InMemoryHistory()

    async def _command(self, command: str, switch: str = "") -> None:
        if command == "/raw":
            self._raw = _SWITCH.get(switch, not self._raw)
            self._screen.note(
                "Traces are raw now: nothing is dropped." if self._raw else "Traces are filtered now."
            )
        elif command == "/tree":
            self._draws_trees = _SWITCH.get(switch, not self._draws_trees)
            self._screen.note("Trees are on." if self._draws_trees else "Trees are off. /show still works.")
        elif command == "/show":
            await self._open_page()
        elif command in ("/reply", "/ask"):
            self._screen.warn(f"Type your text after {command}, on the same line.")
        elif command == "/new":
            self._session = new_session()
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

    async def _open_page(self) -> None:
        from onetree.analysis.views.page import trace_page

        if not self._last.session_id:
            raise UsageProblem("There is no trace to show. Ask a question first.")
        tree = await self._parent.tree(self._last)
        if not tree.spans:
            raise Problem("The last answer has no stored trace, since tracing or the store is off.")
        page = trace_page(f"trace {self._last.trace_id}", tree, app_files.rules())
        path = (self._parent.settings.home / "last-trace.html").absolute()
        try:
            path.touch(mode=0o600)
            path.write_text(page, encoding="utf-8")
        except OSError as error:
            raise Problem(f"Cannot write {path}: {error.strerror}. Check ONETREE_HOME.") from error
        self._screen.link("Page:", path.as_uri())
        if sys.stdin.isatty():
            webbrowser.open(path.as_uri())

    async def _score(self, verdict: str, comment: str) -> None:
        if not self._last.trace_id:
            raise UsageProblem("There is no traced answer to score. Ask a question first.")
        settings = self._parent.settings
        self._screen.note(
            await asyncio.to_thread(send_feedback, settings, self._last.trace_id, verdict, comment)
        )

    async def _ask(self, question: str) -> ChatTurn:
        with self._screen.streaming() as view:
            answer = await self._parent.ask(question, self._session, ChatTurn(view), raw=self._raw)
        self._last = answer
        if answer.said and answer.said not in answer.troubles:
            self._screen.answer(answer.said)
        for trouble in ["Cancelled."] if answer.cancelled else answer.troubles:
            self._screen.warn(trouble)
        await self._show_trace(answer)
        return answer

    async def _show_trace(self, answer: ChatTurn) -> None:
        tree = await self._parent.tree(answer)
        if self._draws_trees:
            self._screen.tree(tree)
        facts = []
        if tree.roots:
            facts += [f"{len(tree.spans):,} spans", duration(tree.roots[0].seconds)]
            if tree.tokens or tree.incomplete:
                facts.append(f"{token_total(tree, tree.spans)} tokens")
        facts.append(f"session {answer.session_id}")
        self._screen.note(" · ".join(facts) + (f"\ntrace {answer.trace_id}" if answer.trace_id else ""))
        warning = self._parent.unexported(tree)
        if warning:
            self._screen.warn(warning)
        links = await self._parent.links(answer)
        if links:
            self._screen.link("Session: ", links.session)
            self._screen.link("Langfuse:", links.trace)
