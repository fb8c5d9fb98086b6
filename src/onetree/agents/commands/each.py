"""`onetree parent --each FILE`: every line is asked in a conversation of its own."""

import asyncio
import json
import sys
from collections import Counter
from pathlib import Path

import typer

from onetree.agents.chat.parent import MAX_QUESTION, ChatTurn, Parent, new_session
from onetree.agents.chat.report import Report, report_on
from onetree.agents.chat.screen import OFFLINE_NOTICE, Screen
from onetree.errors import UsageProblem

_MAX_MB = 10
_TRACE_TIMEOUT = 2
"""Seconds for the children to store their last spans. Only those with another store use them all."""


def ask_each(file: str | Path, source: str, user: str, *, raw: bool, as_json: bool) -> None:
    questions = read_questions(source)
    parent = Parent(file, user)
    screen = Screen()
    states = Counter[str]()
    if parent.settings.model == "offline" and not as_json:
        screen.warn(OFFLINE_NOTICE)

    async def run() -> None:
        async with parent.database.opened():
            for done, question in enumerate(questions):
                with screen.progress_bar(done, len(questions), question):
                    answer = await parent.ask(question, new_session(), ChatTurn(None), raw=raw)
                    report = await report_on(parent, answer, _TRACE_TIMEOUT)
                states[report.state] += 1
                if as_json:
                    print(report.as_json(), flush=True)
                else:
                    _show(report, screen)
                for trouble in answer.troubles:
                    screen.warn(f"Question {done + 1}: {trouble}")
                if answer.cancelled:
                    break

    asyncio.run(run())
    if not as_json:
        tally = ", ".join(f"{count:,} {state}" for state, count in states.most_common())
        screen.note(f"Asked {states.total():,} of {len(questions):,}: {tally}.")
    raise typer.Exit(1 if states["error"] or states["cancelled"] else 0)


def read_questions(source: str) -> list[str]:
    """The lines that are not blank. `-` is standard input. A bad file is refused before anything is asked."""
    if source == "-":
        name = "Standard input"
    else:
        name = source
    limit = _MAX_MB << 20
    try:
        with sys.stdin.buffer if source == "-" else Path(source).expanduser().open("rb") as file:
            data = file.read(limit + 1)
        if len(data) > limit:
            raise UsageProblem(f"{name} is over {_MAX_MB} MB. Split it.")
        text = data.decode(json.detect_encoding(data))  # PowerShell saves UTF-16.
    except OSError as error:
        raise UsageProblem(
            f"Cannot read {name}: {error.strerror}. Give --each a file of questions."
        ) from error
    except UnicodeDecodeError as error:
        raise UsageProblem(f"{name} is not UTF-8 text. Save it as that.") from error
    lines = [line.strip() for line in text.splitlines()]
    for number, line in enumerate(lines, 1):
        if len(line) > MAX_QUESTION:
            raise UsageProblem(f"Line {number} of {name} is over {MAX_QUESTION:,} characters. Shorten it.")
    if not any(lines):
        raise UsageProblem(f"{name} has no questions. Write one on each line.")
    return list(filter(None, lines))


def _show(report: Report, screen: Screen) -> None:
    screen.question(report.question)
    screen.answer(report.answer)
    tokens = report.tokens and f"{report.tokens:,} tokens"
    trace = report.trace_id and f"trace {report.trace_id}"
    screen.note(" · ".join(fact for fact in (report.state, *report.agents, tokens, trace) if fact) + "\n")
