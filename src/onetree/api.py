"""The functions that a program calls: `setup`, `instrument_app`, `flush` and `shutdown`."""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar, cast

from opentelemetry import trace
from opentelemetry.sdk.trace.export import SpanExporter

from onetree import pipeline
from onetree.tracing.guard import suppress_errors, warn_once
from onetree.tracing.hops.install import trace_requests
from onetree.tracing.host import forks, opentelemetry
from onetree.tracing.peers import Peers
from onetree.tracing.policy.default_rules import default_rules
from onetree.tracing.policy.rules import Rules
from onetree.tracing.processor import FilteringSpanProcessor
from onetree.tracing.propagation import Options, PeerPropagator
from onetree.tracing.settings import configured_peers, is_disabled, read_tracing_settings

App = TypeVar("App", bound=Callable[..., object])

_lock = threading.Lock()


def setup(
    service: str,
    *,
    role: str | None = None,
    rules: Rules | None = None,
    peers: str | Sequence[str] | None = None,
    trust_mcp: bool = False,
    allow_raw: bool = False,
    baggage_keys: Sequence[str] = (),
    redact: Sequence[str] = (),
    mask: Callable[[str], str] | None = None,
    store: bool = False,
    exporter: SpanExporter | None = None,
) -> None:
    """Trace this process. Where spans go is read from the environment.

    Later calls only add their `redact` and `mask`, unless `shutdown()` came between.

    Args:
        service: The agent's name.
        role: A tag for this process's spans, such as "parent" or "child".
        rules: What to drop, keep and rename. The default is `default_rules()`.
        peers: The agents that may learn the session and the user: URLs, hosts or patterns. The default is
            ONETREE_AGENT_URLS if that is set, and otherwise any A2A agent on a private network.
        trust_mcp: Whether this process's MCP servers may learn them too.
        allow_raw: Whether callers may ask for an unfiltered trace.
        baggage_keys: Your own baggage keys to accept from callers.
        redact: More RE2 patterns to mask. Where one has a group, only the group is masked.
        mask: A function from text to text that masks more. It runs on the thread that ends a span. If it
            raises, the value is withheld.
        store: Keep spans in ONETREE_HOME, for the trace tools and to outlast an outage.
        exporter: One more exporter, which gets the same filtered, redacted spans.
    """
    with forks.unforked, _lock:
        live = pipeline.installed()
        mask = mask or getattr(rules, "mask", None)  # A list of rules will do too, and has no mask.
        if live and live.is_open:
            # Under `onetree run` the program's own call comes second, and what it hides must stay hidden.
            live.processor.policy.mask_also([*redact, mask] if mask else redact)
            return
        if is_disabled():
            return

        settings = read_tracing_settings(warn=pipeline.is_alone())
        if peers is None:
            named_peers = Peers(configured_peers(), source="ONETREE_AGENT_URLS")
        else:
            named_peers = Peers(peers)
        if rules is None:
            rules = default_rules()
        rules = Rules(*rules, mask=mask)

        if live:
            live.processor.configure(rules, service, role, redact)
        else:
            processor = FilteringSpanProcessor(rules=rules, service=service, role=role, redact=redact)
            live = pipeline.install(processor, service, settings)
        if live.is_cut_off:
            _warn_of_foreign_provider()

        live.hops.peers = named_peers
        options = Options(
            service=service,
            own_entries=live.processor.own_entries(live.provider.resource),
            mask_id=live.processor.policy.mask_id,
            has_sampler=opentelemetry.has_chosen_sampler(live.provider),
            trust_mcp=trust_mcp,
            allow_raw=allow_raw,
            baggage_keys=baggage_keys,
        )
        opentelemetry.keep_wrapping_propagators(partial(PeerPropagator, options))
        live.open(settings, store=store, exporter=exporter)


def instrument_app(app: App) -> App:
    """Trace the requests and the A2A calls that an ASGI or WSGI app serves. Call it on the outermost app.

    An app object, such as Starlette's, FastAPI's, Flask's or Django's, is changed in place. A function cannot
    be, so serve what is returned.
    """
    with suppress_errors("instrument an app"):
        return cast(App, trace_requests(app))
    return app


def flush(timeout: float = 10) -> bool:
    """Send the spans that have ended, and say whether every backend took them all.

    It returns within `timeout` seconds, and tracing goes on. Call it before a function is frozen. After a
    False, spans are still waiting, or some were rejected or dropped since the last call. The log says which.
    """
    with suppress_errors("flush its spans"):
        is_delivered = pipeline.deliver(timeout)
        live = pipeline.installed()
        if not live:
            return is_delivered
        has_losses = live.outbox is not None and live.outbox.take_losses() > 0
        return is_delivered and not has_losses and not live.is_cut_off
    return False


def shutdown() -> None:
    """End what is open, send what is left, and stop exporting until the next `setup()`.

    It runs at exit by itself. With a dead backend it takes about a second. Exporters that the program added
    to the provider are flushed, and go on working.
    """
    live = pipeline.installed()
    if live:
        live.close()


def _warn_of_foreign_provider() -> None:
    kind = type(trace.get_tracer_provider())
    warn_once(
        f"The agent's spans cannot reach onetree, because the global tracer provider is {kind.__module__}."
        f"{kind.__name__} and not that of OpenTelemetry's SDK. Call onetree.setup() before that provider is "
        "set, or keep it from being set: under ddtrace, use DD_TRACE_OTEL_ENABLED=false."
    )
