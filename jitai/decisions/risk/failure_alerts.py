"""Creates staff alerts for models that failed to predict."""

from collections.abc import Mapping
from datetime import datetime

from sqlmodel import Session

from jitai.study.alerts.codes import AlertCode
from jitai.study.alerts.creation import create_alert


def create_model_failure_alerts(
    session: Session, study_id: int, outcome: str, failures: Mapping[str, str], now: datetime
) -> None:
    """Create a deduplicated alert for each entry of `failures`, which maps models to errors."""
    for model, failure in failures.items():
        detail = f"The model {model} of {outcome} gave no risk: {failure}."
        create_alert(
            session,
            study_id,
            AlertCode.PREDICTION_FAILED,
            detail,
            now,
            deduplication_key=f"{model}:{outcome}:{failure}",
        )
