"""Loads the data for the page that the link in an alert's text message opens."""

from dataclasses import dataclass

from sqlmodel import Session

from jitai.context.application import ApplicationContext
from jitai.store import Alert, Participant, Study
from jitai.study.alerts.acknowledgement import verify_alert_link


@dataclass(frozen=True)
class AlertLinkTarget:
    """An alert, with the identifiers that locate its participant in the console."""

    alert: Alert
    study_name: str
    participant_code: str


def load_alert_link_target(
    context: ApplicationContext, session: Session, alert_id: int, on_call_id: int, signature: str
) -> AlertLinkTarget:
    """Load the alert of a signed link.

    Raises NotFoundError if `signature` is invalid or the recipient is no longer on call.
    """
    alert, _ = verify_alert_link(context, session, alert_id, on_call_id, signature)
    participant = session.get_one(Participant, alert.participant_id)
    return AlertLinkTarget(alert, session.get_one(Study, alert.study_id).name, participant.code)
