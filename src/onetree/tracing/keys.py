"""The attribute keys that more than one module reads or writes."""

SESSION = "session.id"
USER = "user.id"
TAGS = "langfuse.trace.tags"
TRACE_NAME = "langfuse.trace.name"
RAW = "onetree.raw"
CONTENT_OFF = "onetree.content_off"
"""In baggage and on spans: no content of this question may be recorded."""
ROOT = "langfuse.internal.is_app_root"
"""The span is the root, although it names a parent. That parent is a platform's, and never arrives."""
LANGFUSE_PROJECT = "onetree.langfuse_project"
"""On the resource: a hash of the address and the public key that the process exports to."""
FILTERED = "onetree.filtered"
"""On the resource: the library has applied its rules, so `onetree collect` applies none."""
ORIGINAL_NAME = "onetree.original_name"
"""On a span that a rule has renamed. If rules are applied to it again, they judge it by this name."""
CANCELLED = "onetree.cancelled"
ATTRIBUTES_LEFT_OUT = "onetree.attributes_left_out"
"""The span was read from a file that has only its name, place, times and tokens."""
FAILED_AGENTS = "onetree.failed_agents"
"""On a root: the agents whose calls failed below it."""

INPUT = "input.value"
OUTPUT = "output.value"
ERROR_TYPE = "error.type"

AGENT = "gen_ai.agent.name"
OPERATION = "gen_ai.operation.name"
TOOL = "gen_ai.tool.name"
CONVERSATION = "gen_ai.conversation.id"
INPUT_MESSAGES = "gen_ai.input.messages"
OUTPUT_MESSAGES = "gen_ai.output.messages"
SYSTEM_PROMPT = "gen_ai.system_instructions"
TOOL_DEFINITIONS = "gen_ai.tool.definitions"
USAGE = "gen_ai.usage."
INPUT_TOKENS = "gen_ai.usage.input_tokens"
OUTPUT_TOKENS = "gen_ai.usage.output_tokens"
USAGE_NOTE = "onetree.usage"
"""That a span's counts were corrected, that another span carries them, or what is wrong with them."""
FIRST_TOKEN_MS = "gen_ai.server.time_to_first_token"

METHOD = "a2a.method.name"
MESSAGE = "a2a.message.id"
TASK = "a2a.task.id"
STATE = "a2a.task.state"
POLLS = "onetree.a2a.poll_count"
"""On a poll that left a span: how many polls it stands for, itself included."""
CHUNKS = "onetree.a2a.chunk_count"
FIRST_CHUNK_MS = "onetree.a2a.time_to_first_chunk_ms"

DEADLINE_EXTENSION = "onetree.deadline"
"""A caller may put its `asyncio.Timeout` under this key of an httpx request's `extensions`. It thereby
promises to close the response. The hop then reads as far as the caller does, and can tell a timeout, which is
an error, from a cancellation."""

MODEL_OPERATIONS = frozenset({"chat", "text_completion", "generate_content", "embeddings"})
ON_THE_WIRE = frozenset(
    {"http.method", "http.request.method", "mcp.method.name", "rpc.system", "rpc.system.name", METHOD}
)
"""A span with one of these is one end of a call between processes."""
