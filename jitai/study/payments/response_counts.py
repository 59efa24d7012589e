"""Counts of the prompts that a participant completed in time."""

from typing import Any

from sqlmodel import col, func, not_, select
from sqlmodel.sql.expression import SelectOfScalar

from jitai.store import Response


def select_on_time_response_count(participant_id: Any) -> SelectOfScalar[int]:
    """Return a query that counts the prompts completed in time, which are those that earn money."""
    return select(func.count()).where(
        Response.participant_id == participant_id,
        col(Response.prompt_id).is_not(None),
        not_(Response.late),
        not_(Response.partial),
    )
