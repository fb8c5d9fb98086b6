"""Strands' token and latency metrics, over OTLP."""

from opentelemetry import metrics
from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.metrics.view import DropAggregation, View
from opentelemetry.sdk.resources import Resource

# One second is enough: the sums are cumulative, so the next export makes up for a missed one.
_TIMEOUT = 1


def export_metrics(endpoint: str, resource: Resource) -> MeterProvider | None:
    """Returns the provider to shut down, or None if the process has one of its own."""
    if isinstance(metrics.get_meter_provider(), MeterProvider):
        return None
    provider = MeterProvider(
        [PeriodicExportingMetricReader(OTLPMetricExporter(endpoint, timeout=_TIMEOUT))],
        resource,
        views=[
            View(instrument_name="*", aggregation=DropAggregation()),
            # Strands labels them with the id of each cycle and tool call, which would grow without bound.
            View(instrument_name="strands.*", attribute_keys={"tool_name"}),
        ],
        shutdown_on_exit=False,
    )
    metrics.set_meter_provider(provider)
    return provider
