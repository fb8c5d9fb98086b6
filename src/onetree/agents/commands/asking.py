"""`onetree parent` with one question, and `onetree compare`."""

import asyncio
import sys
from collections.abc import Callable
from pathlib import Path

import typer

from onetree.agents import app_files
from onetree.agents.chat.loop import ChatLoop
from onetree.agents.chat.parent import ChatTurn, Parent, new_session
from onetree.agents.chat.report import report_on
from onetree.agents.chat.screen import OFFLINE_NOTICE, Screen
from onetree.analysis.difference import Difference
from onetree.analysis.views.terminal import difference_table
from onetree.errors import Problem

Save = Callable[[tuple[str, str], Difference], None]
"""Takes the names of two traces, and their difference."""


def ask(
    file: str | Path, question: str | None, session: str | None, user: str, *, raw: bool, as_json: bool
) -> None:
    parent = Parent(file, user)
    session = (session or "").strip() or new_session()

    async def run() -> int:
        async with parent.database.opened():
            if as_json:
                return await _as_json(
                    parent, sys.stdin.read() if question is None else question, session, raw
                )
            chat = ChatLoop(parent, Screen(), session, raw)
            return await (chat.run() if question is None else chat.ask_once(question))

    raise typer.Exit(asyncio.run(run()))


async def _as_json(parent: Parent, question: str, session: str, raw: bool) -> int:
    answer = await parent.ask(question, session, ChatTurn(None), raw=raw)
    print((await report_on(parent, answer)).as_json())
    for trouble in answer.troubles:
        Screen().warn(trouble)
    return answer.exit_code


def compare(
    question: str, wait_for_children: Callable[[], None] = lambda: None, save: Save | None = None
) -> None:
    parent = Parent("parent_agent", "local")
    screen = Screen()
    wait_for_children()

    async def run() -> None:
        async with parent.database.opened():
            await _compare(parent, screen, question, save)

    asyncio.run(run())


async def _compare(parent: Parent, screen: Screen, question: str, save: Save | None) -> None:
    session = new_session()
    answers = []
    if parent.settings.model == "offline":
        screen.note(OFFLINE_NOTICE)
    screen.note(f"Asking twice, raw and then filtered: {question}\n")
    for tag in ("before", "after"):
        with screen.streaming() as view:
            answer = await parent.ask(question, session, ChatTurn(view), raw=tag == "before", tag=tag)
        if answer.cancelled:
            if save:
                screen.warn("Cancelled, so no page was written.")
            raise typer.Exit(answer.exit_code)
        answers.append(answer)
    if not answers[1].problem:
        screen.answer(answers[1].said)
    # A failure is worth comparing too, so it is reported last.
    troubles = [trouble for answer in answers for trouble in answer.troubles]

    await asyncio.sleep(0.4)  # A raw request's last spans end after its answer has arrived.
    before, after = [await parent.tree(answer) for answer in answers]
    screen.tree(after)
    if after.spans:
        difference = Difference(before, after, app_files.rules())
        screen.out.print("", difference_table(difference), "")
        if save:
            save((f"trace {answers[0].trace_id}", f"trace {answers[1].trace_id}"), difference)
    elif save:
        troubles.append("No page was written, since tracing or the store is off.")
    else:
        screen.note("There is nothing to compare here, since tracing or the store is off.")
    for label, answer in zip(("before:", "after: "), answers, strict=True):
        links = await parent.links(answer)
        screen.link(label, links.trace if links else f"trace {answer.trace_id}")
    if links:
        screen.link("both:  ", links.session)
    warning = parent.unexported(after)
    if warning:
        screen.warn(warning)
    if not parent.settings.langfuse_public_key:
        screen.note("To see both in Langfuse, put your keys in .env (see .env.example).")
    if troubles:
        raise Problem(" ".join(dict.fromkeys(troubles)))
