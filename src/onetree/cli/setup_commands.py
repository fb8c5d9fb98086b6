"""The commands that switch tracing on and look after it."""

from typing import Annotated

import typer

from onetree.cli.app import Verbose, app


@app.command(context_settings={"allow_interspersed_args": False})
def run(
    command: Annotated[list[str], typer.Argument(help="Such as: python my_agent.py")],
    name: Annotated[
        str | None, typer.Option(help="The agent's name in traces. Default: the script's.")
    ] = None,
    session: Annotated[
        str | None, typer.Option(help="The session of its questions. Default: a new one.")
    ] = None,
) -> None:
    """Trace a Python program, with its agent framework, without changing it."""
    from onetree.auto import run

    run(command, name, session)


@app.command()
def doctor(verbose: Verbose = False) -> None:
    """Check the settings, the patches, the export and, with the application, its agents."""
    from onetree.cli.doctor import examine

    raise typer.Exit(examine())


@app.command()
def flush(
    adopt: Annotated[
        bool, typer.Option("--adopt", help="Also send what waits for this address under other keys.")
    ] = False,
    verbose: Verbose = False,
) -> None:
    """Send the spans that the store still holds unsent."""
    from onetree.cli.flush import flush

    flush(adopt)


@app.command()
def forget(
    user: Annotated[str | None, typer.Option(metavar="ID", help="The user to forget.")] = None,
    session: Annotated[str | None, typer.Option(metavar="ID", help="Or one session.")] = None,
    langfuse: Annotated[bool, typer.Option("--langfuse", help="Delete the traces in Langfuse too.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
    verbose: Verbose = False,
) -> None:
    """Delete a user's or a session's traces, tasks and conversations."""
    from onetree.cli.forget import forget

    raise typer.Exit(forget(user, session, in_langfuse=langfuse, is_confirmed=yes))
