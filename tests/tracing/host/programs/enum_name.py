"""Names a span by an Enum, and has a number in a rule."""

import enum

from opentelemetry import trace

import onetree

tracer = trace.get_tracer("app")

Name = enum.Enum("Name", {"WORK": "work"})
onetree.setup("app", rules=onetree.Rules(onetree.drop("redis", attributes={"server.port": 6379})))
with tracer.start_as_current_span(Name.WORK):
    for port in (6379, 5432):
        tracer.start_span(f"port {port}", attributes={"server.port": port}).end()
