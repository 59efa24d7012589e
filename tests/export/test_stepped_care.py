"""Tests the export of treatment outcomes and stepped-care recommendations."""

import pandas as pd

from jitai.export.frames import read_study
from jitai.stepped_care.treatment_outcomes import enter_treatment_outcomes
from tests.support.stepped_care_study import (
    enrol_with_responses,
    fit_external_prognosis,
    start_stepped_study,
    store_and_attach_prognosis,
)

TREATED_INTAKE = [{"days": 12, "treated": True}]
TABLES = ["treatment_outcomes", "recommendations"]


def test_outcomes_and_steps_are_exported_without_names_or_notes(start_study, database_url):
    study = start_stepped_study(start_study)
    enrol_with_responses(study, "well", [{"craving": 5}] * 7, intake=TREATED_INTAKE)
    enrol_with_responses(study, "unwell", [{"craving": 95}] * 7, intake=TREATED_INTAKE)
    store_and_attach_prognosis(study, fit_external_prognosis())
    study.advance_time_and_run_jobs(days=7, hours=12)
    staff = study.create_api_client("clinician")
    recommendations = {
        recommendation["participant"]: recommendation
        for recommendation in staff.get(f"{study.api}/recommendations").json()
    }
    url = (
        f"{study.api}/participants/unwell/recommendations/{recommendations['unwell']['id']}/accept"
    )
    assert staff.post(url, json={"note": "Private"}).is_success
    enter_treatment_outcomes(study.context, study.id, "remission", {"well": 1}, "Private")

    outcomes, steps = read_study(database_url, tables=TABLES).values()
    remission = outcomes.query("name == 'remission'").set_index("participant")
    assert remission.loc["well", ["value", "source"]].tolist() == [1, "staff"]
    assert pd.isna(remission.at["unwell", "value"])
    steps = steps.set_index("participant")
    assert steps["status"].to_dict() == {"unwell": "accepted", "well": "pending"}
    assert steps["chance"].to_dict() == {
        code: recommendation["chance"] for code, recommendation in recommendations.items()
    }
    assert steps.at["unwell", "answered_utc"] == study.now
    assert "Private" not in outcomes.to_csv() + steps.to_csv()

    shared = read_study(database_url, tables=TABLES, share=True)["recommendations"]
    assert not set(shared["participant"]) & set(recommendations)
    assert (shared["made_utc"] < study.now - pd.Timedelta(weeks=25)).all()
    assert (shared["known_on"] < (study.now - pd.Timedelta(weeks=25)).date()).all()
