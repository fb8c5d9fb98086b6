"""Stands in for a private network's DNS: in a process that imports this, every `*.internal` is loopback."""

import socket

_stock = socket.getaddrinfo


def _resolve(host, *arguments, **options):
    name = host.decode() if isinstance(host, bytes) else host or ""
    return _stock("127.0.0.1" if name.endswith(".internal") else host, *arguments, **options)


socket.getaddrinfo = _resolve
