"""A2A 1.0 and HTTP+JSON, translated at the wire to and from the JSON-RPC of 0.3, which Strands speaks.

- `shapes`, `routes` and `errors` say how the versions and the bindings differ.
- `interfaces` and `client` are the parent's side: they choose from a card, and translate its calls.
- `card`, `server`, `inner`, `listing` and `subscription` are the side of a served agent.

The package can be deleted when Strands moves to a2a-sdk 1.x.
"""
