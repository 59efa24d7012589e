"""The record that a database sends to real phones."""

from datetime import datetime

from sqlmodel import Session

from jitai.store.base import Row

REAL_SENDING_ID = 1


class RealSending(Row, table=True):
    """At most one row, which exists once a process with Twilio settings has run on this database.

    `countries` is that process's TWILIO_COUNTRIES, comma-separated, or None if it is unknown.
    """

    __tablename__ = "real_sending"

    recorded_at: datetime
    countries: str | None = None


def get_real_sending(session: Session) -> RealSending | None:
    """Return the record, or None if no process with Twilio settings has used the database."""
    return session.get(RealSending, REAL_SENDING_ID)


def get_allowed_countries(session: Session) -> frozenset[str] | None:
    """Return the countries that workers may send to, or None if no restriction is recorded."""
    record = get_real_sending(session)
    return frozenset(record.countries.split(",")) if record and record.countries else None
