"""OpenTelemetry has no public way to stand in front of a provider's tracers, processors or propagator."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any, Protocol

from opentelemetry import propagate
from opentelemetry.propagators.textmap import TextMapPropagator
from opentelemetry.sdk.trace import Span, SpanProcessor, Tracer, TracerProvider
from opentelemetry.sdk.trace.sampling import DEFAULT_ON

from onetree.tracing.host.patch import Patch

_SDK = ("opentelemetry-sdk", "opentelemetry.sdk.trace")
_API = "opentelemetry-api"

QUIET = Patch("not creating the spans that rules drop, which saves CPU", *_SDK)
EARLY_TRACERS = Patch("quietening tracers that were handed out before setup()", *_SDK)
IN_FRONT = Patch("filtering and masking for exporters added before setup()", *_SDK)
ATTRIBUTE_LIMIT = Patch("keeping the tokens of a span with over 128 attributes", *_SDK)
LATE_PROVIDERS = Patch("the exporters of a provider made after setup()", _API, "opentelemetry.trace")
PROPAGATORS = Patch("keeping the session from strangers when a propagator is set", _API, propagate.__name__)

_LIMIT_VARIABLES = ("OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT", "OTEL_ATTRIBUTE_COUNT_LIMIT")
_STOCK_ATTRIBUTE_LIMIT = 128
_MAX_ATTRIBUTES = 10_000
_WRAPPED = ("span_exporter", "_exporter", "_delegate", "downstream")


class SpanStarter(Protocol):
    def start_span(self, *args: Any, **options: Any) -> Any: ...

    def start_as_current_span(self, *args: Any, **options: Any) -> Any: ...


def wrap_tracers(provider: TracerProvider, wrap: Callable[[str, Tracer], SpanStarter]) -> None:
    """Replace the two methods of a provider's tracers, also of those that it has handed out already.

    `wrap` takes a tracer's scope and the tracer, and returns the object whose methods are used instead.
    """

    def replace_methods(tracer: Any) -> Any:
        with QUIET:
            if isinstance(tracer, Tracer) and "start_span" not in vars(tracer):
                wrapper = wrap(tracer._instrumentation_scope.name, tracer)
                vars(tracer)["start_span"] = wrapper.start_span
                vars(tracer)["start_as_current_span"] = wrapper.start_as_current_span
        return tracer

    stock = provider.get_tracer

    def new_tracer(*args: Any, **kwargs: Any) -> Any:
        return replace_methods(stock(*args, **kwargs))

    # a2a-sdk asks for its tracer anew for every span, and the SDK is slow to answer.
    cached_tracer = cache(new_tracer)

    def get_tracer(*args: Any, **kwargs: Any) -> Any:
        if all(each is None or isinstance(each, str) for each in (*args, *kwargs.values())):
            return cached_tracer(*args, **kwargs)
        return new_tracer(*args, **kwargs)

    with QUIET:
        vars(provider)["get_tracer"] = get_tracer
    with EARLY_TRACERS:
        # Older SDKs keep no list of their tracers. The processor then drops those tracers' noise.
        for tracer in list(getattr(provider, "_tracers", {}).values()):
            replace_methods(tracer)


def lift_attribute_limit(provider: TracerProvider) -> None:
    """Above 128 attributes the SDK drops a span's oldest, which are its model, its tokens and its session.

    Some instrumentors write several for each message and each tool. A limit that the program has set stays.
    """
    if any(os.environ.get(name) for name in _LIMIT_VARIABLES):
        return
    with ATTRIBUTE_LIMIT:
        limits = provider._span_limits
        if limits.max_span_attributes == _STOCK_ATTRIBUTE_LIMIT:
            limits.max_span_attributes = _MAX_ATTRIBUTES


def divert_processors(provider: TracerProvider, to: Callable[[SpanProcessor], None]) -> None:
    """Take the provider's processors away, now and whenever one is added, and give them `to` a function."""
    theirs: tuple[SpanProcessor, ...] = ()
    with IN_FRONT:
        vars(provider)["add_span_processor"] = lambda span_processor: to(span_processor)
        group = provider._active_span_processor
        theirs = tuple(group._span_processors)
        group._span_processors = ()
    for processor in theirs:
        to(processor)


def is_diverted(provider: TracerProvider) -> bool:
    return "add_span_processor" in vars(provider)


def has_chosen_sampler(provider: TracerProvider) -> bool:
    """The default sampler is the same object as that of OTEL_TRACES_SAMPLER=parentbased_always_on."""
    return provider.sampler is not DEFAULT_ON or bool(os.environ.get("OTEL_TRACES_SAMPLER", "").strip())


def merge_late_providers(
    provider: TracerProvider,
    to: Callable[[SpanProcessor], None],
    on_shutdown: Callable[[Sequence[SpanProcessor]], None],
) -> None:
    """OpenTelemetry ignores a second global provider. Here it joins the first, with its exporters."""

    def merge(late: TracerProvider) -> None:
        theirs: list[SpanProcessor] = []

        def add(processor: SpanProcessor) -> None:
            theirs.append(processor)
            to(processor)

        divert_processors(late, add)
        vars(late).update(
            get_tracer=provider.get_tracer,
            force_flush=provider.force_flush,
            shutdown=partial(on_shutdown, theirs),
        )

    def set_provider(set_global: Callable[..., None], _: object, args: Any, kwargs: Any) -> None:
        late = next((each for each in (*args, *kwargs.values()) if isinstance(each, TracerProvider)), None)
        if late is None:
            set_global(*args, **kwargs)
        elif late is not provider:
            with LATE_PROVIDERS:
                merge(late)

    LATE_PROVIDERS.wrap("_set_tracer_provider", set_provider)


def keep_wrapping_propagators(wrap: Callable[[TextMapPropagator], TextMapPropagator]) -> None:
    """`StrandsTelemetry()` replaces the global propagator, which would let the session out to any host.

    Programs import the getter and the setter by name, so replacing either would miss them. The getter's
    code is replaced instead, and it wraps whatever has been set since.
    """
    first = wrap(propagate.get_global_textmap())
    last = first, first

    def get_wrapped() -> TextMapPropagator:
        nonlocal last
        given, wrapped = last
        current = propagate._HTTP_TEXT_FORMAT
        if current is not given:
            wrapped = wrap(current)
            last = current, wrapped
        return wrapped

    def getter() -> Any:  # This runs with the globals of `propagate`.
        return globals()["_onetree_get_wrapped"]()

    propagate.set_global_textmap(first)
    with PROPAGATORS:
        get_wrapped()
        vars(propagate)["_onetree_get_wrapped"] = get_wrapped
        propagate.get_global_textmap.__code__ = getter.__code__


def announce_ending(processor: SpanProcessor, span: Span) -> None:
    """Call the hook that newer SDKs call just before a span ends, if the processor has it."""
    hook = getattr(processor, "_on_ending", None)
    if hook:
        hook(span)


def endpoints(part: object) -> Iterator[str]:
    """Where a processor exports to. No exporter says that in public, but the stock ones have `_endpoint`."""
    endpoint = getattr(part, "_endpoint", None)
    if isinstance(endpoint, str):
        yield endpoint
    for name in _WRAPPED:
        inner = getattr(part, name, None)
        if inner:
            for each in inner if isinstance(inner, tuple) else (inner,):
                yield from endpoints(each)


def notes_on(span: object) -> dict[object, Any]:
    """A dictionary that lives exactly as long as a recorded span. A span has no public place for one."""
    if not isinstance(span, Span):
        return {}
    notes: dict[object, Any] = vars(span).setdefault("_onetree", {})
    return notes
