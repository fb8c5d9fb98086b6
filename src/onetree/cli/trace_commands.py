"""The commands that look at finished traces."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from onetree.cli.app import Html, Verbose, app

_SOURCES = "A stored trace's id or its prefix, a Langfuse trace URL, a file, or - for standard input."

Source = Annotated[str | None, typer.Argument(help=f"{_SOURCES} The default is the latest stored trace.")]
RulesFile = Annotated[
    Path | None, typer.Option("--rules", metavar="FILE", help="A Python file with RULES, like filtering.py.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]


class Format(StrEnum):
    TREE = "tree"
    MERMAID = "mermaid"
    OTLP = "otlp"


class State(StrEnum):
    OK = "ok"
    ERROR = "error"
    CANCELLED = "cancelled"
    INPUT_REQUIRED = "input-required"
    AUTH_REQUIRED = "auth-required"
    INCOMPLETE = "incomplete"


@app.command("list")
def list_traces(
    limit: Annotated[int, typer.Option(min=1, help="How many traces.")] = 20,
    since: Annotated[
        str | None, typer.Option(metavar="WHEN", help="Such as 2h, today or 2026-01-31.")
    ] = None,
    state: Annotated[State | None, typer.Option(case_sensitive=False, help="How the trace ended.")] = None,
    session: Annotated[str | None, typer.Option(metavar="ID", help="In this session.")] = None,
    user: Annotated[str | None, typer.Option(metavar="ID", help="Of this user.")] = None,
    agent: Annotated[str | None, typer.Option(metavar="NAME", help="This agent took part.")] = None,
    slower_than: Annotated[str | None, typer.Option(metavar="TIME", help="Such as 500ms or 2s.")] = None,
    search: Annotated[str | None, typer.Option(metavar="TEXT", help="In the question or the answer.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON list.")] = False,
    verbose: Verbose = False,
) -> None:
    """List the latest stored traces, or find some."""
    from onetree.analysis.index import Wanted
    from onetree.cli import listing

    wanted = Wanted(
        since=None if since is None else listing.moment(since),
        state=state and state.value,
        session=session and session.strip(),
        user=user and user.strip(),
        agent=agent,
        slower_than=None if slower_than is None else listing.length(slower_than),
        text=search,
    )
    listing.list_traces(wanted, limit, as_json)


@app.command()
def show(
    source: Source = None,
    form: Annotated[
        Format, typer.Option("--format", case_sensitive=False, help="mermaid is the sequence diagram.")
    ] = Format.TREE,
    everything: Annotated[bool, typer.Option("--all", help="Fold nothing in the tree.")] = False,
    ids: Annotated[bool, typer.Option("--ids", help="Put each span's id before it.")] = False,
    span: Annotated[
        str | None, typer.Option(metavar="ID", help="Print this span alone: its chat, result or error.")
    ] = None,
    html: Html = None,
    verbose: Verbose = False,
) -> None:
    """Draw a trace, print one of its spans, or export it."""
    from onetree.cli import trace_tools

    trace_tools.show(source, form, everything, html, span, ids)


@app.command()
def check(
    source: Source = None, rules: RulesFile = None, as_json: AsJson = False, verbose: Verbose = False
) -> None:
    """Say what is wrong with a trace, and how to mend it."""
    from onetree.cli import trace_tools

    raise typer.Exit(trace_tools.check(source, rules, as_json))


@app.command()
def clean(
    output: Annotated[str, typer.Option(metavar="FILE", help="For OTLP/JSON lines. - is standard output.")],
    source: Source = None,
    rules: RulesFile = None,
    verbose: Verbose = False,
) -> None:
    """Apply the rules and the redaction to a finished trace."""
    from onetree.cli import trace_tools

    trace_tools.clean(source, output, rules)


@app.command()
def diff(
    before: Annotated[str, typer.Argument(help=_SOURCES)],
    after: Annotated[str, typer.Argument(help="Likewise.")],
    rules: RulesFile = None,
    html: Html = None,
    verbose: Verbose = False,
) -> None:
    """Show what went, by rule, and what was renamed or moved."""
    from onetree.cli import trace_tools

    trace_tools.diff(before, after, rules, html)


@app.command()
def stats(
    source: Annotated[str | None, typer.Argument(help=f"{_SOURCES} The default is the whole store.")] = None,
    days: Annotated[float | None, typer.Option(min=0, help="Only the store's last so many days.")] = None,
    as_json: AsJson = False,
    verbose: Verbose = False,
) -> None:
    """Count sessions by the hour, and each agent's calls, tokens and latency."""
    from onetree.cli import trace_tools

    trace_tools.stats(source, days, as_json)


class Verdict(StrEnum):
    good = "good"
    bad = "bad"


@app.command()
def feedback(
    trace: Annotated[str, typer.Argument(help="A trace id or its start, or a Langfuse URL.")],
    verdict: Annotated[Verdict, typer.Argument(case_sensitive=False)],
    comment: Annotated[list[str] | None, typer.Argument(help="Why. It is masked like a span.")] = None,
    verbose: Verbose = False,
) -> None:
    """Score an answer in Langfuse, or change its score."""
    from onetree.analysis.feedback import send_feedback
    from onetree.analysis.sources import trace_id_of
    from onetree.environment import load_tracing_settings

    print(send_feedback(load_tracing_settings(), trace_id_of(trace), verdict, " ".join(comment or ())))
