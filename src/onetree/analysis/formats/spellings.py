"""What the formats with one record for each span call its parts. To read another, add its spellings.

The first spelling that a record has wins. "a.b" is a field inside another, or a column with that name.
"""

from onetree.tracing import keys, usage_sources

FIELDS = {
    "trace": ("context.trace_id", "spanContext.traceId", "_spanContext.traceId", "trace_id", "traceId"),
    "id": ("context.span_id", "spanContext.spanId", "_spanContext.spanId", "span_id", "spanId", "id"),
    "parent": (
        "parent_id",
        "parent_span_id",
        "parentSpanId",
        "parentId",
        "parent_run_id",
        "parentSpanContext.spanId",
        "_parentSpanContext.spanId",
        "parent.span_id",
        "parent",
    ),
    "name": ("name", "span_name", "event_name"),
    "start": ("start_time", "startTime", "startTimeUnixNano", "start_time_unix_nano", "timestamp"),
    "end": ("end_time", "endTime", "endTimeUnixNano", "end_time_unix_nano"),
    "duration": ("duration", "_duration"),
    "milliseconds": ("duration_ms", "latency_ms"),
    "nanoseconds": ("durationNano", "duration_ns"),
    "kind": ("kind",),
    "type": ("span_kind", "run_type"),
    "status": ("status.status_code", "status.code", "status_code", "status"),
    "reason": ("status.description", "status.message", "status_message", "status_description"),
    "attributes": ("attributes",),
    "dropped": ("droppedAttributesCount", "_droppedAttributesCount", "dropped_attributes_count"),
    "tags": ("tags",),
    "events": ("events", "span_events", "annotations"),
    "links": ("links",),
    "resource": ("resource", "resource_attributes"),
    "service": (
        "localEndpoint.serviceName",
        "service_name",
        "service",
        "resource.attributes.service.name",
    ),
    "peer": ("remoteEndpoint.serviceName",),
    "scope": (
        "scope.name",
        "instrumentation_scope.name",
        "instrumentationScope.name",
        "instrumentationLibrary.name",
        "scope",
    ),
    "version": (
        "scope.version",
        "instrumentation_scope.version",
        "instrumentationScope.version",
        "instrumentationLibrary.version",
    ),
}

JAVASCRIPT_FIELDS = frozenset(
    {
        "spanContext",
        "_spanContext",
        "parentSpanContext",
        "instrumentationScope",
        "instrumentationLibrary",
        "timestamp",
    }
)
"""A record with one of these numbers its kinds as JavaScript's SDK does, which is one below OTLP."""

MLFLOW_ATTRIBUTES = {"mlflow.spanInputs": keys.INPUT, "mlflow.spanOutputs": keys.OUTPUT}

# A run's usage is where its client has put it. The server repeats it in the run's own fields.
_LANGCHAIN_USAGE = (
    "outputs.usage_metadata",
    "extra.metadata.usage_metadata",
    "outputs.generations.0.0.message.kwargs.usage_metadata",
    "outputs.generations.0.message.kwargs.usage_metadata",
    "outputs.usage",
)
_OPENAI_USAGE = ("outputs.llm_output.token_usage", "outputs.llmOutput.tokenUsage", "outputs.usage")


def _count(own: str, langchain: str, *openai: str) -> tuple[str, ...]:
    return (
        own,
        *(f"{place}.{langchain}" for place in _LANGCHAIN_USAGE),
        *(f"{place}.{name}" for place in _OPENAI_USAGE for name in openai),
    )


LANGSMITH_ATTRIBUTES = {
    keys.INPUT: ("inputs",),
    keys.OUTPUT: ("outputs",),
    keys.SESSION: ("extra.metadata.thread_id", "extra.metadata.session_id", "extra.metadata.conversation_id"),
    keys.USER: ("extra.metadata.user_id",),
    usage_sources.REQUEST_MODEL: ("extra.metadata.ls_model_name", "extra.invocation_params.model"),
    usage_sources.PROVIDER: ("extra.metadata.ls_provider",),
    keys.INPUT_TOKENS: _count("prompt_tokens", "input_tokens", "prompt_tokens", "promptTokens"),
    keys.OUTPUT_TOKENS: _count("completion_tokens", "output_tokens", "completion_tokens", "completionTokens"),
    "gen_ai.usage.total_tokens": _count("total_tokens", "total_tokens", "total_tokens"),
    usage_sources.CACHE_READ: _count(
        "prompt_token_details.cache_read",
        "input_token_details.cache_read",
        "prompt_tokens_details.cached_tokens",
    ),
    usage_sources.CACHE_WRITE: _count(
        "prompt_token_details.cache_creation", "input_token_details.cache_creation"
    ),
    usage_sources.REASONING: _count(
        "completion_token_details.reasoning",
        "output_token_details.reasoning",
        "completion_tokens_details.reasoning_tokens",
    ),
}
"""A run of LangSmith's has no attributes. These are the paths in it to what each attribute would hold."""
