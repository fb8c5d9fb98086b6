"""Who may call, and what each caller can see."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.harness.client import Caller, message, text_of, words
from tests.harness.doubles import Double
from tests.harness.issuer import AUDIENCE, Issuer
from tests.harness.processes import World, http

TOKEN = "shared-token-0123456789"


@pytest.fixture(scope="module")
def issuer():
    with Issuer() as issuer:
        yield issuer


@pytest.fixture(scope="module")
def guarded(tmp_path_factory, indexes, models, issuer):
    env = {**models.env(), **issuer.env, "ONETREE_TOKEN": TOKEN, "ONETREE_WEBHOOK_HOSTS": "127.0.0.1"}
    with World(tmp_path_factory.mktemp("auth"), indexes, **env) as world:
        (world.child,) = world.children("strands")
        yield world


def status(world, token=None, **headers):
    return Caller(world.child.url, token, **headers).post("tasks/get", {"id": "none"}).status_code


def test_only_the_card_and_ping_are_open(guarded, issuer):
    url = guarded.child.url
    card = http.get(f"{url}/.well-known/agent-card.json").json()
    assert card["security"] == [{"bearer": []}, {"oidc": []}]
    assert card["securityRequirements"] == [{"schemes": {name: {"list": []}}} for name in ("bearer", "oidc")]
    bearer, oidc = (
        {"scheme": "bearer"},
        {"openIdConnectUrl": f"{issuer.url}/.well-known/openid-configuration"},
    )
    assert card["securitySchemes"] == {
        "bearer": {"type": "http", **bearer, "httpAuthSecurityScheme": bearer},
        "oidc": {"type": "openIdConnect", **oidc, "openIdConnectSecurityScheme": oidc},
    }
    assert http.get(f"{url}/ping").status_code == 200
    for call in (
        "POST /",
        "GET /",
        "GET /docs",
        "GET /openapi.json",
        "POST /ping",
        "GET /ping/x",
        "OPTIONS /",
        "GET /agent/authenticatedExtendedCard",
    ):
        method, path = call.split()
        response = http.request(method, url + path)
        assert (response.status_code, response.headers["www-authenticate"]) == (401, "Bearer"), call


def test_the_shared_token_must_be_exact(guarded):
    assert status(guarded, TOKEN) == status(guarded, authorization=f"bearer  {TOKEN}") == 200
    for wrong in (TOKEN[:-1], f"{TOKEN}0", TOKEN.upper()):
        assert status(guarded, wrong) == 401
    for header in (TOKEN, f"Basic {TOKEN}", "Bearer", "Bearer é".encode()):
        assert status(guarded, authorization=header) == 401


def test_the_parent_sends_the_token_and_names_a_wrong_one(guarded):
    assert guarded.ask("hooks")["answer"] == words(5).strip()
    assert (
        "Give both sides the same ONETREE_TOKEN"
        in guarded.ask("hooks", code=1, ONETREE_TOKEN="other")["stderr"]
    )


@pytest.mark.parametrize(
    ("claims", "expected"),
    [
        ({}, 200),
        ({"aud": ["other", AUDIENCE]}, 200),
        ({"aud": None, "client_id": AUDIENCE, "token_use": "access"}, 200),  # Cognito
        ({"token_use": "id"}, 401),
        ({"aud": None, "client_id": AUDIENCE, "token_use": "id"}, 401),
        ({"exp": 1_700_000_000}, 401),
        ({"exp": None}, 401),
        ({"nbf": 4_000_000_000}, 401),
        ({"aud": "other"}, 401),
        ({"aud": f"{AUDIENCE}-other"}, 401),
        ({"aud": "other", "client_id": AUDIENCE}, 401),
        ({"aud": None}, 401),
        ({"iss": "another issuer"}, 401),
        ({"sub": None}, 401),
    ],
    ids=str,
)
def test_a_tokens_claims_are_checked(guarded, issuer, claims, expected):
    assert status(guarded, issuer.token(**claims)) == expected


def test_a_token_must_be_signed_by_the_issuer(guarded, issuer):
    claims, header = issuer.claims(), {"kid": issuer.key_id}
    for token in (
        jwt.encode(claims, None, "none", header),
        jwt.encode(claims, "a secret of the caller's own choice", "HS256", header),
        jwt.encode(claims, rsa.generate_private_key(65537, 2048), "RS256", header),
        issuer.token().rpartition(".")[0] + ".",
        "a.b.c",
    ):
        assert status(guarded, token) == 401


def test_a_rotated_key_works_at_once_and_the_retired_one_no_longer(guarded, issuer):
    for _ in ("long after the last fetch", "right after it"):
        assert status(guarded, old := issuer.token()) == 200
        issuer.rotate()
        assert status(guarded, issuer.token()) == 200
    assert status(guarded, old) == 401


def test_unknown_keys_do_not_flood_the_issuer_and_known_ones_outlast_its_outage(guarded, issuer):
    assert status(guarded, issuer.token()) == 200
    tokens = [jwt.encode(issuer.claims(), issuer.key, "RS256", {"kid": str(n)}) for n in range(20)]
    issuer.down, fetches, started = True, len(issuer.requests), time.monotonic()
    try:
        with ThreadPoolExecutor(20) as pool:
            assert set(pool.map(lambda token: status(guarded, token), tokens)) == {401}
        assert len(issuer.requests) - fetches <= 1 + time.monotonic() - started
        assert status(guarded, issuer.token()) == 200
    finally:
        issuer.down = False


@pytest.mark.parametrize("question", ["mine words=600 pause=0.1", "mine vague"])
def test_a_task_does_not_exist_for_other_callers(guarded, issuer, question):
    owner = Caller(guarded.child.url, issuer.token(sub="token"))
    task = (owner.send if "vague" in question else owner.start)(question)
    named = {"id": task["id"], "pushNotificationConfigId": "default"}
    with Double() as hook:
        for other in (Caller(owner.url, issuer.token(sub="second")), Caller(owner.url, TOKEN)):
            for method, params in (
                *((f"tasks/{verb}", named) for verb in ("get", "cancel", "resubscribe")),
                *((f"tasks/pushNotificationConfig/{verb}", named) for verb in ("get", "list", "delete")),
                (
                    "tasks/pushNotificationConfig/set",
                    {"taskId": task["id"], "pushNotificationConfig": {"url": hook.url}},
                ),
                *((f"message/{verb}", message("mine now", taskId=task["id"])) for verb in ("send", "stream")),
            ):
                assert other.error(method, params) == -32001, method
    assert owner.call("tasks/cancel", named)["status"]["state"] == "canceled"


def test_another_caller_who_names_a_conversation_gets_an_empty_one(guarded, issuer, models):
    owner, other = (Caller(guarded.child.url, issuer.token(sub=name)) for name in ("first", "second"))
    task = owner.send("owners-secret")
    assert text_of(other.send("prying", contextId=task["contextId"], referenceTaskIds=[task["id"]])) == words(
        5
    )
    assert models.about("prying")[-1].turn.questions == ["prying"]
    owner.send("again", contextId=task["contextId"])
    assert models.about("owners-secret")[-1].turn.questions == ["owners-secret", "again"]


def test_listening_beyond_loopback_needs_auth_or_the_flag(world):
    with socket.create_server(("127.0.0.1", 0)) as taken:  # so that none of them gets to listen there
        child = ("child", "strands", "--host", "0.0.0.0", "--port", taken.getsockname()[1])
        refused = world.run(*child)
        assert (refused.returncode, "--allow-unauthenticated" in refused.stderr) == (2, True)
        for allowed in (world.run(*child, "--allow-unauthenticated"), world.run(*child, ONETREE_TOKEN=TOKEN)):
            assert "is in use" in allowed.stderr


def test_a_page_on_another_origin_cannot_drive_a_loopback_child(llm, models):
    port = llm.strands.port
    for headers in (
        {"origin": "https://pages.example"},
        {"origin": "null"},
        {"origin": f"http://127.0.0.1:{port + 1}"},
        {"origin": "http://["},
        {"host": f"rebound.example:{port}"},
    ):
        response = Caller(llm.strands.url, **headers).post("message/send", message("from-a-page"))
        assert (response.status_code, response.headers.get("access-control-allow-origin")) == (403, None), (
            headers
        )
    assert models.about("from-a-page") == []
    assert text_of(Caller(llm.strands.url, origin=f"http://localhost:{port}").send("own page")) == words(5)
