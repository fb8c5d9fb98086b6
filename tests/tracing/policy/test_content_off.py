"""What stays of a URL when content is off."""

import pytest

from onetree.tracing.policy import Policy, content_off
from onetree.tracing.policy.rules import Rules
from tests.harness.traces import node, trace

pytestmark = [pytest.mark.fast, pytest.mark.library]


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ({"url.path": "/search/tulips", "http.route": "/search/<text>"}, "/search/<text>"),
        ({"http.target": "/search/tulips?page=2"}, "/…"),
        ({"url.full": "https://example.org/wiki/Tulip#Care"}, "https://example.org/…"),
        ({"http.url": "http://[::1]:80/?q=tulips"}, "http://[::1]:80/"),
        ({"url.full": "http://a/billing?q=tulips", "a2a.method.name": "SendMessage"}, "http://a/billing"),
        ({"url.path": "/billing/.well-known/agent-card.json"}, "/billing/.well-known/agent-card.json"),
        ({"url.path": "/v1/message%3Asend", "http.method": "POST"}, "/v1/message%3Asend"),
    ],
)
def test_without_content_a_path_stays_only_if_it_holds_no_argument(given, kept):
    once = content_off.without_content(given)
    assert once == given | {next(iter(given)): kept}
    assert content_off.without_content(once) == once


@pytest.mark.parametrize(
    ("name", "attributes", "kept"),
    [
        ("[shop] GET /search/red tulips", {}, "[shop] GET /…"),
        ("HTTP /socket/tulips", {}, "HTTP /…"),
        ("QUERY /search/tulips", {}, "QUERY /…"),
        ("GET /search/tulips http send", {}, "GET /… http send"),
        ("GET /search/{text}", {"http.route": "/search/{text}"}, "GET /search/{text}"),
        ("POST /v1/message:send http receive", {}, "POST /v1/message:send http receive"),
        ("tools/call search_docs", {}, "tools/call search_docs"),
    ],
)
def test_without_content_nor_does_a_spans_name_keep_an_argument(name, attributes, kept):
    (span,) = trace(node(name, attributes=attributes | {"onetree.original_name": name}))
    Policy(Rules(), capture_content=False).mask(span)
    assert (span.name, span.attributes["onetree.original_name"]) == (kept, kept)
