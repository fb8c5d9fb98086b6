"""The sender follows the OTLP specification, and no answer of a backend costs a span that could be kept."""

import datetime
import ipaddress
import os
import random
import ssl
import zlib
from contextlib import closing, suppress

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from onetree.export.destinations import destinations
from onetree.export.endpoint import Undelivered
from onetree.export.sender import Sender
from onetree.export.store import Store, Waiting
from onetree.tracing.settings import read_tracing_settings
from tests.harness.doubles import Double


@pytest.fixture
def sending(monkeypatch):
    """Makes a sender from OTEL_EXPORTER_OTLP_ settings, and a store in which `spans` wait for it."""
    with closing(Store(None)) as store:

        def make(spans=(b"span;",), **settings):
            for name in [name for name in os.environ if name.startswith("OTEL_EXPORTER_OTLP_")]:
                monkeypatch.delenv(name)
            for name, value in settings.items():
                monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{name}", str(value))
            (destination,) = destinations(read_tracing_settings())
            store.add([Waiting("trace", span, [destination.id]) for span in spans])
            return Sender(destination), store

        yield make


def partial_success(**fields):
    answer = ExportTraceServiceResponse(partial_success=fields).SerializeToString()
    return answer, {"content-type": "application/x-protobuf"}


@pytest.mark.parametrize(
    ("answer", "rejected", "logged"),
    [
        (partial_success(rejected_spans=2, error_message="too\nold"), 2, "rejected 2 of 3 spans (too old)"),
        (({"partialSuccess": {"rejectedSpans": "1"}}, {}), 1, "rejected 1 of 3 spans (it gave no reason)"),
        # This one begins with a line feed and "<", as a web page might.
        (partial_success(error_message="w" * 58), 0, "with a warning: www"),
        (({"partialSuccess": 7}, {}), 0, None),
        ((b"OK", {"content-type": "text/plain"}), 0, None),
    ],
)
def test_a_partial_success_is_reported_and_not_sent_again(sending, caplog, answer, rejected, logged):
    with Double(lambda request: request.reply(200, *answer)) as backend:
        sender, store = sending([b"span;"] * 3, ENDPOINT=backend.url)
        assert sender.drain(store)
    assert (len(backend.requests), sender.sent, sender.rejected) == (1, 3 - rejected, rejected)
    assert logged in caplog.text if logged else not caplog.text


@pytest.mark.parametrize("status", [400, 413, 422])
def test_a_span_that_is_refused_is_found_and_skipped(sending, caplog, status):
    with Double(lambda request: request.reply(status if b"bad" in request.body else 200)) as backend:
        sender, store = sending(numbered(100, {41}), ENDPOINT=backend.url)
        assert sender.drain(store)
    assert (sender.sent, caplog.text.count(f"rejected one span (HTTP {status})")) == (99, 1)


def test_a_retry_after_holds_back_every_sender_of_the_store(sending):
    with Double(lambda request: request.reply(429, headers={"retry-after": 60})) as backend:
        sender, store = sending(ENDPOINT=backend.url)
        with pytest.raises(Undelivered):
            sender.drain(store)
        assert not Sender(sender.destination).drain(store)
    assert len(backend.requests) == 1


def test_a_request_holds_at_most_3_mb(sending):
    with Double() as backend:
        sender, store = sending([bytes(500_000)] * 7, ENDPOINT=backend.url)
        assert sender.drain(store)
    assert [len(request.body) for request in backend.requests] == [3_000_000, 500_000]


def test_the_traces_endpoint_is_used_as_given(sending):
    paths = ["/", "/in", "/in/", "/in/?team=a/"]
    with Double() as backend:
        ids = []
        for path in paths:
            sender, store = sending(TRACES_ENDPOINT=f" {backend.url}{path} ", ENDPOINT=f"{backend.url}/other")
            sender.drain(store)
            ids.append(sender.destination.id)
    assert [request.path for request in backend.requests] == paths
    assert ids[1] == ids[2]  # The first release cut the slash off, and its unsent spans must still go.


@pytest.mark.parametrize(
    ("settings", "encoding"),
    [
        ({}, None),
        ({"COMPRESSION": "GZip "}, "gzip"),
        ({"COMPRESSION": "gzip", "TRACES_COMPRESSION": "deflate"}, "deflate"),
        ({"COMPRESSION": "zstd"}, None),
    ],
)
def test_the_compression_setting_is_obeyed(sending, settings, encoding):
    with Double() as backend:
        sender, store = sending(ENDPOINT=backend.url, **settings)
        sender.drain(store)
    (request,) = backend.requests
    assert request.headers["content-encoding"] == encoding
    assert (zlib.decompress(request.body) if encoding == "deflate" else request.body) == b"span;"


def test_spans_for_another_machine_are_compressed_unless_that_is_switched_off(sending):
    found = [sending(ENDPOINT="https://otlp.invalid", COMPRESSION=name)[0] for name in ("", "none")]
    assert [sender.destination.compression for sender in found] == ["gzip", "none"]


@pytest.mark.parametrize("status", [307, 308])
def test_a_redirect_on_the_same_origin_is_followed_with_the_spans_and_the_keys(sending, status):
    def answer(request):
        request.reply(200 if request.path == "/moved" else status, headers={"location": "/moved"})

    with Double(answer) as backend:
        sender, store = sending(ENDPOINT=backend.url, HEADERS="authorization=secret")
        assert sender.drain(store)
    last = backend.requests[-1]
    assert (last.path, last.body, last.headers["authorization"]) == ("/moved", b"span;", "secret")


@pytest.mark.parametrize(("status", "is_elsewhere"), [(307, True), (302, False), (308, False)])
def test_any_other_redirect_or_a_loop_leaves_the_spans_waiting(sending, status, is_elsewhere):
    with Double() as other:
        moved = {"location": other.url if is_elsewhere else "/again"}
        with Double(lambda request: request.reply(status, headers=moved)) as backend:
            sender, store = sending(ENDPOINT=backend.url)
            with pytest.raises(Undelivered, match=f"HTTP {status}, a redirect to"):
                sender.drain(store)
    assert (other.requests, store.count_unsent()) == ([], 1)


def test_a_client_certificate_is_shown_to_a_backend_that_demands_one(sending, tmp_path):
    certificate, key = self_signed(tmp_path)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=certificate)
    tls.load_cert_chain(certificate, key)
    tls.verify_mode = ssl.CERT_REQUIRED
    with Double(tls=tls) as backend:
        sender, store = sending(ENDPOINT=backend.url, CERTIFICATE=certificate)
        with pytest.raises(Undelivered, match="cannot be reached"):
            sender.drain(store)
        mutual = {"CLIENT_CERTIFICATE": certificate, "TRACES_CLIENT_KEY": key}
        assert sending((), ENDPOINT=backend.url, CERTIFICATE=certificate, **mutual)[0].drain(store)
    assert [request.body for request in backend.requests] == [b"span;"]


def self_signed(folder):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=test"), datetime.timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(
            x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False
        )
        .sign(key, hashes.SHA256())
    )
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    (folder / "cert.pem").write_bytes(certificate.public_bytes(pem))
    (folder / "key.pem").write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain))
    return folder / "cert.pem", folder / "key.pem"


class Picky(Double):
    """Answers 500 to a request with a bad span in it, and to every request while `is_down()`."""

    def __init__(self):
        self.taken, self.is_down, self.takes_bad = [], lambda: False, False
        super().__init__()

    def answer(self, request):
        if self.is_down() or (b"bad" in request.body and not self.takes_bad):
            return request.reply(500)
        self.taken += [span + b";" for span in request.body.split(b";")[:-1]]
        request.reply()


def numbered(count, bad=()):
    return [b"%s %d;" % (b"bad" if number in bad else b"good", number) for number in range(count)]


@pytest.mark.parametrize("bad", [{0}, {777}, {1999}, {0, 1, 1999}])
def test_a_span_that_always_gets_a_500_holds_up_no_other_and_is_kept(sending, bad):
    with Picky() as backend:
        sender, store = sending(spans := numbered(2000, bad), ENDPOINT=backend.url)
        with pytest.raises(Undelivered, match="HTTP 500 to some spans, and took the others"):
            sender.drain(store)
        assert sorted(backend.taken) == sorted(span for span in spans if b"good" in span)
        assert len(backend.requests) < 45 * len(bad)

        del backend.requests[:]
        store.add([Waiting("trace", b"later;", [sender.destination.id])])
        with pytest.raises(Undelivered):
            sender.drain(store)
    assert (backend.requests[0].body, store.count_unsent()) == (b"later;", len(bad))


def test_an_outage_of_500s_costs_four_requests_a_round_and_no_span(sending):
    with Picky() as backend:
        backend.is_down = lambda: True
        sender, store = sending(spans := numbered(500), ENDPOINT=backend.url)
        for _ in range(5):
            with pytest.raises(Undelivered, match=r"answered HTTP 500\.$"):
                sender.drain(store)
        backend.is_down = lambda: False
        assert sender.drain(store)
    assert (sorted(backend.taken), len(backend.requests)) == (sorted(spans), 5 * 4 + 2)


@pytest.mark.parametrize("seed", range(6))
def test_whatever_the_mix_of_bad_spans_and_outages_each_span_arrives_once(sending, seed):
    chance = random.Random(seed)
    spans = numbered(count := chance.randint(1, 30), {chance.randrange(count) for _ in range(seed)})
    with Picky() as backend:
        backend.is_down = lambda: chance.random() < 0.3
        sender, store = sending(spans, ENDPOINT=backend.url)
        for _ in range(50):
            with suppress(Undelivered):
                sender.drain(store, hurry=True)
            if len(backend.taken) == sum(b"good" in span for span in spans):
                break
        assert sorted(backend.taken) == sorted(span for span in spans if b"good" in span)
        backend.is_down, backend.takes_bad = lambda: False, True
        assert sender.drain(store, hurry=True)
    assert sorted(backend.taken) == sorted(spans)
