"""Remedies that fit a process: its language, and whether it has onetree already."""

from collections.abc import Iterable
from typing import NamedTuple

from onetree.analysis.calls import is_server
from onetree.analysis.text import label
from onetree.tracing import keys
from onetree.tracing.span import Span

_LANGUAGES = {"nodejs": "JavaScript", "webjs": "JavaScript", "dotnet": ".NET", "php": "PHP", "cpp": "C++"}
_MAX_SENTENCES = 4
_DOCS = "docs/your-agents.md"
_USE_SESSION = (
    "Ask inside `with onetree.session(id)`. Baggage then carries it to every span of every process."
)


class Program(NamedTuple):
    """What a process's spans show of how it is traced."""

    name: str
    language: str
    """Empty for Python, and where the spans do not say."""
    has_onetree: bool
    serves: bool
    """Whether it has server spans."""


class Programs:
    def __init__(self, spans: Iterable[Span]) -> None:
        self._with_onetree = set()
        self._serving = set()
        for span in spans:
            # onetree writes both of these on every span.
            if span.scope == "onetree" or (
                keys.TRACE_NAME in span.attributes and keys.AGENT in span.attributes
            ):
                self._with_onetree.add(span.process)
            if is_server(span):
                self._serving.add(span.process)

    def of(self, span: Span) -> Program:
        given = str(span.resource.get("telemetry.sdk.language") or "python").lower()
        if given == "python":
            language = ""
        else:
            language = _LANGUAGES.get(given) or label(given.capitalize(), 20)
        has_onetree = not language and span.process in self._with_onetree
        return Program(label(span.service, 80), language, has_onetree, span.process in self._serving)


def joined(sentences: Iterable[str]) -> str:
    return " ".join(list(dict.fromkeys(sentences))[:_MAX_SENTENCES])


def for_split(caller: Program, callee: Program, *, is_call_traced: bool) -> list[str]:
    """`is_call_traced` says whether the caller has a client span, and so probably sent traceparent."""
    steps = []
    if caller.language and not is_call_traced:
        steps.append(
            f"In {caller.name}, switch on OpenTelemetry's {caller.language} "
            "HTTP or gRPC client instrumentation."
        )
    elif not (caller.language or caller.has_onetree):
        steps.append(f"Call onetree.setup() in {caller.name}.")
    elif not is_call_traced:
        steps.append(f"See in {_DOCS} whether the client library of {caller.name} is traced.")
    if callee.language and not callee.serves:
        steps.append(
            f"In {callee.name}, switch on OpenTelemetry's {callee.language} HTTP or gRPC server "
            "instrumentation, before the server is loaded."
        )
    elif not (callee.language or callee.has_onetree):
        steps.append(
            f"In {callee.name}, call onetree.setup(), and onetree.instrument_app(app) on the outermost app."
        )
    elif not callee.serves:
        steps.append(
            f"In {callee.name}, call onetree.instrument_app(app) on the outermost app, or "
            "make the gRPC server after tracing is set up."
        )
    return steps or [
        f"Let any proxy before {callee.name} pass the traceparent header on, and keep W3C's "
        "tracecontext among the propagators of both sides."
    ]


def for_unknown_callee(*, is_known_traced: bool) -> str:
    """No span shows the callee's language. `is_known_traced` says that it answered another call."""
    if is_known_traced:
        return (
            "It traced other calls, so look in its log for a restart or a "
            "failed export, and check its sampler."
        )
    return (
        "Restart it with the same export settings. If it is not traced: in Python, call onetree.setup() and "
        "onetree.instrument_app(app) there; in another language, export OpenTelemetry to `onetree collect`."
    )


def for_untraced_agent(callee: Program) -> str:
    if callee.language:
        return (
            f"In {callee.name}, switch on the OpenTelemetry support of its "
            f"{callee.language} agent framework or model client."
        )
    return (
        f"In {callee.name}, switch on the tracing of its agent framework, or install the "
        "instrumentor of the framework or the model client. docs/frameworks.md has the lines."
    )


def for_session(owner: Program, *, is_set_by_caller: bool) -> str:
    """`owner` has spans that lack a session."""
    if owner.language and is_set_by_caller:
        return (
            "Send the spans of the trace through `onetree collect`, which gives "
            f"those of {owner.name} the root's session."
        )
    if owner.language:
        return (
            "Set session.id on the root span, and send the spans through `onetree "
            "collect`, which copies it to the rest."
        )
    if owner.has_onetree:
        if is_set_by_caller:
            return _name_as_peer(owner)
        return _USE_SESSION
    if is_set_by_caller:
        return f"Call onetree.setup() in {owner.name}."
    return f"Call onetree.setup() in {owner.name}. {_USE_SESSION}"


def for_own_session(owner: Program) -> str:
    """`owner` has spans in another session than the one that the trace began in."""
    if owner.has_onetree:
        return _name_as_peer(owner)
    if owner.language:
        return (
            f"In {owner.name}, take session.id from the caller's baggage, or set none and send the spans "
            "through `onetree collect`."
        )
    return f"Call onetree.setup() in {owner.name}, which puts the caller's session before a fixed one."


def _name_as_peer(owner: Program) -> str:
    return f"Name {owner.name} among its caller's peers, and let any proxy pass the baggage header on."


def for_noise(maker: Program) -> str:
    if maker.language:
        return f"Send the spans of {maker.name} through `onetree collect`, which drops them."
    if maker.has_onetree:
        return f"Add *onetree.default_rules() to the rules of {maker.name}."
    return "With onetree.setup() they are never created."


def for_lost_spans(owner: Program) -> str:
    if owner.has_onetree:
        return "Stop agents with SIGTERM, not SIGKILL."
    if owner.language:
        return "Stop agents with SIGTERM, not SIGKILL, and shut the tracer provider down when it comes."
    return "Stop agents with SIGTERM, not SIGKILL, and call onetree.shutdown() in the server's lifespan."


def for_dropped_parents(owner: Program) -> str:
    if owner.language:
        return "Drop spans in `onetree collect`, which gives their children to the nearest kept span."
    if owner.has_onetree:
        return (
            "Take away any other filter or sampler on the way. "
            "With Langfuse's SDK, pass should_export_span=onetree.should_export_span."
        )
    return "Drop spans with onetree's rules, which give their children to the nearest kept span."
