"""Runs revisions on the connection that jitai hands in, or on the URL in alembic.ini."""

from alembic import context
from sqlalchemy import Connection, engine_from_config

from jitai.store import Row


def migrate(connection: Connection) -> None:
    context.configure(connection=connection, target_metadata=Row.metadata, render_as_batch=True)
    with context.begin_transaction():
        context.run_migrations()


if "connection" in context.config.attributes:
    migrate(context.config.attributes["connection"])
else:
    with engine_from_config(context.config.get_section("alembic", {})).begin() as connection:
        migrate(connection)
