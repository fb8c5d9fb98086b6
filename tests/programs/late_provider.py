"""Makes a provider after `setup`, and shuts it down."""

from opentelemetry import trace
from own_exporter import Printing, note, provider_with

import onetree

onetree.setup("app")
late = provider_with(Printing())
note("before")
late.shutdown()
late.shutdown()
print("returned", flush=True)
note("after")
onetree.flush(30)
trace.get_tracer_provider().shutdown()
onetree.setup("again")
note("at last")
