"""Layouts with one time series keep the rows of a renamed or replaced questionnaire."""

import pytest

from jitai.export.frames import read_study
from jitai.operations.protocol_versions.application import apply_protocol
from tests.support.harness import BINGE_ANSWERS, CALM_ANSWERS, on_both_databases

LAYOUT_TABLES = [("openesm", "trial_ts"), ("mlvar", "mlvar"), ("esmtools", "esmtools")]


def rename_questionnaire(study, old_name, new_name):
    study.source = study.source.replace(f"  {old_name}:", f"  {new_name}:")
    apply_protocol(study.context, study.source)
    study.advance_time_and_run_jobs()


@on_both_databases
def test_a_renamed_questionnaire_is_one_time_series(study):
    study.answer_next_prompt(BINGE_ANSWERS, craving=1)
    for craving, names in enumerate([("momentary", "daily"), ("daily", "diary")], start=2):
        rename_questionnaire(study, *names)
        study.answer_next_prompt(CALM_ANSWERS, craving=craving)

    for layout, table_name in LAYOUT_TABLES:
        tables = read_study(layout=layout)
        assert len(tables) == 2
        assert tables[table_name]["craving"].tolist() == [1, 2, 3]
        assert tables[table_name]["binge"].tolist() == [1, 0, 0]
    assert read_study(layout="mlvar")["mlvar"]["hours"].tolist() == [0, 3, 6]
    assert read_study(layout="esmtools")["esmtools"]["obsno"].tolist() == [1, 2, 3]
    assert read_study()["prompts_momentary"]["craving"].tolist() == [1]


def test_a_former_name_can_be_used_again(study):
    study.answer_next_prompt(craving=1)
    for craving, names in enumerate([("momentary", "daily"), ("daily", "momentary")], start=2):
        rename_questionnaire(study, *names)
        study.answer_next_prompt(craving=craving)

    assert read_study(layout="mlvar")["mlvar"]["craving"].tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("layout", "expected_table"),
    [
        ("openesm", "trial_momentary_ts"),
        ("mlvar", "mlvar_momentary"),
        ("esmtools", "esmtools_momentary"),
    ],
)
def test_a_replaced_questionnaire_gets_its_own_table(study, layout, expected_table):
    study.answer_next_prompt(craving=1)
    schedule = {"bursts": {"length": "1 week"}, "times": ["20:00"]}
    evening = {"items": ["craving", "drank", "units", "unsafe", "note"], "schedule": schedule}
    study.edit_protocol(questionnaires__evening=evening)
    study.edit_protocol(questionnaires={"evening": evening})

    assert read_study(layout=layout)[expected_table]["craving"].tolist() == [1]
    assert expected_table not in read_study(layout=layout, questionnaire="evening")
