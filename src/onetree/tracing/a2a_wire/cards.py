"""Where an agent's card is, and the interfaces that a card of either version offers."""

import re
from dataclasses import dataclass

from onetree.tracing.a2a_wire.conversion import set_fields
from onetree.tracing.a2a_wire.methods import GRPC, HTTP_JSON, JSON_RPC
from onetree.tracing.a2a_wire.shapes import Json

CARD_METHOD = "GetAgentCard"
"""A2A has no method for fetching the public card. This is the name of its span."""
CARD_PATHS = ("/.well-known/agent-card.json", "/.well-known/agent.json")

_BINDINGS = {"JSONRPC": JSON_RPC, "HTTPJSON": HTTP_JSON, "REST": HTTP_JSON, "GRPC": GRPC}
_VERSIONS = {"0": "0.3", "1": "1.0"}


@dataclass(frozen=True)
class Interface:
    url: str
    binding: str = JSON_RPC
    version: str = "0.3"
    tenant: str = ""

    @property
    def is_json_rpc_0_3(self) -> bool:
        return (self.binding, self.version) == (JSON_RPC, "0.3")

    def __str__(self) -> str:
        return f"A2A {self.version} over {self.binding.replace(GRPC, 'gRPC')}"


def interfaces_of(given: Json) -> list[Interface]:
    """Any field of the card may be missing, or of the wrong type."""
    card = set_fields(given, "A card")
    found = [_interface_1_0(entry) for entry in _entries(card.get("supportedInterfaces"))]
    if "supportedInterfaces" in card and str(card.get("protocolVersion")).startswith("1"):
        return found

    entries = _entries(card.get("additionalInterfaces"))
    if "url" in card:
        entries.insert(0, {"url": card["url"], "transport": card.get("preferredTransport")})
    for entry in entries:
        # Cards of 0.3 have all sorts of words for their transport, and then mean JSON-RPC.
        binding = _known_binding(entry.get("transport")) or JSON_RPC
        found.append(Interface(str(entry.get("url", "")), binding))
    return found


def _interface_1_0(entry: Json) -> Interface:
    binding = entry.get("protocolBinding", JSON_RPC)
    version = str(entry.get("protocolVersion", "1.0")).strip().lstrip("vV")
    major = version.partition(".")[0]
    return Interface(
        url=str(entry.get("url", "")),
        binding=_known_binding(binding) or _printable(binding),
        version=_VERSIONS.get(major) or _printable(version),
        tenant=str(entry.get("tenant", "")),
    )


def _entries(listed: object) -> list[Json]:
    if not isinstance(listed, list):
        return []
    return [set_fields(entry, "An interface") for entry in listed if isinstance(entry, dict)]


def _known_binding(name: object) -> str | None:
    return _BINDINGS.get(re.sub("[^A-Z]", "", str(name).upper()))


def _printable(text: object) -> str:
    return re.sub(r"[^\w.+:/-]", "?", str(text)[:40])
