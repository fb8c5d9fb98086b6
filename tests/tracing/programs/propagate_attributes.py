"""Asks the parent under `propagate_attributes`, with and without baggage."""

import langfuse

import onetree
from onetree.agents import app_files

create_agent = app_files.load("parent_agent")["create_agent"]
client = langfuse.Langfuse(should_export_span=onetree.should_export_span)
for options in (
    {"environment": "staging", "tags": ["beta", "it's 日本語"]},
    {"environment": "canary", "tags": ["gamma"], "as_baggage": True},
    {},
):
    with (
        langfuse.propagate_attributes(session_id="s", **options),
        client.start_as_current_observation(name="work") as span,
    ):
        create_agent()("Hooks in Strands?")
        print(span.trace_id)
