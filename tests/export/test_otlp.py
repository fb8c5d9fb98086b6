"""The record and its OTLP, against OpenTelemetry's own encoder."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import Link, SpanContext, SpanKind, Status, StatusCode, TraceState

from onetree.export.otlp import from_otlp, to_otlp
from onetree.tracing.sdk_spans import finished_record, readable_span

pytestmark = [pytest.mark.fast, pytest.mark.library]

texts = st.text(max_size=5)
times = st.integers(1, 2**63 - 1)  # A larger one is replaced when it is read.
scalars = (texts, st.booleans(), st.integers(-(2**63) + 1, 2**63 - 1), st.floats(allow_nan=False))
values = st.one_of(*scalars, *(st.lists(each, max_size=2) for each in scalars))
attributes = st.dictionaries(st.text(min_size=1, max_size=5), values, max_size=3)
contexts = st.builds(
    SpanContext,
    st.integers(1, 2**128 - 1),
    st.integers(1, 2**64 - 1),
    st.booleans(),
    trace_state=st.sampled_from([TraceState(), TraceState([("a", "1"), ("b", "2")])]),
)
spans = st.builds(
    ReadableSpan,
    name=texts,
    context=contexts,
    parent=st.none() | contexts,
    resource=st.sampled_from([Resource({"service.name": "a"}), Resource({"n": 1})]),
    attributes=attributes,
    events=st.lists(st.builds(Event, texts, attributes, times), max_size=2),
    links=st.lists(st.builds(Link, contexts, attributes), max_size=2),
    kind=st.sampled_from(SpanKind),
    status=st.sampled_from([Status(), Status(StatusCode.OK), Status(StatusCode.ERROR, "why")]),
    start_time=times,
    end_time=times,
    instrumentation_scope=st.sampled_from(
        [InstrumentationScope("a"), InstrumentationScope("a", "1", "schema", {"k": "v"})]
    ),
)


def record_of(span):
    record = finished_record(span)
    record.resource = dict(span.resource.attributes)
    return record


def without_link_flags(request):
    """The record of a live span does not keep whether a link is remote."""
    for link in request.resource_spans[0].scope_spans[0].spans[0].links:
        link.flags = 0
    return request


@given(spans)
def test_a_span_is_written_as_the_stock_encoder_writes_it(span):
    ours = ExportTraceServiceRequest.FromString(to_otlp([record_of(span)]))
    assert ours == without_link_flags(encode_spans([span]))


@given(spans)
def test_what_is_read_is_written_back_the_same(span):
    stock = encode_spans([span])
    assert ExportTraceServiceRequest.FromString(to_otlp(from_otlp(stock.SerializeToString()))) == stock


@given(spans)
def test_other_exporters_get_the_span_that_the_record_was_made_from(span):
    assert encode_spans([readable_span(record_of(span), span)]) == encode_spans([span])
