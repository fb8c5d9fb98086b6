"""The application's settings: the library's, and those of the agents."""

from contextlib import suppress
from functools import cache
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from onetree.environment import load_dotenv
from onetree.tracing.settings import Key, Positive, TracingSettings, Url, Urls, Words, read, require_together

PORTS_FILE = "children.ports"
"""While `onetree children` runs, this file in the home folder lists its children's ports."""


class Settings(TracingSettings):
    """`docs/settings.md` says what each one means."""

    model: str = "offline"
    model_timeout: Positive = 180
    max_output_tokens: int | None = Field(default=None, ge=16)
    openai_api: Literal["auto", "chat", "responses"] = "auto"
    agent_urls: Urls = Field(default=["http://127.0.0.1:9001", "http://127.0.0.1:9002"], min_length=1)
    agent_timeout: Positive = 600
    strands_mcp: str | None = None
    langchain_mcp: str | None = None
    mcp_timeout: Positive = 60

    public_url: Url | None = None
    token: Key | None = Field(default=None, repr=False)
    oidc_issuer: str | None = None
    oidc_audience: str | None = None
    oidc_jwks_url: Url | None = None
    webhook_hosts: Words = Field(default=[])
    database_url: str | None = Field(default=None, repr=False)
    shutdown_seconds: Positive = 20
    heartbeat_seconds: Positive = 2
    max_working: int = Field(default=100, ge=1)
    max_queued: int = Field(default=700, ge=0)

    @field_validator("model")
    @classmethod
    def _known_model(cls, value: str) -> str:
        provider, _, model_id = (part.strip() for part in value.partition(":"))
        provider = provider.lower()
        if provider in ("offline", "bedrock") and not model_id:
            return provider
        if provider in ("bedrock", "anthropic", "openai") and model_id:
            return f"{provider}:{model_id}"
        raise ValueError("use offline, bedrock[:ID], anthropic:ID or openai:ID")

    @field_validator("openai_api", mode="before")
    @classmethod
    def _any_case(cls, value: str) -> str:
        return value.strip().lower()

    @model_validator(mode="after")
    def _whole_issuer(self) -> Self:
        require_together(
            {
                "ONETREE_OIDC_ISSUER": self.oidc_issuer,
                "ONETREE_OIDC_AUDIENCE": self.oidc_audience,
                "ONETREE_OIDC_JWKS_URL": self.oidc_jwks_url,
            }
        )
        return self


def read_settings(*, alone: bool = True) -> Settings:
    """The settings in the environment as it is.

    Unless onetree is `alone` in its process, an OTEL_ value that it cannot use gets no warning.
    """
    return read(Settings, warn=alone)


@cache
def load_settings() -> Settings:
    """Put `./.env` into the environment, where the model SDKs look too, and read the settings."""
    load_dotenv()
    settings = read_settings()
    if "agent_urls" not in settings.model_fields_set:
        with suppress(OSError, ValueError):
            ports = (settings.home / PORTS_FILE).read_text(encoding="ascii").split()
            urls = [f"http://127.0.0.1:{int(port)}" for port in ports]
            if urls:
                return settings.model_copy(update={"agent_urls": urls})
    return settings
