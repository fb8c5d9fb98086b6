"""What this app drops, keeps and renames, and why.

The first `keep` or `drop` that matches a starting span decides; a span that none matches is kept.
A dropped span is never created, so its children attach to the nearest kept span by themselves.
Each agent, model call and tool keeps its span, whatever the rules say.

Edit them, and the demo and its table change. The library's `default_rules()` are a copy of them as shipped.
"""

from onetree import Rules, drop, keep, rename

ASGI = "opentelemetry.instrumentation.*"
LANGFUSE_API = tuple(f"*/api/public/{route}*" for route in ("projects", "v2/", "dataset", "scores", "media"))

RULES = Rules(
    # Three spans for every chunk of an answer. Matched by scope: the names change between releases.
    drop("a2a-sdk internals", scope="a2a-python-sdk"),
    # Pydantic AI's A2A server has a span for each task, which says nothing that the hop does not.
    drop("fasta2a's worker", scope="fasta2a.*"),
    # One span for every chunk on the wire.
    drop("ASGI send and receive", scope=ASGI, name=("* http send", "* http receive")),
    # FastAPI traces itself as well, so a mounted app reports each request a second time.
    drop("FastAPI's own spans", scope="fastapi"),
    drop("nested ASGI apps", scope=("*.starlette", "*.fastapi", "*.asgi"), kind="internal"),
    # Flask's or Django's own instrumentor, inside the span that `instrument_app` has opened.
    drop("nested WSGI apps", scope=("*.instrumentation.flask", "*.instrumentation.django"), kind="internal"),
    # A Node agent has one span for every layer that a request passes. `onetree collect` sees these.
    drop("Express middleware", scope=("*/instrumentation-express", "*/instrumentation-router")),
    # Anthropic's SDK traces itself inside Strands' `chat` span, which would double the tokens.
    drop("model calls reported twice", repeat=True),
    # Nobody asked a question here, so there should be no trace.
    drop("health checks", verb=("GET", "HEAD"), path=("*/ping", "*/health", "*/healthz")),
    drop("discovery outside a question", path="*/.well-known/agent*.json", root=True),
    drop("requests of Langfuse's SDK", path=LANGFUSE_API, kind="client", root=True),
    # The caller's GetAgentCard span says it all.
    drop("serving the agent card", path="*/.well-known/agent*.json", kind="server"),
    # Of MCP, keep the work and drop the handshakes, which would be four traces per child.
    keep("MCP calls", attributes={"mcp.method.name": ("tools/call", "resources/read", "prompts/get")}),
    drop("MCP handshakes", scope="mcp-python-sdk"),
    # Every agent has a span called "chat", and Langfuse's graph merges spans of one name.
    rename("agents carry their name already", name="invoke_agent *", to="{name}"),
    rename("say whose span it is", to="[{service}] {name}"),
)
