"""An APM agent has set a provider of its own kind."""

from opentelemetry import trace

import onetree


class VendorProvider(trace.TracerProvider):
    def get_tracer(self, *args, **kwargs):
        return trace.NoOpTracer()


trace.set_tracer_provider(VendorProvider())
onetree.setup("a")
print(onetree.flush())
