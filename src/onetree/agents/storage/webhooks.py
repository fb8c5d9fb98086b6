"""The webhooks that callers have registered for their tasks."""

from a2a.server.tasks import PushNotificationConfigStore
from a2a.types import PushNotificationConfig
from pydantic import Field
from sqlalchemy import delete, select

from onetree.agents.storage.database import Database, insert_into, reaching
from onetree.agents.storage.tables import WebhookRow


class Webhook(PushNotificationConfig):
    protocol_version: str = Field("0.3", exclude=True)
    """That of the call which registered the webhook. It decides the shape of what is posted."""


def registered_in(version: str, config: PushNotificationConfig) -> Webhook:
    return Webhook(**dict(config), protocol_version=version)


class WebhookStore(PushNotificationConfigStore):
    def __init__(self, database: Database) -> None:
        self._database = database

    async def set_info(self, task_id: str, notification_config: PushNotificationConfig) -> None:
        assert isinstance(notification_config, Webhook)
        key = {"task_id": task_id, "config_id": notification_config.id}
        values = {
            "config_data": notification_config.model_dump_json().encode(),
            "protocol_version": notification_config.protocol_version,
        }
        new = insert_into(self._database.engine.name, WebhookRow).values(key | values)
        with reaching():
            await self._database.execute(new.on_conflict_do_update(index_elements=list(key), set_=values))

    async def get_info(self, task_id: str) -> list[PushNotificationConfig]:
        with reaching():
            rows = await self._database.execute(select(WebhookRow.__table__).filter_by(task_id=task_id))
        return [
            registered_in(row.protocol_version, PushNotificationConfig.model_validate_json(row.config_data))
            for row in rows
        ]

    async def delete_info(self, task_id: str, config_id: str | None = None) -> None:
        deletion = delete(WebhookRow).filter_by(task_id=task_id)
        if config_id is not None:
            deletion = deletion.filter_by(config_id=config_id)
        with reaching():
            await self._database.execute(deletion)
