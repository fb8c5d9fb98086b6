"""One tree with one session, from stock switches alone. Import it first, and serve `traced(app)`."""

import os

os.environ["OTEL_INSTRUMENTATION_A2A_SDK_ENABLED"] = "false"  # a2a-sdk reads this when it is imported.
os.environ["OTEL_SEMCONV_STABILITY_OPT_IN"] = "gen_ai_usage_on_model_spans_only"

from opentelemetry.instrumentation.asgi import OpenTelemetryMiddleware
from opentelemetry.instrumentation.httpx import HTTPXClientInstrumentor
from opentelemetry.processor.baggage import BaggageSpanProcessor
from starlette.types import ASGIApp
from strands.telemetry import StrandsTelemetry

provider = StrandsTelemetry().setup_otlp_exporter().tracer_provider
provider.add_span_processor(BaggageSpanProcessor(lambda key: key == "session.id"))
HTTPXClientInstrumentor().instrument()


def traced(app: ASGIApp) -> ASGIApp:
    return OpenTelemetryMiddleware(app, exclude_spans=["send", "receive"], excluded_urls=r"/\.well-known/")
