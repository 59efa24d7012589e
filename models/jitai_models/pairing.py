"""Pairing of a response with the next prompt, whose outcome it predicts."""

import datetime
from typing import Protocol

from jitai_models.observations import PromptSlot


class BurstDate(Protocol):
    """The date and burst number of a prompt."""

    @property
    def date(self) -> datetime.date: ...

    @property
    def burst(self) -> int: ...


def is_paired(slot: BurstDate, next_slot: BurstDate, lag_days: int) -> bool:
    """Return whether a response in `slot` predicts the outcome reported in `next_slot`.

    A pair may span up to `lag_days` days within a burst, and at most one night between bursts.
    """
    gap_days = (next_slot.date - slot.date).days
    return gap_days <= (lag_days if next_slot.burst == slot.burst else min(lag_days, 1))


def estimate_next_morning_slot(first_of_day: PromptSlot) -> PromptSlot:
    """Return a hypothetical first slot of the next day.

    The last response before a break in the schedule predicts the outcome in this slot.
    """
    day = datetime.timedelta(days=1)
    return PromptSlot(
        first_of_day.local_time + day,
        first_of_day.date + day,
        first_of_day.burst,
        first_of_day.day + 1,
        1,
    )
