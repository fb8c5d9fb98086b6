"""Asks each agent that is named, and prints what the parent and the hop made of its reply."""

import asyncio
import json
import sys

import onetree
from onetree.agents.delegation.remote import RemoteAgent
from onetree.errors import Problem
from onetree.testing import capture

onetree.setup("parent")
for url in sys.argv[1:]:
    with capture() as spans:
        try:
            reply = asyncio.run(RemoteAgent(url).ask("How many?", None, None, lambda note: None))
            answer = reply.text if reply.answered else "failed"
        except Problem:
            answer = "failed"
    (hop,) = (span for span in spans if span.name.endswith("SendStreamingMessage"))
    assert "onetree.cancelled" not in hop.attributes
    print(
        json.dumps(
            {"parent": answer, "hop": hop.attributes["output.value"] if hop.error is None else "failed"}
        )
    )
