"""A2A as it is on the wire, in versions 0.3 and 1.0. Nothing here knows OpenTelemetry or an A2A SDK.

The hop spans, the parent and the served agents all read the protocol through this package, so they agree.

- `methods`, `routes` and `states` name things, and recognise a call in a request.
- `shapes` reads tasks, messages and parts, `errors` reads errors, and `cards` reads agent cards.
- `responses` turns a response's bytes into results, with `sse` for streams. `chunks` makes that quicker.
- `reply` puts the results together into an answer.
"""

from onetree.tracing.a2a_wire.shapes import text_of

__all__ = ["text_of"]
