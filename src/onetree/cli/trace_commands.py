"""The commands that look at finished traces."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from onetree.cli.app import Html, Verbose, app
from onetree.errors import UsageProblem

_SOURCES = "A stored trace's id or its prefix, a Langfuse trace URL, a file, or - for standard input."

Source = Annotated[str | None, typer.Argument(help=f"{_SOURCES} The default is the latest stored trace.")]
RulesFile = Annotated[
    Path | None, typer.Option("--rules", metavar="FILE", help="A Python file with RULES, like filtering.py.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Format = Literal["tree", "mermaid", "otlp"]
State = Literal["ok", "error", "cancelled", "input-required", "auth-required", "incomplete"]


def _filter(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="Filters")


Since = Annotated[str | None, _filter("WHEN", "Such as 2h, today or 2026-01-31.")]
InState = Annotated[
    State | None, typer.Option(case_sensitive=False, help="How the trace ended.", rich_help_panel="Filters")
]
Session = Annotated[str | None, _filter("ID", "In this session.")]
User = Annotated[str | None, _filter("ID", "Of this user.")]
Agent = Annotated[str | None, _filter("NAME", "This agent took part.")]
SlowerThan = Annotated[str | None, _filter("TIME", "Such as 500ms or 2s.")]
Search = Annotated[str | None, _filter("TEXT", "In the question or the answer.")]
Release = Annotated[str | None, _filter("NAME", "An agent of this release took part.")]
Environment = Annotated[str | None, _filter("NAME", "In this environment.")]


@app.command("list")
def list_traces(
    limit: Annotated[int, typer.Option(min=1, help="How many traces.")] = 20,
    since: Since = None,
    state: InState = None,
    session: Session = None,
    user: User = None,
    agent: Agent = None,
    slower_than: SlowerThan = None,
    search: Search = None,
    release: Release = None,
    environment: Environment = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON list.")] = False,
    verbose: Verbose = False,
) -> None:
    """List the latest stored traces, or find some."""
    from onetree.cli import listing

    wanted = listing.read_filters(
        since,
        slower_than,
        search,
        state=state,
        session=session,
        user=user,
        agent=agent,
        release=release,
        environment=environment,
    )
    listing.list_traces(wanted, limit, as_json)


@app.command()
def show(
    source: Source = None,
    form: Annotated[
        Format, typer.Option("--format", case_sensitive=False, help="mermaid is the sequence diagram.")
    ] = "tree",
    everything: Annotated[bool, typer.Option("--all", help="Fold nothing in the tree.")] = False,
    ids: Annotated[bool, typer.Option("--ids", help="Put each span's id before it.")] = False,
    span: Annotated[
        str | None, typer.Option(metavar="ID", help="Print this span alone: its chat, result or error.")
    ] = None,
    html: Html = None,
    follow: Annotated[
        bool, typer.Option("--follow", help="Draw each new trace as it completes. It takes the filters.")
    ] = False,
    since: Since = None,
    state: InState = None,
    session: Session = None,
    user: User = None,
    agent: Agent = None,
    slower_than: SlowerThan = None,
    search: Search = None,
    release: Release = None,
    environment: Environment = None,
    verbose: Verbose = False,
) -> None:
    """Draw a trace, print one of its spans, or export it."""
    from onetree.cli import listing, trace_tools

    wanted = listing.read_filters(
        since,
        slower_than,
        search,
        state=state,
        session=session,
        user=user,
        agent=agent,
        release=release,
        environment=environment,
    )
    if follow and (source or span or html or form != "tree"):
        raise UsageProblem("--follow draws new trees. Leave out SOURCE, --span, --html and --format.")
    if follow:
        listing.follow(wanted, everything=everything, ids=ids)
    elif wanted != listing.read_filters():
        raise UsageProblem("The filters need --follow. To find a stored trace, give them to `onetree list`.")
    else:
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
    release: Release = None,
    environment: Environment = None,
    by: Annotated[
        Literal["release"] | None,
        typer.Option(case_sensitive=False, help="Set each agent's releases side by side."),
    ] = None,
    as_json: AsJson = False,
    verbose: Verbose = False,
) -> None:
    """Count sessions by the hour, and each agent's calls, tokens and latency."""
    from onetree.cli import listing, trace_tools

    wanted = listing.read_filters(release=release, environment=environment)
    trace_tools.stats(source, days, wanted, by == "release", as_json)


@app.command()
def feedback(
    trace: Annotated[str, typer.Argument(help="A trace id or its start, or a Langfuse URL.")],
    verdict: Annotated[Literal["good", "bad"], typer.Argument(case_sensitive=False)],
    comment: Annotated[list[str] | None, typer.Argument(help="Why. It is masked like a span.")] = None,
    verbose: Verbose = False,
) -> None:
    """Score an answer in Langfuse, or change its score."""
    from onetree.analysis.feedback import send_feedback
    from onetree.analysis.sources import trace_id_of
    from onetree.environment import load_tracing_settings

    print(send_feedback(load_tracing_settings(), trace_id_of(trace), verdict, " ".join(comment or ())))
