"""The HTTP client for backends. It is requests, which OpenTelemetry's own exporter uses too."""

from typing import Any

import requests
from opentelemetry.instrumentation.utils import suppress_instrumentation

from onetree.urls import is_loopback, origin


class Client(requests.Session):
    """Its requests are not traced, and follow no redirect, which could take the keys to another host."""

    def __init__(self, url: str) -> None:
        super().__init__()
        self.trust_env = not is_loopback(origin(url)[1])  # A proxy cannot reach our loopback.
        self.auth = lambda request: request  # Otherwise an entry in .netrc would replace our keys.

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        with suppress_instrumentation():
            return super().send(request, **options | {"allow_redirects": False})


def root_cause(error: BaseException) -> str:
    """Why a request failed, such as "[Errno 111] Connection refused", without the layers around it."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    return str(error) or type(error).__name__
