"""Which agents count as peers."""

import pytest

from onetree.errors import UsageProblem
from onetree.tracing.peers import Peers, Trust

pytestmark = pytest.mark.fast

PRIVATE = """localhost 127.0.0.1 [::1] 0.0.0.0 child CHILD.Internal. a.local a.ns.svc a.ns.svc.cluster.local
    10.1.2.3 172.31.0.1 192.168.0.9 169.254.1.1 100.64.0.7 [fd00::1] [fe80::1] [::ffff:10.0.0.1]"""
PUBLIC = """agent.example.com internal.example.com a.local.example.com 203.0.113.7 172.32.0.1 [2001:db8::1]
    [::ffff:203.0.113.7] 3405803783 0xcb007107 10.0.0.1.example.com child@agent.example.com"""


def test_by_default_the_peers_are_the_agents_on_a_private_network():
    for hosts, trust in ((PRIVATE, Trust.PEER), (PUBLIC, Trust.OUTSIDE_AGENT)):
        found = {host: Peers().agent_at(f"http://{host}:9000/").trust for host in hosts.split()}
        assert found == dict.fromkeys(hosts.split(), trust)


@pytest.mark.parametrize(
    ("given", "peer", "other"),
    [
        (["https://a.example.com/"], "https://a.example.com:443/rpc", "http://a.example.com/"),
        (["https://example.com/a"], "https://example.com/A/rpc", "https://example.com/ab"),
        (["example.com/a/*"], "https://example.com/a/rpc", "https://example.com/a/../b"),
        (["https://example.com/.well-known/agent-card.json"], "https://example.com/", "https://example.org/"),
        ([" A.Example.com. "], "http://a.example.com:1/", "http://a.example.com.example.org/"),
        (["a.example.com:9001"], "https://a.example.com:9001", "https://a.example.com:9002"),
        (["*.example.com"], "https://a.b.example.com", "https://notexample.com"),
        ([".example.com"], "https://a.example.com", "https://example.org/.example.com"),
        (["https://*.example.com"], "https://a.example.com", "http://a.example.com"),
        (["agent-*"], "http://agent-7", "http://agent-7.example.org"),
        (["10.0.*.*"], "http://10.0.3.4", "http://10.0.example.org"),
        (["10.0.0.0/8"], "http://10.9.9.9", "http://192.168.0.1"),
        (["localhost:9001"], "http://127.0.0.1:9001", "http://127.0.0.1:9002"),
        (["[fd00::1]:50051"], "http://[fd00:0::1]:50051", "http://[fd00::2]:50051"),
        (["grpc://child:50051"], "http://child:50051", "http://other:50051"),
        (["bücher.example"], "https://xn--bcher-kva.example", "https://bucher.example"),
        (["*:9001"], "https://a.example.com:9001", "https://a.example.com"),
        ("a.example.com, http://b.example.com", "http://b.example.com", "http://localhost"),
    ],
)
def test_peers_are_taken_as_people_type_them(given, peer, other):
    peers = Peers(given)
    assert (peers.agent_at(peer).trust, peers.agent_at(other).trust) == (Trust.PEER, Trust.UNNAMED_AGENT)


@pytest.mark.parametrize(
    "given",
    ["ftp://a", "http://", "http:/a", "a:port", "a:99999", "/rpc", "9001", "10.0.*", "a..b", "a/*/b", "^a$"],
)
def test_what_can_never_match_is_refused(given):
    with pytest.raises(UsageProblem, match="which no agent's address can match"):
        Peers(["localhost", given])


def test_a_refusal_does_not_repeat_a_password():
    with pytest.raises(UsageProblem, match=r"^peers has 'a:port', "):
        Peers("http://ada:hunter2@a:port")


def test_the_address_that_a_server_listens_on_names_this_machine():
    assert Peers("0.0.0.0:9001").agent_at("http://localhost:9001").trust is Trust.PEER
