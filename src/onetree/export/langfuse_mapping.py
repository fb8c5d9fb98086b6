"""Changes spans on their way to Langfuse, so that it shows them as they are meant."""

from datetime import UTC, datetime

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from onetree.tracing import keys

_TYPE = "langfuse.observation.type"
_A_DAY = 86_400


def for_langfuse(body: bytes) -> bytes:
    request = ExportTraceServiceRequest.FromString(body)
    for resource in request.resource_spans:
        service = next(
            (a.value.string_value for a in resource.resource.attributes if a.key == "service.name"), ""
        )
        for scope in resource.scope_spans:
            for span in scope.spans:
                _map(span, service)
    return request.SerializeToString()


def _map(span: Span, service: str) -> None:
    found = {attribute.key: attribute for attribute in span.attributes}
    if keys.RAW in found:
        return

    def put(key: str, text: str) -> None:
        (found.get(key) or span.attributes.add(key=key)).value.string_value = text

    put("langfuse.observation.metadata.agent", service)
    # Langfuse would name the span after the tool alone, which hides whose tool it is.
    if keys.TOOL in found:
        found[keys.TOOL].key = "langfuse.observation.metadata.tool"
        put(_TYPE, "tool")
    # Strands types its agents "span" when the address has "langfuse" in it.
    if keys.OPERATION in found and found[keys.OPERATION].value.string_value == "invoke_agent":
        put(_TYPE, "agent")
    for ours, theirs in (
        (keys.INPUT, "langfuse.observation.input"),
        (keys.OUTPUT, "langfuse.observation.output"),
    ):
        if ours in found and theirs not in found:
            found[ours].key = theirs
    delay = found[keys.FIRST_TOKEN_MS].value.int_value / 1e3 if keys.FIRST_TOKEN_MS in found else -1
    # Any other number is no duration in milliseconds, and adding it may give no valid date.
    if 0 <= delay < _A_DAY:
        moment = datetime.fromtimestamp(span.start_time_unix_nano / 1e9 + delay, UTC)
        put("langfuse.observation.completion_start_time", moment.isoformat(timespec="milliseconds"))
    if keys.CANCELLED in found and span.status.code != span.status.STATUS_CODE_ERROR:
        put("langfuse.observation.level", "WARNING")
        put("langfuse.observation.status_message", "cancelled")
