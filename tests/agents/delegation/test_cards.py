"""How the parent reads other agents' cards, and what it does for AgentCore's front door."""

import json
import threading

import pytest

from onetree.agents.delegation import remote
from onetree.agents.delegation.connection import AGENTCORE_SESSION
from tests.harness.a2a_events import said
from tests.harness.doubles import Double
from tests.harness.foreign_agent import card, envelope, error, listed, parent_of, send

NEW, OLD = "/.well-known/agent-card.json", "/.well-known/agent.json"


def told(answer):
    with Double(answer) as agent:
        return listed(parent_of(agent.url))


def at(path, body, otherwise=404, **headers):
    return lambda r: r.reply(200, body) if r.route == path else r.reply(otherwise, headers=headers)


@pytest.mark.parametrize(
    "answer",
    [
        at(OLD, card()),
        at(OLD, card(), otherwise=403),
        at("/card", card(), otherwise=302, location="/card"),
        at(NEW, b"\xef\xbb\xbf" + json.dumps(card()).encode()),
        at(NEW, card(description=None, skills=[{"name": 1, "tags": None}, "x"], capabilities=[], version=2)),
    ],
    ids=["older path", "newer path refused", "redirect", "BOM", "wrong types"],
)
def test_a_card_is_read_leniently(answer):
    assert [agent["name"] for agent in json.loads(told(answer))["agents"]] == ["stock"]


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        (error(0, 401, "Expired."), "refused the token for its agent card (Expired.)"),
        (error(0, 500, "No database"), "HTTP 500, No database"),
        (
            at("", {}, otherwise=302, location="http://127.0.0.1:1/login"),
            "redirects to http://127.0.0.1:1/login",
        ),
        (at(NEW, card(description="x" * (1 << 20))), "is too large"),
        (at(NEW, b"<html>"), "has no A2A agent card"),
    ],
)
def test_a_card_that_cannot_be_had_says_why(answer, reason):
    assert reason in told(answer)


def test_the_address_of_the_card_itself_is_named_as_the_mistake():
    with Double(at(NEW, card())) as agent:
        assert "end it before /.well-known" in listed(parent_of(agent.url + NEW))


def test_a_slow_card_is_not_called_missing(monkeypatch):
    monkeypatch.setattr(remote, "_CARD_TIMEOUT", 0.1)
    assert "did not send its agent card within 0.1 s" in told(lambda _: threading.Event().wait(2))


def test_the_model_is_told_only_so_much_of_a_card():
    skills = [{"description": "d" * 2000, "tags": ["tag"] * 500}] * 100
    text = told(at(NEW, card(name="n" * 9000, description="d" * 9000, skills=skills)))
    (agent,) = json.loads(text)["agents"]
    assert (len(text) < 7500, len(agent["skills"]), agent["more_skills"]) == (True, 2, 98)


def test_agentcore_gets_one_session_and_one_card_request_and_409_is_tried_again():
    starting = error(-32054, 409, "Session operation in progress")
    responses = [
        starting,
        lambda request: request.reply(200, card(streaming=False)),
        starting,
        lambda request: request.reply(200, envelope(said("Hello."))),
        error(-32055, 424, "Runtime client error. Check your CloudWatch logs."),
    ]
    with Double(lambda request: responses.pop(0)(request)) as door:
        url = f"{door.url}/runtimes/arn%3Aaws%3Aruntime%2Fstock/invocations"
        parent = parent_of(url)
        assert "stock" in listed(parent)
        assert send(parent, url) == ("success", "Hello.")
        state, text = send(parent_of(url), url)
    assert (state, text.endswith("HTTP 424: Runtime client error. Check your CloudWatch logs.")) == (
        "error",
        True,
    )
    assert [request.command for request in door.requests] == ["GET", "GET", "POST", "POST", "POST"]
    first, *same, other = (request.headers[AGENTCORE_SESSION] for request in door.requests)
    assert (len(first) >= 33, set(same), other != first) == (True, {first}, True)
