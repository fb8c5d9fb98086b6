"""Opens two traces of the OpenAI Agents SDK."""

import agents

agents.set_trace_processors([])
for name in ("one", "two"):
    with agents.trace(name):
        pass
