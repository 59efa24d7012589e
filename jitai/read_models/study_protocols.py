"""Loads protocols where no authenticated participant or staff member determines the study."""

from sqlmodel import Session, col, select

from jitai.protocol import Protocol
from jitai.store import Study
from jitai.study.lookup import get_current_protocol, get_translated_protocol


def load_current_protocols(session: Session, limit: int | None = None) -> dict[int, Protocol]:
    """Return the current protocols of the `limit` newest studies, by study ID, newest first."""
    query = select(Study.id).order_by(col(Study.id).desc()).limit(limit)
    study_ids = session.exec(query).all()
    return {study_id: get_current_protocol(session, study_id)[1] for study_id in study_ids}


def find_translated_protocol(session: Session, study_id: int, language: str) -> Protocol | None:
    """Return the study's current protocol in `language`, or None if the study does not exist."""
    if session.get(Study, study_id) is None:
        return None
    return get_translated_protocol(session, study_id, language)
