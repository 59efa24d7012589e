"""Tables of idempotency keys, which make a duplicate submission have no effect."""

from datetime import datetime

from sqlalchemy import UniqueConstraint
from sqlmodel import Field

from jitai.store.base import Row


class FormSubmission(Row, table=True):
    """A console form submission. `encrypted_response` is None while it is in progress.

    The response's encryption key derives from the request and is not stored. JITAI_SECRET_KEY alone
    cannot decrypt it, so the column is not marked as encrypted, and key rotation skips it.
    """

    __tablename__ = "form_submission"

    request_hash: str = Field(unique=True)
    expires_at: datetime
    encrypted_response: bytes | None = None


class SupportRequest(Row, table=True):
    """The idempotency key of a support request. The phone generates it and retries with it."""

    __tablename__ = "support_request"
    __table_args__ = (UniqueConstraint("participant_id", "submission"),)

    participant_id: int = Field(foreign_key="participant.id")
    submission: str
