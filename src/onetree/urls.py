"""Compares addresses as people and models write them."""

import re
from ipaddress import ip_address, ip_network
from urllib.parse import urlsplit

# 100.64/10 is the shared range that Tailscale and some clusters use.
_PRIVATE_NETWORKS = [
    ip_network(each)
    for each in ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "fc00::/7")
]
_PRIVATE_ENDINGS = (
    *(".internal", ".local", ".localhost", ".localdomain", ".home.arpa"),
    *(".svc", ".consul", ".lan", ".home", ".corp", ".intranet", ".private"),
)
_NUMBER = re.compile(r"\d+|0x[0-9a-f]+")


def is_loopback(host: str | None) -> bool:
    try:
        return ip_address((host or "").strip("[]")).is_loopback
    except ValueError:
        return (host or "").lower() == "localhost"


def is_private(host: str) -> bool:
    """Whether a host is on this machine or on a private network, judged by how it is written."""
    name = host.lower().removesuffix(".")
    try:
        address = ip_address(name)
    except ValueError:
        # A resolver takes a bare number for an address.
        is_one_label = name != "" and "." not in name and not _NUMBER.fullmatch(name)
        return is_one_label or name.endswith(_PRIVATE_ENDINGS)
    address = getattr(address, "ipv4_mapped", None) or address
    is_near = address.is_loopback or address.is_link_local or address.is_unspecified
    return is_near or any(address in network for network in _PRIVATE_NETWORKS)


def origin(url: str) -> tuple[str, str, int]:
    """Scheme, host and port, with `localhost` and the default port spelled out. May raise ValueError."""
    parts = urlsplit(url.strip())
    host = parts.hostname or ""
    if host == "localhost":
        host = "127.0.0.1"
    port = parts.port or (443 if parts.scheme == "https" else 80)
    return parts.scheme, host, port


def is_under(url: str, base: str) -> bool:
    """Whether `url` is `base` or a path below it. Case and a trailing slash make no difference."""
    try:
        path, base_path = (urlsplit(u.strip()).path.lower().rstrip("/") + "/" for u in (url, base))
        return origin(url) == origin(base) and path.startswith(base_path) and "/../" not in path
    except ValueError:
        return False


def http_url(text: str) -> str:
    """An http(s) address without its trailing slash. Raises ValueError for anything else."""
    scheme, host, _ = origin(text)
    if scheme not in ("http", "https") or not host or len(text.split()) > 1:
        raise ValueError("expected an address that starts with http:// or https://")
    return scheme + text.strip()[len(scheme) :].rstrip("/")
