"""A2A 1.0 and HTTP+JSON, translated at the wire to and from the JSON-RPC of 0.3, which Strands speaks.

`tracing/a2a_wire` says how the versions and the bindings differ. This package acts on that:

- `interfaces` and `client` are the parent's side: they choose from a card, and translate its calls.
- `card` and `server` are the side of a served agent. The server reads a call in either binding, `methods`
  (with `listing` and `subscription`) carries it out, and `inner` calls the app of 0.3 for them.
- `stored` asks the database for what no method of 0.3 tells.

The package can be deleted when Strands moves to a2a-sdk 1.x.
"""
