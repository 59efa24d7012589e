"""The worker finds outdated plans without reading every participant."""

from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.create_index(op.f("ix_participant_plan_outdated"), "participant", ["plan_outdated"])
