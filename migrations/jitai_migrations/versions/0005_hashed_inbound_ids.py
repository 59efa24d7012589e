"""The carrier's id of an incoming text leads to it in the carrier's log, so only a hash is kept."""

import hashlib

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    connection = op.get_bind()
    rows = connection.execute(sa.text("SELECT id, provider_id FROM inbound"))
    hashed = [
        {"id": number, "hash": hashlib.sha256(provider_id.encode()).hexdigest()}
        for number, provider_id in rows
    ]
    if hashed:
        connection.execute(sa.text("UPDATE inbound SET provider_id = :hash WHERE id = :id"), hashed)
