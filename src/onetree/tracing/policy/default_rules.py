"""The library's own rules. The application's `filtering.py` starts out the same, and gives the reasons."""

from onetree.tracing.policy.rules import Rules, drop, keep, rename

_LANGFUSE_API = tuple(f"*/api/public/{route}*" for route in ("projects", "v2/", "dataset", "scores", "media"))

_RULES = Rules(
    drop("a2a-sdk internals", scope="a2a-python-sdk"),
    drop("fasta2a's worker", scope="fasta2a.*"),
    drop(
        "ASGI send and receive",
        scope="opentelemetry.instrumentation.*",
        name=("* http send", "* http receive"),
    ),
    drop("FastAPI's own spans", scope="fastapi"),
    drop("nested ASGI apps", scope=("*.starlette", "*.fastapi", "*.asgi"), kind="internal"),
    drop("nested WSGI apps", scope=("*.instrumentation.flask", "*.instrumentation.django"), kind="internal"),
    drop("Express middleware", scope=("*/instrumentation-express", "*/instrumentation-router")),
    drop("model calls reported twice", repeat=True),
    drop("health checks", verb=("GET", "HEAD"), path=("*/ping", "*/health", "*/healthz")),
    drop("discovery outside a question", path="*/.well-known/agent*.json", root=True),
    drop("requests of Langfuse's SDK", path=_LANGFUSE_API, kind="client", root=True),
    drop("serving the agent card", path="*/.well-known/agent*.json", kind="server"),
    keep("MCP calls", attributes={"mcp.method.name": ("tools/call", "resources/read", "prompts/get")}),
    drop("MCP handshakes", scope="mcp-python-sdk"),
    rename("agents carry their name already", name="invoke_agent *", to="{name}"),
    rename("say whose span it is", to="[{service}] {name}"),
)


def default_rules() -> Rules:
    """What is used unless you pass rules. Put your own in front: `Rules(drop(...), *default_rules())`."""
    return _RULES
