"""OTLP over HTTP: one request to one destination, and what its answer means.

The stock exporter takes spans rather than stored bytes, and tells only whether it succeeded. It also retries
by itself, and is not in the light install. So only its messages and its header parser are used.
"""

import gzip
import io
import time
import zlib
from contextlib import suppress
from functools import partial
from urllib.parse import urljoin

import requests
from google.protobuf import json_format
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from onetree.errors import Problem
from onetree.export.destinations import Destination
from onetree.export.http import Client, root_cause
from onetree.export.langfuse_api import OVER_LIMIT, is_over_limit
from onetree.urls import origin

_COMPRESSORS = {"gzip": partial(gzip.compress, compresslevel=1), "deflate": partial(zlib.compress, level=1)}
_MAX_REDIRECTS = 5
_MAX_REASON = 300
_CONNECT_TIMEOUT_AT_EXIT = 1.0
_ANSWER_TIMEOUT_AT_EXIT = 3.0


class Undelivered(Problem):
    """The destination did not take a batch. Its spans stay in the store."""


class Refused(Undelivered):
    """The destination will take no spans until the user has mended the keys or the plan."""


class Endpoint:
    def __init__(self, destination: Destination) -> None:
        self._destination = destination
        self._http = Client(destination.url)
        self._body: io.BytesIO | None = None
        self._last_moved = 0.0
        self.seconds = 0.0
        """How long the last answer took."""

    @property
    def is_waiting(self) -> bool:
        """Whether a request is under way."""
        return self._body is not None

    @property
    def worth_waiting_until(self) -> float:
        """For a process that wants to exit. Leaving before an answer means sending those spans again."""
        body = self._body
        if body is not None and body.tell() > 0:  # The backend may have the spans already.
            return self._last_moved + max(_ANSWER_TIMEOUT_AT_EXIT, 2 * self.seconds)
        return self._last_moved + _CONNECT_TIMEOUT_AT_EXIT

    def post(self, body: bytes) -> requests.Response:
        """Redirects are followed only where the keys may go: on the same scheme, host and port."""
        where = self._destination
        headers = {"content-type": "application/x-protobuf", **where.headers}
        if body and where.compression in _COMPRESSORS:
            body = _COMPRESSORS[where.compression](body)
            headers["content-encoding"] = where.compression
        url = where.url
        self._last_moved = time.monotonic()
        try:
            for _ in range(1 + _MAX_REDIRECTS):
                self._body = io.BytesIO(body)
                response = self._http.post(
                    url,
                    data=self._body if body else body,  # requests would send an empty file in chunks.
                    headers=headers,
                    timeout=where.timeout,
                    verify=where.certificate or True,
                    cert=where.client_certificate,
                )
                if response.status_code not in (307, 308) or not response.is_redirect:
                    break
                url = urljoin(url, response.headers["location"])
                if origin(url) != origin(where.url):
                    break
        except (OSError, ValueError) as error:
            raise Undelivered(f"{where} cannot be reached ({root_cause(error)}).") from error
        else:
            self.seconds = time.monotonic() - self._last_moved
        finally:
            self._last_moved = time.monotonic()
            self._body = None
        return response

    def check(self, response: requests.Response) -> None:
        """Raise `Undelivered` unless the request was taken."""
        status = response.status_code
        where = self._destination
        if where.is_langfuse and is_over_limit(response):
            raise Refused(f"{where} refused the spans (HTTP 403): {OVER_LIMIT}")
        if status in (401, 403):
            keys = "LANGFUSE_PUBLIC_KEY, LANGFUSE_SECRET_KEY and LANGFUSE_BASE_URL"
            if where.is_langfuse:
                remedy = keys
            else:
                remedy = "OTEL_EXPORTER_OTLP_HEADERS"
            raise Refused(f"{where} refused the keys (HTTP {status}): check {remedy}.")
        if response.is_redirect:
            target = _one_line(response.headers["location"].partition("?")[0])
            raise Undelivered(f"{where} answered HTTP {status}, a redirect to {target}: check the address.")
        if not 200 <= status < 300:
            raise Undelivered(f"{where} answered HTTP {status}.")
        # A protobuf answer may begin like a page too: a line feed, and then its length.
        kind = response.headers.get("content-type", "")
        if "html" in kind or ("protobuf" not in kind and response.content.lstrip().startswith(b"<")):
            raise Undelivered(
                f"{where} answered with a web page, so it takes no traces there: check the address."
            )


def partial_success(response: requests.Response) -> tuple[int, str]:
    """How many spans of an accepted request the backend has thrown away, and its reason or warning."""
    answer = ExportTraceServiceResponse()
    with suppress(DecodeError, json_format.ParseError, ValueError, TypeError):
        if response.content.startswith(b"{"):
            json_format.Parse(response.content, answer, ignore_unknown_fields=True)
        else:
            answer.ParseFromString(response.content)
    return max(answer.partial_success.rejected_spans, 0), _one_line(answer.partial_success.error_message)


def _one_line(text: str) -> str:
    return "".join(each if each.isprintable() else " " for each in text[:_MAX_REASON])
