"""Knows nothing of onetree, and keeps its inputs in baggage as a CrewAI flow does."""

import sys

import httpx
from opentelemetry import baggage, context

context.attach(baggage.set_baggage("flow_inputs", "private"))
httpx.get(sys.argv[1])
httpx.post(sys.argv[1], json={"jsonrpc": "2.0", "id": 1, "method": "tasks/get", "params": {"id": "1"}})
