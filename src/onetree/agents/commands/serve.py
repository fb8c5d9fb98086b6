"""`onetree child` and `onetree parent --serve`."""

from pathlib import Path

from onetree.agents import app_files
from onetree.agents.serving.server import serve
from onetree.errors import UsageProblem
from onetree.settings import load_settings


def serve_file(
    file: str | Path,
    host: str,
    port: int | None,
    allow_open: bool,
    runtime: str = "strands",
    agentcore: bool = False,
) -> None:
    load_settings()
    if agentcore and port is None:
        from onetree.agents.serving.agentcore import default_port

        port = default_port()
    agent = app_files.load(file)
    if runtime == "langchain":
        if "create_langchain_app" not in agent:
            raise UsageProblem(f"{file} has no create_langchain_app(address). Leave out --runtime langchain.")
        agent["create_app"] = agent["create_langchain_app"]
    if "create_app" not in agent:
        raise UsageProblem(f"{file} has no create_app(address). See child_agent_strands.py.")
    serve(
        agent["create_app"],
        host.strip(),
        agent.get("PORT", 9001) if port is None else port,
        allow_open=allow_open,
        agentcore=agentcore,
    )
