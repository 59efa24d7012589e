"""Items and alert helpers for tests of submitted check-ins."""

from jitai.store import Alert
from jitai.study.alerts.resolution import resolve_alert

PURGED_ITEM = {
    "type": "multiple_choice",
    "text": "Any of these?",
    "options": {"vomited": "Vomited", "fasted": "Fasted", "none": "None of these"},
}


def list_open_alerts(study):
    return [
        alert for alert in study.list_rows(Alert, Alert.kind == "safety") if not alert.resolved_at
    ]


def resolve_alerts(study):
    for alert in list_open_alerts(study):
        resolve_alert(study.context, study.id, alert.id, "clinician")
