"""The models that don't decide keep a participant's state apart, since the worker moves it."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column(
        "own_state", sa.Column("compared", sa.Integer, nullable=False, server_default="0")
    )
    op.add_column("own_state", sa.Column("compared_state", sa.LargeBinary))
    op.execute("UPDATE own_state SET compared = labels, compared_state = state")
