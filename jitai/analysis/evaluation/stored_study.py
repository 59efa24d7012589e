"""Loads a stored study as an evaluation cohort through its export, which has no identifiers."""

from collections.abc import Sequence

import pandas as pd
from sqlmodel import Session

from jitai.analysis.evaluation.cohort import EvaluationCohort, parse_traits
from jitai.core.errors import InputError, require_known_name
from jitai.export.frames import read_prompts_table
from jitai.protocol import Protocol
from jitai.store import Participant, Study
from jitai.study.lookup import get_all_protocol_versions
from jitai.study.participants.lifecycle import list_participants
from jitai.study.participants.outcomes import list_participant_outcomes
from jitai.tables.plain import parse_plain_table
from jitai.tables.reader import normalise_column_name


def load_stored_cohort(session: Session, study: Study, outcome: str) -> EvaluationCohort:
    """Load the prompts and traits of the participants to whom `outcome` applies."""
    versions = get_all_protocol_versions(session, study.id)
    protocol = versions[max(versions)]
    name = normalise_column_name(outcome)
    require_known_name("outcome", name, protocol.outcomes)
    participants = list_participants(session, study.id)
    ineligible_codes = tuple(
        participant.code
        for participant in participants
        if name not in list_participant_outcomes(protocol, participant)
    )
    prompts = read_prompts_table(session, study.id, protocol.outcomes[name].questionnaire)
    prompts = prompts[~prompts["participant"].isin(ineligible_codes)]
    if prompts.empty:
        raise InputError(f"Nobody to whom '{outcome}' applies has had a prompt yet.")
    traits = _load_traits(session, study.id, protocol, participants)
    table = parse_plain_table(
        _to_text_cells(prompts),
        study.name,
        text_columns=prompts.select_dtypes(exclude="number").columns.tolist(),
    )
    versions_by_label = {str(number): version for number, version in versions.items()}
    return EvaluationCohort(table, protocol, versions_by_label, traits, ineligible_codes)


def _load_traits(
    session: Session, study_id: int, protocol: Protocol, participants: Sequence[Participant]
) -> pd.DataFrame:
    traits = pd.DataFrame(index=[participant.code for participant in participants])
    if protocol.groups:
        # As in the paper, participants with two diagnoses form a separate group.
        traits["groups"] = [
            "+".join(sorted(participant.groups)) or None for participant in participants
        ]
    for name, questionnaire in protocol.questionnaires.items():
        if questionnaire.schedule and questionnaire.schedule.at_start:
            prompts = read_prompts_table(session, study_id, name).dropna(subset="answered_at")
            items = [item for item in questionnaire.items if item in prompts]
            first_responses = prompts.drop_duplicates("participant")[["participant", *items]]
            traits = traits.join(
                parse_traits(_to_text_cells(first_responses)), suffixes=("", f"_{name}")
            )
    return traits


def _to_text_cells(table: pd.DataFrame) -> pd.DataFrame:
    """Convert to text cells as the table reader returns them, indexed by export line number."""
    return table.where(table.notna(), "").astype(str).set_axis(table.index + 2)
