"""Prompt links: previews, closed prompts, and partial, late and delayed responses."""

import pytest

from jitai.export.frames import read_study
from jitai.store import Alert, Decision, Message, Prompt, Response
from tests.support.harness import CALM_ANSWERS


def post_answers(study, token, answers, **metadata):
    return study.create_client().post(f"/p/{token}/answers", json={"answers": answers, **metadata})


def read_export_tables(study):
    return read_study(tables=["prompts", "timing"])


def test_a_link_preview_does_not_open_a_prompt_and_a_completed_prompt_hides_its_answers(study):
    client, link = study.create_client(), f"/p/{study.advance_to_next_prompt()}"
    assert [client.request(method, link).status_code for method in ("HEAD", "GET")] == [200, 200]
    assert study.list_rows(Prompt)[0].opened_at is None

    client.post(link, data={"note": "a marker"})
    assert "Already answered" in client.get(link).text
    assert "a marker" not in client.get(link).text
    assert client.get("/p/guess").status_code == 404


def test_an_invalid_form_is_redisplayed_with_its_values_and_error(study):
    rejection = study.create_client().post(
        f"/p/{study.advance_to_next_prompt()}", data={"craving": 400, "note": "<kept>"}
    )

    assert rejection.status_code == 422
    assert "at most 100" in rejection.text
    assert "&lt;kept&gt;" in rejection.text


def test_the_deadline_and_recall_period_are_shown_in_local_time(start_study):
    study = start_study()
    study.enrol_participant("p1", timezone="Asia/Kolkata")
    token = study.advance_to_next_prompt()
    study.advance_time_and_run_jobs(minutes=10)
    study.submit_answers(token, CALM_ANSWERS)
    link = f"/p/{study.advance_to_next_prompt()}"

    text = study.create_client().get(link).text
    assert "since 09:10?" in text
    assert "until 16:00" in text
    study.advance_time_and_run_jobs(minutes=241)
    assert "has closed" in study.create_client().get(link).text


def test_an_old_link_leads_to_the_open_prompt_until_the_personal_link_is_renewed(study):
    old_token, client = study.advance_to_next_prompt(), study.create_client()
    new_token = study.advance_to_next_prompt()
    study.advance_time_and_run_jobs(minutes=1)
    assert f'href="/p/{new_token}"' in client.get(f"/p/{old_token}").text

    study.create_api_client().post(f"{study.api}/participants/p1/link")
    assert study.advance_to_next_prompt() not in client.get(f"/p/{old_token}").text


def test_a_partial_response_is_stored_but_triggers_no_decision_until_completed(study):
    token = study.advance_to_next_prompt()
    post_answers(study, token, {"craving": 95, "note": "a marker"}, partial=True)
    assert read_export_tables(study)["prompts"][["status", "craving"]].values.tolist() == [
        ["partial", 95]
    ]
    assert not study.list_rows(Decision)
    assert "a marker" not in study.create_client().get(f"/p/{token}").text

    assert post_answers(study, token, {"craving": 80}, seconds={"craving": 2.54, "x": 1}).json()[
        "complete"
    ]
    post_answers(study, token, {"craving": 1}, partial=True)
    assert [(response.answers, response.partial) for response in study.list_rows(Response)] == [
        ({"craving": 80}, False)
    ]
    assert [decision.action for decision in study.list_rows(Decision)] == ["text"]
    assert read_export_tables(study)["timing_prompts"]["craving"].tolist() == [2.5]


def test_a_safety_rule_alerts_once_however_often_its_answer_is_posted(study):
    token = study.advance_to_next_prompt()
    study.advance_time_and_run_jobs(hours=9)
    for partial in (True, True, False, False):
        assert post_answers(study, token, {"unsafe": "yes"}, partial=partial).json()["needsHelp"]
        assert len(study.list_rows(Alert, Alert.kind == "safety")) == 1
    assert len(study.list_rows(Message, Message.kind == "safety")) == 1


def test_a_safety_rule_alerts_despite_an_invalid_answer_or_an_earlier_submission(study):
    rejection = study.create_client().post(
        f"/p/{study.advance_to_next_prompt()}", data={"craving": 400, "unsafe": "yes"}
    )
    assert rejection.status_code == 422
    assert "tel:0800123" in rejection.text.partition("</form>")[0]
    assert study.list_rows(Response)[0].partial

    token = study.advance_to_next_prompt()
    study.submit_answers(token)
    post_answers(study, token, {"unsafe": "yes"}, partial=True)
    assert len(study.list_rows(Alert, Alert.kind == "safety")) == 2
    assert study.list_rows(Response)[1].answers == CALM_ANSWERS


@pytest.mark.parametrize(
    ("received_minute", "start_age_minutes", "answer_age_minutes", "expected_minute", "is_late"),
    [
        (250, 25, 20, 230, False),  # It was finished before the prompt closed at minute 240.
        (290, 55, 30, 260, False),  # It was started in time, and finished in the grace period.
        (290, 40, 30, 260, True),  # It was started after the prompt closed.
        (600, 595, 590, 480, True),  # The reported age is clamped to two hours.
        (30, 900, 900, 0, False),  # The answer time is clamped to the prompt's send time.
    ],
)
def test_lateness_of_an_offline_response_uses_its_clamped_client_timestamps(
    start_study, received_minute, start_age_minutes, answer_age_minutes, expected_minute, is_late
):
    study = start_study(questionnaires__momentary__schedule__times=["09:00"])
    study.enrol_participant("p1")
    token = study.advance_to_next_prompt()
    study.advance_time_and_run_jobs(minutes=received_minute)
    post_answers(
        study,
        token,
        CALM_ANSWERS,
        started_ago=start_age_minutes * 60,
        answered_ago=answer_age_minutes * 60,
    )

    (response,) = study.list_rows(Response)
    assert (
        response.answered_at - study.list_rows(Prompt)[0].sent_at
    ).seconds == expected_minute * 60
    assert (response.late, response.received_at) == (is_late, study.now)


@pytest.mark.parametrize(
    ("time", "age_minutes", "reason"),
    [("22:20", 0, None), ("22:20", 15, "quiet_hours"), ("12:00", 15, "stale_answer")],
)
def test_support_never_follows_a_stale_answer(start_study, time, age_minutes, reason):
    study = start_study(questionnaires__momentary__schedule__times=[time])
    study.enrol_participant("p1")
    token = study.advance_to_next_prompt()
    study.advance_time_and_run_jobs(minutes=20)
    post_answers(study, token, {"craving": 80}, answered_ago=age_minutes * 60)

    assert study.list_rows(Decision)[0].reasons.get("text") == reason
    assert bool(study.list_rows(Message, Message.kind == "support")) == (reason is None)


def test_relative_day_names_change_at_midnight(study):
    for _ in range(5):
        link = f"/p/{study.advance_to_next_prompt()}"
    assert "until 02:20 tomorrow," in study.create_client().get(link).text

    study.advance_time_and_run_jobs(hours=2)
    text = study.create_client().get(link).text
    assert "until 02:20," in text
    assert "since 18:00 yesterday?" in text
