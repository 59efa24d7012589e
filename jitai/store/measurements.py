"""The table of measurements from wearables and other apps."""

from datetime import datetime

from sqlalchemy import Index
from sqlmodel import Field

from jitai.store.base import Row


class MeasurementRow(Row, table=True):
    """One measurement. The table is append-only.

    A later row for the same `measured_at` is a correction, which applies from its `received_at`.
    """

    __tablename__ = "measurement"
    __table_args__ = (Index(None, "participant_id", "name", "measured_at"),)

    participant_id: int = Field(foreign_key="participant.id")
    name: str
    measured_at: datetime
    value: float
    received_at: datetime
