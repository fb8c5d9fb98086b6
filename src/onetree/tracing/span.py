"""The one record of a span, which the policy, the store and the tools share."""

from collections.abc import Collection
from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import Any, NamedTuple

from onetree.tracing import keys
from onetree.tracing.conventions import Role, operation, role_of
from onetree.tracing.usage import Usage, read_usage

KINDS = ("internal", "internal", "server", "client", "producer", "consumer")
"""By OTLP's numbers."""


class Event(NamedTuple):
    name: str
    time: int
    attributes: dict[str, Any]


class Link(NamedTuple):
    trace_id: str
    id: str
    attributes: dict[str, Any]
    trace_state: str = ""
    flags: int = 0
    """OTLP's."""


@dataclass(slots=True, eq=False)
class Span:
    trace_id: str
    id: str
    parent_id: str | None
    name: str
    start: int
    """Nanoseconds since 1970, as is `end`."""
    end: int
    kind: str = "internal"
    scope: str = ""
    resource: dict[str, Any] = field(default_factory=dict)
    attributes: dict[str, Any] = field(default_factory=dict)
    events: tuple[Event, ...] = ()
    error: str | None = None
    """The description of an error status, which may be empty. None if the span did not fail."""
    size: int = 0
    """Bytes as OTLP protobuf, where it was read from that."""
    links: tuple[Link, ...] = ()
    scope_version: str = ""
    ok: bool = False
    """Whether the status is OK, as opposed to unset."""
    has_remote_parent: bool | None = None
    """Whether the parent is in another process. None if the span's source does not say."""
    trace_state: str = ""
    scope_schema_url: str = ""
    scope_attributes: dict[str, Any] | None = None
    dropped_attributes: int = 0
    """How many attributes the SDK dropped, because the span had more than its limit."""
    dropped_events: int = 0
    dropped_links: int = 0
    conditions_met: Collection[str] | None = None
    """What the rules saw in the attributes, if those were masked before the rules could judge the span."""

    def copy(self) -> "Span":
        """A copy whose fields and attributes can be changed."""
        copy = Span(*_FIELDS(self))  # `dataclasses.replace` takes five times as long.
        copy.attributes = dict(self.attributes)
        copy.size = 0
        return copy

    @property
    def service(self) -> str:
        return str(self.resource.get("service.name", "unknown"))

    @property
    def process(self) -> tuple[str, str]:
        """What tells the span's process from others, as far as its resource says."""
        return self.service, str(self.resource.get("service.instance.id") or self.resource.get("process.pid"))

    @property
    def is_root(self) -> bool:
        """As far as the span alone can tell. A `Tree` ignores the mark if the parent is there after all."""
        if self.parent_id is None:
            return True
        return self.has_remote_parent is not False and self.attributes.get(keys.ROOT) is True

    @property
    def seconds(self) -> float:
        return max(self.end - self.start, 0) / 1e9

    @property
    def original_name(self) -> str:
        """The name before any `rename` rule."""
        return str(self.attributes.get(keys.ORIGINAL_NAME) or self.name)

    @property
    def operation(self) -> str:
        return operation(self.name, self.attributes)

    @property
    def role(self) -> Role:
        """What the span stands for, in any of the common conventions."""
        return role_of(self.name, self.attributes)

    @property
    def is_model_call(self) -> bool:
        return self.role == "model"

    @property
    def session(self) -> str:
        """The session that Langfuse files the span under."""
        get = self.attributes.get
        return str(get("langfuse.session.id") or get(keys.SESSION) or get(keys.CONVERSATION) or "")

    @property
    def user(self) -> str:
        return str(self.attributes.get("langfuse.user.id") or self.attributes.get(keys.USER) or "")

    @property
    def usage(self) -> Usage:
        """The tokens that this span reports, which may repeat another's."""
        usage = read_usage(self.attributes, self.scope)
        is_silent = not usage.total and keys.USAGE_NOTE not in self.attributes
        if self.dropped_attributes and is_silent and self.is_model_call:
            dropped = f"{self.dropped_attributes:,} of its attributes"
            return usage._replace(problem=f"it has no counts, and its SDK's limit dropped {dropped}")
        return usage

    @property
    def tokens(self) -> tuple[int, int]:
        """All the input and all the output of `usage`."""
        usage = self.usage
        return usage.input, usage.output


_FIELDS = attrgetter(*(each.name for each in fields(Span)))
