"""The library's settings, from the environment. `docs/settings.md` says what each one means.

A wrong value of onetree's own is refused. The OTEL_ and LANGFUSE_ variables are shared with other libraries,
and may hold what only those can use. Such a value gets a warning, and what depends on it stays off.
"""

import os
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

from platformdirs import user_data_path
from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, field_validator, model_validator
from pydantic_core import ErrorDetails
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from onetree.errors import UsageProblem
from onetree.tracing.guard import warn_once
from onetree.tracing.policy.redaction.engine import Pattern
from onetree.tracing.policy.redaction.personal import PERSONAL
from onetree.urls import http_url

S = TypeVar("S", bound="TracingSettings")

_EXPORTERS = ("otlp", "console", "none")
_LANGFUSE_ACCESS = ("LANGFUSE_PUBLIC_KEY", "LANGFUSE_SECRET_KEY", "LANGFUSE_BASE_URL", "LANGFUSE_HOST")
_UNSET_WITH = dict.fromkeys(_LANGFUSE_ACCESS, _LANGFUSE_ACCESS) | dict.fromkeys(
    ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT"), ("OTEL_EXPORTER_OTLP_ENDPOINT",)
)


def _split(value: Any) -> Any:
    if isinstance(value, str):
        return value.replace(",", " ").split()
    return value


def _header_safe(value: str) -> str:
    if not (value.isascii() and value.isprintable()) or " " in value:
        raise ValueError("it holds a space or a character that is not ASCII; copy it again")
    return value


def _with_its_slash(value: str) -> str:
    """OTLP wants the address of one signal to be used as it is given."""
    return http_url(value) + value[len(value.rstrip("/")) :]


def _named(name: str, default: Any = None, **options: Any) -> Any:
    """A setting whose name does not start with ONETREE_."""
    return Field(default, validation_alias=name, **options)


Url = Annotated[str, AfterValidator(http_url)]
ExactUrl = Annotated[str, AfterValidator(_with_its_slash)]
Key = Annotated[str, AfterValidator(_header_safe)]
Words = Annotated[list[str], NoDecode, BeforeValidator(_split)]
Urls = Annotated[list[Url], NoDecode, BeforeValidator(_split)]
Positive = Annotated[float, Field(gt=0, le=1e7)]


class TracingSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="ONETREE_", env_ignore_empty=True, frozen=True)

    home: Path = Field(default_factory=lambda: user_data_path("onetree"))
    retention_days: Positive = 30
    store: bool = True
    store_max_mb: Positive = 500
    export_interval: Positive = 1
    capture_content: bool = True
    redact: str | None = None
    redact_personal: bool = False

    langfuse_public_key: Key | None = _named("LANGFUSE_PUBLIC_KEY")
    langfuse_secret_key: Key | None = _named("LANGFUSE_SECRET_KEY", repr=False)
    langfuse_base_url: Url | None = _named("LANGFUSE_BASE_URL")
    langfuse_host: Url | None = _named("LANGFUSE_HOST")
    langfuse_environment: str | None = _named("LANGFUSE_TRACING_ENVIRONMENT", pattern=r"^[a-z0-9_-]{1,40}$")
    langfuse_release: str | None = _named("LANGFUSE_RELEASE")
    langfuse_enabled: bool = _named("LANGFUSE_TRACING_ENABLED", True)
    langfuse_sample_rate: float = _named("LANGFUSE_SAMPLE_RATE", 1, ge=0, le=1)

    otlp_endpoint: Url | None = _named("OTEL_EXPORTER_OTLP_ENDPOINT")
    otlp_traces_endpoint: ExactUrl | None = _named("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
    otlp_metrics_endpoint: ExactUrl | None = _named("OTEL_EXPORTER_OTLP_METRICS_ENDPOINT")
    exporters: Words = _named("OTEL_TRACES_EXPORTER", ["otlp"])
    sdk_disabled: bool = _named("OTEL_SDK_DISABLED", False)
    """It is here so that a wrong value is named. `is_disabled()` is what reads it."""

    @model_validator(mode="before")
    @classmethod
    def _blank_is_unset(cls, values: dict[str, Any]) -> dict[str, Any]:
        stripped = {k: v.strip() if isinstance(v, str) else v for k, v in values.items()}
        return {k: v for k, v in stripped.items() if v != ""}

    @field_validator("exporters")
    @classmethod
    def _lower_case(cls, words: list[str]) -> list[str]:
        return [word.lower() for word in words]

    @field_validator("home")
    @classmethod
    def _absolute(cls, home: Path) -> Path:
        return home.expanduser().absolute()

    @model_validator(mode="after")
    def _both_keys(self) -> Self:
        require_together(
            {"LANGFUSE_PUBLIC_KEY": self.langfuse_public_key, "LANGFUSE_SECRET_KEY": self.langfuse_secret_key}
        )
        if (self.langfuse_public_key or "").startswith("sk-"):
            raise ValueError("LANGFUSE_PUBLIC_KEY holds a secret key (sk-...): swap the two keys")
        return self

    @property
    def langfuse_url(self) -> str:
        return self.langfuse_base_url or self.langfuse_host or "https://cloud.langfuse.com"

    @property
    def redact_patterns(self) -> list[str | Pattern]:
        patterns: list[str | Pattern] = []
        if self.redact:
            patterns.append(self.redact)
        if self.redact_personal:
            patterns += PERSONAL
        return patterns

    @classmethod
    def variables(cls) -> dict[str, str]:
        """The environment variable of each field."""
        return {
            name: str(field.validation_alias or f"ONETREE_{name.upper()}")
            for name, field in cls.model_fields.items()
        }


def require_together(group: dict[str, str | None]) -> None:
    given = [name for name, value in group.items() if value]
    if given and (missing := [name for name in group if name not in given]):
        raise ValueError(f"{given[0]} is set but {missing[0]} is not: set it too, or remove both")


def is_disabled() -> bool:
    """Whether OTEL_SDK_DISABLED is set. It is read before the others, which then need not be valid."""
    return os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() in ("true", "t", "1", "yes", "y", "on")


def read_tracing_settings(*, warn: bool = True) -> TracingSettings:
    """The settings for a process that is somebody else's program."""
    if is_disabled():
        return TracingSettings.model_construct()
    return read(TracingSettings, shared=("OTEL_", "LANGFUSE_"), warn=warn)


def read(kind: type[S], *, shared: tuple[str, ...] = ("OTEL_",), warn: bool = True) -> S:
    """Validate the environment. A wrong variable is refused, unless its name starts with one of `shared`."""
    unset: dict[str, Any] = {}
    warnings = []
    while True:
        try:
            settings = kind(**unset)
            break
        except ValidationError as invalid:
            name, reason = _explain(kind, invalid.errors()[0])
            if not name.startswith(shared) or name in unset:
                raise UsageProblem(f"{reason}.") from None
            # Its neighbours go too. Otherwise spans would be sent to a default that nobody chose.
            group = _UNSET_WITH.get(name, ())
            unset |= dict.fromkeys((name, *group), "")
            warnings.append(f"{reason}. onetree {'sends no spans there' if group else 'ignores it'}.")
    unknown = [word for word in settings.exporters if word not in _EXPORTERS]
    if unknown:
        warnings.append(
            f"OTEL_TRACES_EXPORTER names {', '.join(unknown)}, which onetree leaves to others. "
            f"It knows {', '.join(_EXPORTERS)}."
        )
    for warning in warnings if warn else ():
        warn_once(warning)
    return settings


def configured_peers() -> list[str] | None:
    """ONETREE_AGENT_URLS, if it is set."""
    words: list[str] = _split(os.environ.get("ONETREE_AGENT_URLS", ""))
    return words or None


def _explain(kind: type[TracingSettings], error: ErrorDetails) -> tuple[str, str]:
    """The variable at fault, and why. The value is not repeated, because it may be a secret."""
    reason = error["msg"].removeprefix("Value error, ")
    if not error["loc"]:  # A check of several variables names one of them first.
        return reason.partition(" ")[0], reason
    name = kind.variables().get(field := str(error["loc"][0]), field)
    return name, f"{name} is not valid: {reason[0].lower()}{reason[1:]}"
