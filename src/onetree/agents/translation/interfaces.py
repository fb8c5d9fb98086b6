"""Chooses from an agent's card how to call it: the version, the binding and the address."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from urllib.parse import urlsplit

from onetree.agents.translation.shapes import Json, fields
from onetree.errors import Problem
from onetree.urls import is_loopback, is_under, origin

JSON_RPC, HTTP_JSON = "JSONRPC", "HTTP+JSON"
_BINDINGS = {"JSONRPC": JSON_RPC, "HTTPJSON": HTTP_JSON, "REST": HTTP_JSON, "GRPC": "gRPC"}


@dataclass(frozen=True)
class Interface:
    url: str
    binding: str = JSON_RPC
    version: str = "0.3"
    tenant: str = ""

    @property
    def is_native(self) -> bool:
        """Whether a2a-sdk 0.3 can call it without translation."""
        return (self.binding, self.version) == (JSON_RPC, "0.3")

    def __str__(self) -> str:
        return f"A2A {self.version} over {self.binding}"


def choose_interface(card: Json, configured: str) -> Interface:
    """JSON-RPC in 0.3 if the card has it, and else the first that onetree speaks.

    The address is always `configured` or a path below it, so a card cannot send the token anywhere else.
    """
    offered = list(_offered(fields(card, "A card"))) or [Interface("")]
    spoken = [
        each for each in offered if each.binding in (JSON_RPC, HTTP_JSON) and each.version in ("0.3", "1.0")
    ]
    if not spoken:
        names = " and ".join(list(dict.fromkeys(map(str, offered)))[:4])
        raise Problem(
            f"{configured} offers only {names}, and onetree speaks 0.3 and 1.0 over JSON-RPC or HTTP+JSON. "
            "Have the agent serve one of those, and list it on its card."
        )
    chosen = min(spoken, key=lambda each: (not is_under(each.url, configured), not each.is_native))
    address, _, query = configured.partition("?")
    url = _at(address, chosen.url)
    # The configured query may choose the agent, as AgentCore's `qualifier` does, and a card does not know it.
    return replace(chosen, url=f"{url.partition('?')[0]}?{query}" if query else url)


def _offered(card: Json) -> Iterator[Interface]:
    for entry in _entries(card.get("supportedInterfaces")):
        version = str(entry.get("protocolVersion", "1.0")).strip().lstrip("vV")
        yield Interface(
            str(entry.get("url", "")),
            _binding(entry.get("protocolBinding", JSON_RPC)) or _printable(entry["protocolBinding"]),
            {"0": "0.3", "1": "1.0"}.get(version.partition(".")[0]) or _printable(version),
            str(entry.get("tenant", "")),
        )
    # These are the fields of 0.3. Cards have all sorts of words in them, and then mean JSON-RPC.
    main = [{"url": card["url"], "transport": card.get("preferredTransport")}] if "url" in card else []
    if "supportedInterfaces" in card and str(card.get("protocolVersion")).startswith("1"):
        return
    for entry in (*main, *_entries(card.get("additionalInterfaces"))):
        yield Interface(str(entry.get("url", "")), _binding(entry.get("transport")) or JSON_RPC)


def _entries(listed: object) -> list[Json]:
    entries = listed if isinstance(listed, list) else ()
    return [fields(entry, "An interface") for entry in entries if isinstance(entry, dict)]


def _binding(name: object) -> str | None:
    return _BINDINGS.get(re.sub("[^A-Z]", "", str(name).upper()))


def _printable(text: object) -> str:
    return re.sub(r"[^\w.+:/-]", "?", str(text)[:40])


def _at(configured: str, url: str) -> str:
    if is_under(url, configured):
        return url.strip()
    # Behind a mapped port or a proxy that ends TLS, a card has the wrong origin but the right path.
    with suppress(ValueError):
        host = origin(url)[1]
        moved = urlsplit(configured)._replace(path=urlsplit(url).path or "/").geturl()
        is_this_agent = is_loopback(host) or host in ("", "0.0.0.0", "::", origin(configured)[1])
        if is_this_agent and is_under(moved, configured):
            return moved
    return f"{configured.rstrip('/')}/"
