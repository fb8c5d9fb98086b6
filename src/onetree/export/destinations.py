"""Where spans go: Langfuse, any OTLP endpoint, both or neither."""

import base64
import hashlib
import os
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from urllib.parse import urlsplit

from opentelemetry.util.re import parse_env_headers

from onetree.tracing.guard import warn_once
from onetree.tracing.settings import TracingSettings
from onetree.urls import is_loopback, origin

_LANGFUSE_PATH = "/api/public/otel/v1/traces"


@dataclass(frozen=True)
class Destination:
    url: str
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    project: str = field(default="", repr=False)
    """What tells one project from another at that address."""
    certificate: str | None = None
    timeout: float = 10
    client_certificate: str | tuple[str, str] | None = None
    """A file, or a certificate's file and its key's."""
    compression: str = "none"
    sample_rate: float = 1
    """The share of the traces that the library sends there."""

    def takes(self, trace_id: str) -> bool:
        """As OpenTelemetry's ratio sampler decides, which Langfuse's SDK uses. So all processes agree."""
        return self.sample_rate >= 1 or int(trace_id[-16:], 16) < round(self.sample_rate * 2**64)

    @cached_property
    def is_langfuse(self) -> bool:
        return self.url.rstrip("/").endswith(_LANGFUSE_PATH)

    @cached_property
    def id(self) -> str:
        """Unsent spans are filed under this, so they can never go to another host or project."""
        parts = (origin(self.url), urlsplit(self.url.rstrip("/"))[2:4]), self.project
        return "-".join(hashlib.sha256(repr(part).encode()).hexdigest()[:12] for part in parts)

    def shares_address_with(self, other_id: str) -> bool:
        return other_id != self.id and other_id.partition("-")[0] == self.id.partition("-")[0]

    def __str__(self) -> str:
        host = urlsplit(self.url).netloc.rpartition("@")[2]
        return f"{'Langfuse' if self.is_langfuse else 'The OTLP endpoint'} at {host}"


def destinations(settings: TracingSettings, *, alone: bool = True) -> list[Destination]:
    """An endpoint for gRPC is left out. That gets a warning if onetree is `alone` in its process."""
    if "otlp" in settings.exporters:
        found = [_langfuse(settings), _otlp(settings, alone)]
    else:
        found = []
    by_id = {}
    for destination in filter(None, found):
        if destination.is_langfuse:
            destination = replace(destination, sample_rate=settings.langfuse_sample_rate)
        by_id[destination.id] = destination
    return list(by_id.values())


def _langfuse(settings: TracingSettings) -> Destination | None:
    if not (settings.langfuse_public_key and settings.langfuse_enabled):
        return None
    pair = f"{settings.langfuse_public_key}:{settings.langfuse_secret_key}"
    headers = {"authorization": f"Basic {base64.b64encode(pair.encode()).decode()}"}
    return _destination(settings.langfuse_url + _LANGFUSE_PATH, headers)


def _otlp(settings: TracingSettings, alone: bool) -> Destination | None:
    url = settings.otlp_traces_endpoint or (settings.otlp_endpoint and f"{settings.otlp_endpoint}/v1/traces")
    if not url:
        return None
    if (_otlp_option("PROTOCOL") or "http/protobuf").lower() != "http/protobuf":
        if alone:
            warn_once(
                "OTEL_EXPORTER_OTLP_PROTOCOL is not http/protobuf, so onetree sends no spans to the OTLP "
                "endpoint. A Collector takes http/protobuf on port 4318."
            )
        return None
    plain = _destination(url, dict(parse_env_headers(_otlp_option("HEADERS"), liberal=True)))
    return replace(
        plain,
        certificate=_otlp_option("CERTIFICATE") or None,
        client_certificate=_client_certificate(),
        compression=_compression() or plain.compression,
    )


def _destination(url: str, headers: dict[str, str]) -> Destination:
    project = repr(sorted(headers.items()))
    if url.rstrip("/").endswith(_LANGFUSE_PATH):
        headers = {"x-langfuse-ingestion-version": "4", **headers}
        # Only the public key names the project, so spans held up by a wrong secret key go once it is mended.
        with suppress(ValueError):
            pair = base64.b64decode(headers.get("authorization", "").removeprefix("Basic ")).decode()
            project = pair.partition(":")[0]
    if is_loopback(origin(url)[1]):
        compression = "none"
    else:
        compression = "gzip"
    return Destination(url, headers, project, timeout=_timeout(), compression=compression)


def _client_certificate() -> str | tuple[str, str] | None:
    certificate = _otlp_option("CLIENT_CERTIFICATE")
    key = _otlp_option("CLIENT_KEY")
    if key and not certificate:
        warn_once("OTEL_EXPORTER_OTLP_CLIENT_KEY is set without _CLIENT_CERTIFICATE. onetree ignores it.")
    if certificate and key:
        return (certificate, key)
    return certificate or None


def _compression() -> str:
    name = _otlp_option("COMPRESSION").lower()
    if name in ("", "gzip", "deflate", "none"):
        return name
    warn_once("OTEL_EXPORTER_OTLP_COMPRESSION is not gzip, deflate or none. onetree ignores it.")
    return ""


def _timeout() -> float:
    with suppress(ValueError):
        if 0 < (seconds := float(_otlp_option("TIMEOUT") or 10)) < 1e7:
            return seconds
    warn_once("OTEL_EXPORTER_OTLP_TIMEOUT is not a number of seconds. onetree ignores it.")
    return 10


def _otlp_option(name: str) -> str:
    names = f"OTEL_EXPORTER_OTLP_TRACES_{name}", f"OTEL_EXPORTER_OTLP_{name}"
    return next(filter(None, (os.environ.get(name, "").strip() for name in names)), "")
