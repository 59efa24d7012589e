"""Load a stored study as a dataset with one row per participant."""

from dataclasses import dataclass
from datetime import datetime

import pandas as pd
from sqlmodel import Session

from jitai.core.errors import InputError
from jitai.stepped_care.predictors import (
    RAPID_RESPONSE_WEEK,
    EarlyWeeksData,
    list_predictor_columns,
)
from jitai.stepped_care.treatment_outcomes import (
    find_treatment_outcome,
    is_outcome_overdue,
    load_treatment_outcomes,
)
from jitai.study.lookup import get_current_protocol
from jitai.study.participants.lifecycle import list_participants


@dataclass(frozen=True)
class StudyDataset:
    """A study's predictors and treatment outcome, with notes on excluded participants."""

    frame: pd.DataFrame  # Indexed by participant code.
    predictor_weeks: dict[str, int]
    participant_ids: dict[str, int]
    notes: list[str]
    # The positive class, so that a missing outcome can count as a failure. None if numeric.
    desirable_class: str | None


def load_study_dataset(
    session: Session, study_id: int, outcome_name: str, week: int | None, now: datetime
) -> StudyDataset:
    """Load the treatment outcome and the predictors up to `week`, by default the first month's.

    Participants whose outcome is neither known nor overdue are excluded.
    """
    _, protocol = get_current_protocol(session, study_id)
    outcome, outcome_values = (
        find_treatment_outcome(protocol, outcome_name),
        load_treatment_outcomes(session, study_id, outcome_name),
    )
    week = min(RAPID_RESPONSE_WEEK, outcome.week - 1) if week is None else week
    require_week_before_assessment(week, outcome_name, outcome.week)
    if not outcome_values:
        raise InputError(
            f"Nobody's {outcome_name} is known yet, so there is nothing to learn from."
        )
    participants = list_participants(session, study_id)
    included = [
        participant
        for participant in participants
        if participant.code in outcome_values
        or is_outcome_overdue(protocol, outcome, participant, now)
    ]
    predictor_columns = list_predictor_columns(protocol, week)
    frame = pd.DataFrame(
        [
            EarlyWeeksData(session, protocol, participant, week).compute_predictors(now)
            for participant in included
        ],
        pd.Index([participant.code for participant in included], name="participant"),
    ).astype(
        {key: "str" if column.categorical else float for key, column in predictor_columns.items()}
    )
    values = pd.Series(
        {code: outcome_value.value for code, outcome_value in outcome_values.items()}
    )
    if outcome.type == "yes_no":
        values = values.map({0.0: "no", 1.0: "yes"})
    not_due_count = len(participants) - len(included)
    return StudyDataset(
        frame.copy().join(values.rename(outcome_name)),  # The copy defragments the frame.
        {key: column.week for key, column in predictor_columns.items()},
        {participant.code: participant.id for participant in included},
        [f"{not_due_count} people whose outcome isn't due yet are left out."]
        if not_due_count
        else [],
        ("yes" if outcome.desirable else "no") if outcome.type == "yes_no" else None,
    )


def require_week_before_assessment(week: int, outcome_name: str, assessment_week: int) -> None:
    """Raise InputError unless `week` precedes the outcome's assessment week."""
    if week >= assessment_week:
        raise InputError(
            f"{outcome_name} is assessed in week {assessment_week}, "
            f"so week {week} can't predict it."
        )
