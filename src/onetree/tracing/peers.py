"""Decides how much of a question's session the recipient of a call may learn. No name is looked up."""

import re
from collections.abc import Iterable
from contextlib import suppress
from enum import Enum, auto
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_network
from typing import NamedTuple
from urllib.parse import urlsplit

from opentelemetry import context
from opentelemetry.context import Context

from onetree.errors import UsageProblem
from onetree.urls import is_private, origin

_RECIPIENT = context.create_key("onetree-recipient")
_DEFAULT_PORTS = {"": None, "grpc": None, "grpcs": None, "http": 80, "https": 443}
_HOST_PATTERN = re.compile(r"[\w*-]+(\.[\w*-]+)*", re.ASCII)
_THIS_MACHINE = ("localhost", "::1", "0.0.0.0")
"""People copy the last one from a server's first line of output."""


class Trust(Enum):
    PEER = auto()
    """An agent that is named, or by default on a private network; or the program's own queue."""
    OUTSIDE_AGENT = auto()
    """An agent on a public address, while no peers are named."""
    UNNAMED_AGENT = auto()
    """An agent that is not among the peers that are named."""
    MCP_SERVER = auto()
    """It is a peer with `trust_mcp`, and otherwise like any other host."""
    OTHER_HOST = auto()
    """A model API, a gateway, a webhook or any other host."""
    UNKNOWN = auto()
    """The program's own tracing makes the call, and does not say to whom."""


class Recipient(NamedTuple):
    trust: Trust
    host: str = ""


ANY_HOST = Recipient(Trust.OTHER_HOST)
MCP_SERVER = Recipient(Trust.MCP_SERVER)


def to(recipient: Recipient, inside: Context | None = None) -> Context:
    """A context that tells the propagator where a call is going."""
    return context.set_value(_RECIPIENT, recipient, inside)


def recipient_in(inside: Context | None) -> Recipient | None:
    found = context.get_value(_RECIPIENT, inside)
    if isinstance(found, Recipient):
        return found
    return None


class Peers:
    def __init__(self, given: str | Iterable[str] | None = None, *, source: str = "peers") -> None:
        """`given` is None for the default. `source` names the argument or the variable, for errors."""
        self._named: list[_Address] | None = None
        if given is None:
            return
        if isinstance(given, str):
            given = [given]
        self._named = []
        for word in " ".join(map(str, given)).replace(",", " ").split():
            try:
                self._named.append(_read(word))
            except ValueError:
                shown = word.rpartition("@")[2].partition("?")[0]  # The rest may hold a credential.
                raise UsageProblem(
                    f"{source} has {shown!r}, which no agent's address can match. Give a URL, a host with or "
                    "without a port, a pattern such as *.example.com, or a network such as 10.0.0.0/8."
                ) from None

    def agent_at(self, url: str) -> Recipient:
        _, host, port = origin(url)
        if self._named is None:
            if is_private(host):
                return Recipient(Trust.PEER, host)
            return Recipient(Trust.OUTSIDE_AGENT, host)
        path = _folder(urlsplit(url).path)
        if any(address.covers(_plain(host), port, path) for address in self._named):
            return Recipient(Trust.PEER, host)
        return Recipient(Trust.UNNAMED_AGENT, host)


class _Address(NamedTuple):
    hosts: re.Pattern[str] | IPv4Network | IPv6Network
    port: int | None = None
    path: str = "/"

    def covers(self, host: str, port: int, path: str) -> bool:
        if self.port not in (None, port) or not path.startswith(self.path) or "/../" in path:
            return False
        if isinstance(self.hosts, re.Pattern):
            return self.hosts.fullmatch(host) is not None
        try:
            return ip_address(host) in self.hosts
        except ValueError:
            return False


def _read(word: str) -> _Address:
    """Raises ValueError for what can never match."""
    with suppress(ValueError):
        return _Address(ip_network(_plain(word), strict=False))
    if "://" not in word:
        word = f"//{word}"
    parts = urlsplit(word)
    if parts.scheme not in _DEFAULT_PORTS or parts.port == 0 or parts.netloc.endswith(":"):
        raise ValueError(word)
    # People also give the address of the agent's card, and end a path with a star.
    path = _folder(parts.path.partition("/.well-known/")[0].removesuffix("/*"))
    if "*" in path:
        raise ValueError(word)
    return _Address(_hosts(_plain(parts.hostname or "")), parts.port or _DEFAULT_PORTS[parts.scheme], path)


def _hosts(host: str) -> re.Pattern[str] | IPv4Network | IPv6Network:
    """A star stands for part of one label. As the whole first label, it stands for any number of them."""
    with suppress(ValueError):
        return ip_network(host)
    if host.startswith("."):  # NO_PROXY and cookies write a domain like this.
        host = f"*{host}"
    labels = host.split(".")
    if not _HOST_PATTERN.fullmatch(host):
        raise ValueError(host)
    if host.replace("*", "").replace(".", "").isdigit():
        if len(labels) != 4 or "*" not in host:
            raise ValueError(host)
        return re.compile(re.escape(host).replace(r"\*", r"\d*"))
    patterns = [re.escape(label).replace(r"\*", "[^.]*") for label in labels]
    if labels[0] == "*":
        patterns[0] = ".+"
    return re.compile(r"\.".join(patterns))


def _plain(host: str) -> str:
    """One spelling for each host."""
    host = host.lower().removesuffix(".")
    if host in _THIS_MACHINE:
        return "127.0.0.1"
    with suppress(UnicodeError):
        return host.encode("idna").decode()
    return host


def _folder(path: str) -> str:
    return path.lower().rstrip("/") + "/"
