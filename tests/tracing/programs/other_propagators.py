"""Sets a propagator in each possible way, and prints whether only a peer gets the session."""

from opentelemetry import baggage, context, propagate
from opentelemetry.baggage.propagation import W3CBaggagePropagator
from opentelemetry.propagate import get_global_textmap, inject, set_global_textmap
from opentelemetry.propagators.composite import CompositePropagator

import onetree
from onetree.tracing.propagation import to_peer

onetree.setup("app")
context.attach(baggage.set_baggage("mine", "1"))
for change in (
    set_global_textmap,
    propagate.set_global_textmap,
    lambda new: setattr(propagate, "_HTTP_TEXT_FORMAT", new),
    lambda new: set_global_textmap(CompositePropagator([get_global_textmap(), new])),
):
    change(W3CBaggagePropagator())
    with onetree.session("chat", user="ada"):
        inject(stranger := {})
        get_global_textmap().inject(other := {})
        inject(peer := {}, to_peer())
    print(stranger == other == {"baggage": "mine=1"}, "user.id=ada" in peer["baggage"])
