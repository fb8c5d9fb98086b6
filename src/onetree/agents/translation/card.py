"""One card for the clients of both versions. They cannot be told apart when they fetch it."""

from a2a.types import AgentCard

from onetree.tracing.a2a_wire.methods import HTTP_JSON, JSON_RPC
from onetree.tracing.a2a_wire.shapes import Json

_SCHEME_KEYS = {"http": "httpAuthSecurityScheme", "openIdConnect": "openIdConnectSecurityScheme"}


def for_both_versions(card: AgentCard, *, http_json: bool) -> Json:
    """The card of 0.3, with the fields of 1.0 beside its own."""
    both = card.model_dump(mode="json", exclude_none=True)
    # Clients of HTTP+JSON add paths that start with a slash.
    if http_json:
        over_http = [(card.url.rstrip("/"), HTTP_JSON, "1.0")]
    else:
        over_http = []
    both["supportedInterfaces"] = [
        {"url": url, "protocolBinding": binding, "protocolVersion": version}
        for url, binding, version in [(card.url, JSON_RPC, "1.0"), *over_http, (card.url, JSON_RPC, "0.3")]
    ]
    for scheme in both.get("securitySchemes", {}).values():
        key = _SCHEME_KEYS.get(scheme["type"])
        if key:
            scheme[key] = {name: value for name, value in scheme.items() if name != "type"}
    if card.security:
        both["securityRequirements"] = [
            {"schemes": {name: {"list": scopes} for name, scopes in each.items()}} for each in card.security
        ]
    return both
