"""An index by which the most urgent message is found at once, however long the outbox is."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    due = sa.text("due_at IS NOT NULL")
    columns = ["kind", "channel", "due_at"]
    op.create_index("ix_message_turn", "message", columns, sqlite_where=due, postgresql_where=due)
