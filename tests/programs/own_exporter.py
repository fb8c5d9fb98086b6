"""What a program with an exporter of its own has."""

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter

tracer = trace.get_tracer("app")


def note(name):
    tracer.start_span(name).end()


class Printing(SpanExporter):
    def export(self, spans):
        print(*(span.name for span in spans), sep="\n", flush=True)

    def shutdown(self):
        print("shut down", flush=True)


def provider_with(exporter):
    provider = TracerProvider()
    trace.set_tracer_provider(provider)
    provider.add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=600_000))
    return provider
