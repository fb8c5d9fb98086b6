"""Who is calling: the holder of the shared token, or the subject of an OIDC token."""

import asyncio
import hmac
import logging
import time
from typing import Any

import httpx
import jwt
from a2a.server.context import ServerCallContext
from a2a.types import HTTPAuthSecurityScheme, OpenIdConnectSecurityScheme, SecurityScheme
from opentelemetry.instrumentation.utils import suppress_instrumentation
from starlette.authentication import AuthCredentials

from onetree.settings import Settings
from onetree.urls import is_loopback, origin

log = logging.getLogger(__name__)

_ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA")
_KEYS_LAST = 300
_RETRY_AFTER = 30
# Fetches are this many seconds apart, so that made-up key ids cannot flood the issuer.
_FETCH_GAP = 1


class Admitted(AuthCredentials):
    """Reaches the request handler as the call context's `auth`."""

    def __init__(self, context_id: str | None) -> None:
        super().__init__()
        self.context_id = context_id
        """The conversation of a message that names none."""
        self.protocol_version = "0.3"
        """The version in which the request came, before any translation."""


def admitted_of(context: ServerCallContext | None) -> Admitted:
    if context and isinstance(context.state.get("auth"), Admitted):
        admitted: Admitted = context.state["auth"]
        return admitted
    return Admitted(None)


class Auth:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._keys: dict[str | None, jwt.PyJWK] = {}
        self._good_until = self._last_fetch = float("-inf")
        self._fetching = asyncio.Lock()

    @property
    def schemes(self) -> dict[str, SecurityScheme]:
        """For the card. With none, anyone may call."""
        schemes = {}
        if self._settings.token:
            schemes["bearer"] = SecurityScheme(root=HTTPAuthSecurityScheme(scheme="bearer"))
        issuer = self._settings.oidc_issuer
        if issuer:
            url = f"{issuer.rstrip('/')}/.well-known/openid-configuration"
            schemes["oidc"] = SecurityScheme(root=OpenIdConnectSecurityScheme(open_id_connect_url=url))
        return schemes

    async def caller(self, authorization: str) -> str | None:
        """The owner of this caller's tasks and conversations, or None if the caller must be refused."""
        shared = self._settings.token
        issuer = self._settings.oidc_issuer
        if not (shared or issuer):
            return ""
        scheme, _, token = (part.strip() for part in authorization.strip().partition(" "))
        if scheme.lower() != "bearer":
            return None
        if shared and hmac.compare_digest(token.encode(), shared.encode()):
            return "token"
        if not issuer:
            return None
        try:
            return f"oidc:{(await self._claims(token, issuer))['sub']}"
        except (jwt.PyJWTError, KeyError, TypeError):
            return None

    async def _claims(self, token: str, issuer: str) -> dict[str, Any]:
        key = await self._key(jwt.get_unverified_header(token).get("kid"))
        claims = jwt.decode(
            token,
            key,
            algorithms=_ALGORITHMS,
            issuer=[issuer.rstrip("/"), issuer.rstrip("/") + "/"],
            leeway=10,
            options={"require": ["exp", "iss", "sub"], "verify_aud": False},
        )
        # Cognito's ID tokens are signed with the pool's keys too, and their `aud` is the app client.
        if claims.get("token_use", "access") != "access":
            raise jwt.InvalidTokenError
        # Cognito's access tokens have no `aud`; they name the app client instead.
        audience = claims.get("aud", claims.get("client_id"))
        if self._settings.oidc_audience not in (audience if isinstance(audience, list) else [audience]):
            raise jwt.InvalidAudienceError
        return claims

    async def _key(self, key_id: str | None) -> jwt.PyJWK:
        """Keys are fetched again when they grow old, or when a token names a new one."""
        asked = time.monotonic()
        if key_id not in self._keys or asked > self._good_until:
            async with self._fetching:
                is_served = key_id in self._keys and time.monotonic() < self._good_until
                # All requests that are waiting share the next fetch.
                if not is_served and self._last_fetch < asked:
                    await asyncio.sleep(self._last_fetch + _FETCH_GAP - time.monotonic())
                    self._last_fetch = time.monotonic()
                    await self._fetch()
        return self._keys[key_id]

    async def _fetch(self) -> None:
        """While the issuer is down, the keys it gave last stay good."""
        url = self._settings.oidc_jwks_url or ""
        try:
            with suppress_instrumentation():
                async with httpx.AsyncClient(timeout=5, trust_env=not is_loopback(origin(url)[1])) as http:
                    response = (await http.get(url)).raise_for_status()
            self._keys = {key.key_id: key for key in jwt.PyJWKSet.from_dict(response.json()).keys}
            self._good_until = time.monotonic() + _KEYS_LAST
        except (httpx.HTTPError, ValueError, AttributeError, jwt.PyJWTError) as error:
            log.warning("Cannot read the signing keys (%s). Check ONETREE_OIDC_JWKS_URL.", repr(error))
            self._good_until = time.monotonic() + _RETRY_AFTER
