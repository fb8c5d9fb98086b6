"""The commands of the application. With only the library installed, they are hidden."""

from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import typer

from onetree.cli.app import Html, Verbose, app
from onetree.cli.installs import has_application
from onetree.errors import UsageProblem

_SAMPLE = "How do I create a custom tool in Strands?"

command = app.command(hidden=not has_application())

Question = Annotated[str, typer.Argument(help="What to ask.")]
Host = Annotated[str, typer.Option(help="The address to listen on.")]
Port = Annotated[int | None, typer.Option(min=0, max=65535, help="The port to listen on.")]
AllowOpen = Annotated[
    bool, typer.Option("--allow-unauthenticated", help="Listen beyond loopback without demanding a token.")
]
Runtime = Annotated[
    Literal["strands", "langchain"],
    typer.Option(case_sensitive=False, help="The framework that runs the LangChain expert."),
]


@command
def demo(question: Question = _SAMPLE, verbose: Verbose = False) -> None:
    """Start the children, compare before and after, and stop them."""
    from onetree.agents.commands.children import on_free_ports

    with on_free_ports() as wait_until_ready:
        from onetree.agents.commands.asking import compare  # This loads while the children start.

        compare(question, wait_until_ready)


@command
def children(
    more: Annotated[
        list[str] | None,
        typer.Argument(metavar="[CHILD]...", help="Your own: a file, or the NAME of a child_agent_NAME.py."),
    ] = None,
    only: Annotated[bool, typer.Option("--only", help="Run no expert unless it is named.")] = False,
    port: Annotated[
        int | None, typer.Option(min=0, max=65000, help="The first child's port. 0 takes free ones.")
    ] = None,
    runtime: Runtime = "strands",
    verbose: Verbose = False,
) -> None:
    """Run both experts, and any children of your own, until Ctrl-C."""
    from onetree.agents.commands.children import run_children
    from onetree.agents.commands.roster import EXPERTS

    if only and not more:
        raise UsageProblem("--only needs the children to run, as in `onetree children --only strands`.")
    run_children([*(() if only else EXPERTS), *(more or ())], runtime, port)


@command
def parent(
    question: Annotated[str | None, typer.Argument(help="Answer this and exit. Without it, chat.")] = None,
    each: Annotated[
        str | None, typer.Option(metavar="FILE", help="Ask each line in a fresh conversation.")
    ] = None,
    session: Annotated[str | None, typer.Option(help="Name the session, or resume it.")] = None,
    user: Annotated[str, typer.Option(help="The user id in traces.")] = "local",
    raw: Annotated[bool, typer.Option("--raw", help="Trace without filtering.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print each answer as one JSON object.")] = False,
    serve: Annotated[bool, typer.Option("--serve", help="Offer the parent over A2A, on port 9000.")] = False,
    host: Host = "127.0.0.1",
    port: Port = None,
    allow_open: AllowOpen = False,
    file: Annotated[Path | None, typer.Option(hidden=True)] = None,
    verbose: Verbose = False,
) -> None:
    """Chat with the parent agent, or ask it one question."""
    if serve:
        if question or each or session or raw or as_json:
            raise UsageProblem("With --serve, callers bring the questions and sessions. Leave those out.")
        from onetree.agents.commands.serve import serve_file

        return serve_file(file or "parent_agent", host, port, allow_open)
    if each is not None:
        if question or session:
            raise UsageProblem("With --each, every line is a question in a new session. Leave those out.")
        from onetree.agents.commands.each import ask_each

        return ask_each(file or "parent_agent", each, user, raw=raw, as_json=as_json)
    from onetree.agents.commands.asking import ask

    ask(file or "parent_agent", question, session, user, raw=raw, as_json=as_json)


@command
def compare(question: Question = _SAMPLE, html: Html = None, verbose: Verbose = False) -> None:
    """Ask running children twice, raw and filtered, and show the difference."""
    from onetree.agents.commands.asking import compare
    from onetree.cli.trace_tools import write_difference

    compare(question, save=partial(write_difference, html) if html else None)


@command
def child(
    name: Annotated[str, typer.Argument(help="strands, langchain, or your own child's name or file.")],
    runtime: Runtime = "strands",
    host: Host = "127.0.0.1",
    port: Port = None,
    allow_open: AllowOpen = False,
    agentcore: Annotated[
        bool, typer.Option("--agentcore", help="Follow Bedrock AgentCore's contract, on port 9000.")
    ] = False,
    verbose: Verbose = False,
) -> None:
    """Run one child. It is ready when GET /ping gives 200."""
    from onetree.agents.commands.roster import find_child
    from onetree.agents.commands.serve import serve_file

    serve_file(find_child(name), host, port, allow_open, runtime, agentcore)
