"""Request and response bodies of the routes in `jitai.web.api.study`."""

from datetime import date, datetime
from decimal import Decimal
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from jitai.read_models.progress.dropout import Stage
from jitai.store import MessageKind, MessageStatus
from jitai.web.api.schemas.base import ResponseSchema


class ParticipantComplianceSchema(ResponseSchema, title="Compliance"):
    """A participant's compliance: `answered` of the `asked` prompts were answered in time."""

    participant: str
    asked: int
    answered: int


class DayComplianceSchema(ResponseSchema, title="DayCompliance"):
    """A participant's compliance on one day."""

    participant: str
    day: int
    date: date
    asked: int
    answered: int


class ParticipationSchema(ResponseSchema, title="Participation"):
    """A participant's stage in the study.

    `week` is the study week of their last answer, counted from 1. It is 0 if they never answered.
    """

    participant: str
    stage: Stage
    last_answer: date | None
    week: int


class DropoutSummarySchema(ResponseSchema, title="Dropout"):
    """The study's dropout.

    `retention` is the Kaplan-Meier proportion who still answer in week 1, week 2 and so on.
    """

    silent_days: int
    stages: dict[Stage, int]
    retention: list[float]
    dropped_out: list[ParticipationSchema]


class CarelessRespondingSummarySchema(ResponseSchema, title="Flagged"):
    """A participant's counts of careless responses.

    `pattern` is true if too many responses are flagged for occasional haste to explain them.
    """

    participant: str
    responses: int
    flagged: int
    too_fast: int
    straight_lined: int
    pattern: bool


class PayoutSummarySchema(ResponseSchema, title="Paid"):
    """A recorded payment, which covers a participant's first `up_to` answers."""

    id: int
    participant: str
    up_to: int
    amount: Decimal
    currency: str
    paid_at: datetime
    recorded_by: str


class ParticipantBalanceSchema(ResponseSchema, title="Balance"):
    """A participant's balance. `due` is the amount that the `unpaid` answers earned."""

    participant: str
    answered: int
    unpaid: int
    due: Decimal
    paid: Decimal
    currency: str
    payouts: list[PayoutSummarySchema]


class ChannelTotalsSchema(ResponseSchema, title="Channel"):
    """The message counts by status, and the estimated cost, of one channel."""

    channel: str
    counts: dict[MessageStatus, int]
    cost: float


class DayCostSchema(ResponseSchema, title="DayCost"):
    """The message count and estimated cost of one day. Days are in UTC, as for the spending cap."""

    day: date
    messages: int
    cost: float


class UndeliveredMessageSchema(ResponseSchema, title="Undelivered"):
    """An undelivered message. `participant` is null if it was for someone on call."""

    participant: str | None
    kind: MessageKind
    channel: str
    status: MessageStatus
    at: datetime | None
    error: str | None


class DeliveryHealthSchema(ResponseSchema, title="DeliveryHealth"):
    """The study's delivery statistics.

    Costs are estimated from TWILIO_SEGMENT_PRICE and TWILIO_CALL_PRICE.
    """

    channels: list[ChannelTotalsSchema]
    days: list[DayCostSchema]
    undelivered: list[UndeliveredMessageSchema]


ParticipantCode = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.-]{1,40}$")]


class PaymentsRequest(BaseModel, title="Settlement"):
    """The payments to record."""

    model_config = ConfigDict(extra="forbid")

    up_to: dict[ParticipantCode, Annotated[int, Field(ge=1, lt=2**31)]] = Field(
        description="The value of `answered` at the time of payment, by participant code.",
        examples=[{"p001": 40}],
    )
