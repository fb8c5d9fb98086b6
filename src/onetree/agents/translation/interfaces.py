"""Chooses from an agent's card how to call it: the version, the binding and the address."""

from contextlib import suppress
from dataclasses import replace
from urllib.parse import urlsplit

from onetree.errors import Problem
from onetree.tracing.a2a_wire.cards import Interface, interfaces_of
from onetree.tracing.a2a_wire.methods import HTTP_JSON, JSON_RPC
from onetree.tracing.a2a_wire.shapes import Json
from onetree.urls import is_loopback, is_under, origin


def choose_interface(card: Json, configured: str) -> Interface:
    """JSON-RPC in 0.3 if the card has it, and else the first that onetree speaks.

    The address is always `configured` or a path below it, so a card cannot send the token anywhere else.
    """
    offered = interfaces_of(card) or [Interface("")]
    spoken = [
        each for each in offered if each.binding in (JSON_RPC, HTTP_JSON) and each.version in ("0.3", "1.0")
    ]
    if not spoken:
        names = " and ".join(list(dict.fromkeys(map(str, offered)))[:4])
        raise Problem(
            f"{configured} offers only {names}, and onetree speaks 0.3 and 1.0 over JSON-RPC or HTTP+JSON. "
            "Have the agent serve one of those, and list it on its card."
        )
    chosen = min(spoken, key=lambda each: (not is_under(each.url, configured), not each.is_json_rpc_0_3))
    address, _, query = configured.partition("?")
    url = _at(address, chosen.url)
    # The configured query may choose the agent, as AgentCore's `qualifier` does, and a card does not know it.
    return replace(chosen, url=f"{url.partition('?')[0]}?{query}" if query else url)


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
