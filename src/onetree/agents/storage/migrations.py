"""Makes the tables in an empty database, or brings those of an earlier format up to date."""

import json
from datetime import datetime

from sqlalchemy import JSON, Connection, Double, LargeBinary, bindparam, column, insert, select, table, update

from onetree.agents.storage.tables import FORMAT, Base, FormatRow
from onetree.errors import Problem


def prepare(connection: Connection) -> None:
    """Call it in a transaction, so that a crash leaves the database in the format that it had."""
    Base.metadata.tables[FormatRow.__tablename__].create(connection, checkfirst=True)
    version = connection.scalar(select(FormatRow.version))
    if version is None:
        Base.metadata.create_all(connection)
        connection.execute(insert(FormatRow).values(version=FORMAT))
    elif version == 1:
        _to_format_2(connection)
    elif version != FORMAT:
        raise Problem(f"The database has format {version}, but this onetree reads {FORMAT}. Upgrade onetree.")


def _to_format_2(connection: Connection) -> None:
    """Format 1 kept the holder and a webhook's version inside JSON, and knew no user and no session."""
    for statement in (
        "DROP INDEX IF EXISTS onetree_task_list",
        "DROP INDEX ix_onetree_tasks_running",
        "ALTER TABLE onetree_tasks DROP COLUMN running",
        "ALTER TABLE onetree_tasks ADD COLUMN state TEXT NOT NULL DEFAULT ''",
        "ALTER TABLE onetree_tasks ADD COLUMN status_time DOUBLE PRECISION NOT NULL DEFAULT 0",
        "ALTER TABLE onetree_tasks ADD COLUMN holder TEXT NOT NULL DEFAULT ''",
        "ALTER TABLE onetree_webhooks ADD COLUMN protocol_version TEXT NOT NULL DEFAULT '0.3'",
    ):
        connection.exec_driver_sql(statement)
    _fill_task_columns(connection)
    _fill_webhook_versions(connection)
    connection.exec_driver_sql("CREATE INDEX ix_onetree_tasks_state ON onetree_tasks (state)")
    connection.exec_driver_sql(
        "CREATE INDEX onetree_task_list ON onetree_tasks (agent, owner, status_time, id, state, context_id)"
    )
    for name in ("onetree_tasks", "onetree_conversations"):
        for label in ("user_id", "session_id"):
            connection.exec_driver_sql(f"ALTER TABLE {name} ADD COLUMN {label} TEXT")
            connection.exec_driver_sql(f"CREATE INDEX ix_{name}_{label} ON {name} ({label})")
    connection.execute(update(FormatRow).values(version=2))


def _fill_task_columns(connection: Connection) -> None:
    tasks = table(
        "onetree_tasks",
        column("id"),
        column("status", JSON),
        column("state"),
        column("status_time", Double),
        column("holder"),
        column("updated_at", Double),
    )
    changes = []
    for task_id, status, updated_at in connection.execute(
        select(tasks.c.id, tasks.c.status, tasks.c.updated_at)
    ):
        holder = status.pop("writer", "")
        status_time = updated_at
        if status.get("timestamp"):
            status_time = datetime.fromisoformat(status["timestamp"]).timestamp()
        changes.append(
            {
                "task": task_id,
                "status": status,
                "state": status["state"],
                "status_time": status_time,
                "holder": holder,
            }
        )
    if changes:
        connection.execute(update(tasks).where(tasks.c.id == bindparam("task")), changes)


def _fill_webhook_versions(connection: Connection) -> None:
    webhooks = table(
        "onetree_webhooks",
        column("task_id"),
        column("config_id"),
        column("config_data", LargeBinary),
        column("protocol_version"),
    )
    for row in connection.execute(select(webhooks)).all():
        config = json.loads(row.config_data)
        version = config.pop("protocolVersion", "0.3")
        this_row = (webhooks.c.task_id == row.task_id) & (webhooks.c.config_id == row.config_id)
        change = {"config_data": json.dumps(config).encode(), "protocol_version": version}
        connection.execute(update(webhooks).where(this_row).values(change))
