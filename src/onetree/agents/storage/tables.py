"""The tables of format 2. `migrations.py` makes them from those of format 1."""

from a2a.server.models import PushNotificationConfigMixin, TaskMixin
from sqlalchemy import Double, Index, Text
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

FORMAT = 2


class Base(DeclarativeBase):
    pass


class FormatRow(Base):
    __tablename__ = "onetree_format"

    version: Mapped[int] = mapped_column(primary_key=True)


class _OfAUser:
    """Whose data a row is, as `labels.py` says."""

    user_id: Mapped[str | None] = mapped_column(Text, index=True)
    session_id: Mapped[str | None] = mapped_column(Text, index=True)


class TaskRow(TaskMixin, _OfAUser, Base):
    """a2a-sdk's columns, whose task it is, and what replicas and lists need to know of it."""

    __tablename__ = "onetree_tasks"
    __table_args__ = (
        Index("onetree_task_list", "agent", "owner", "status_time", "id", "state", "context_id"),
    )

    # A caller may choose a context id that is longer than a UUID.
    context_id: Mapped[str] = mapped_column(Text)
    agent: Mapped[str] = mapped_column(Text)
    owner: Mapped[str] = mapped_column(Text)
    """The caller, as auth knows it."""
    state: Mapped[str] = mapped_column(Text, index=True)
    status_time: Mapped[float] = mapped_column(Double)
    holder: Mapped[str] = mapped_column(Text)
    """The random token of whoever changed the state last. Only that process may write a running task."""
    cancel_asked: Mapped[bool]
    """Set by a replica that got the cancel but does not run the task."""
    updated_at: Mapped[float] = mapped_column(Double, index=True)


class WebhookRow(PushNotificationConfigMixin, Base):
    __tablename__ = "onetree_webhooks"

    protocol_version: Mapped[str] = mapped_column(Text)
    """That of the call which registered the webhook. It decides the shape of what is posted."""


class ConversationRow(_OfAUser, Base):
    __tablename__ = "onetree_conversations"

    agent: Mapped[str] = mapped_column(Text, primary_key=True)
    owner: Mapped[str] = mapped_column(Text, primary_key=True)
    id: Mapped[str] = mapped_column(Text, primary_key=True)
    data: Mapped[str] = mapped_column(Text)
    updated_at: Mapped[float] = mapped_column(Double, index=True)
