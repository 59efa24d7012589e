"""Safety texts that Twilio reports undelivered for a temporary cause."""

import json

import pytest

from jitai.store import Alert, Message
from jitai.study.alerts.on_call import add_on_call_contact, remove_on_call_contact
from tests.support.fake_twilio_server import TwilioFault, assert_matches_specification
from tests.support.harness import CLINICIAN_PHONE, PHONE, on_both_databases

each_temporary_error = pytest.mark.parametrize("error_code", [30001, 30003, 30450])


def get_safety_texts(twilio):
    return [text for text in twilio.list_texts(PHONE) if "/help/" in text["Body"]]


def report_undelivered(twilio, text, error_code=30003):
    twilio.post_status(text, "undelivered", ErrorCode=str(error_code))


@each_temporary_error
@pytest.mark.parametrize("recipient", [PHONE, CLINICIAN_PHONE])
def test_a_temporary_error_is_retried_once_per_failure(study, twilio, recipient, error_code):
    study.answer_next_prompt(unsafe=True)
    failed_text, initial_count = twilio.list_texts(recipient)[-1], len(twilio.list_texts(recipient))
    for _ in range(3):
        report_undelivered(twilio, failed_text, error_code)
        study.advance_time_and_run_jobs(seconds=30)

    retries = twilio.list_texts(recipient)[initial_count:]
    assert [text["Body"] for text in retries] == [failed_text["Body"]]


@on_both_databases
def test_a_safety_text_is_retried_until_it_expires(study, twilio):
    study.answer_next_prompt(unsafe=True)
    twilio.post_reply(CLINICIAN_PHONE, "OK")
    for _ in range(14):
        report_undelivered(twilio, get_safety_texts(twilio)[-1])
        study.advance_time_and_run_jobs(minutes=5)

    expires_at = study.list_rows(Message, Message.kind == "safety")[0].expires_at
    assert 0 <= (expires_at - get_safety_texts(twilio)[-1]["at"]).total_seconds() <= 300
    alerts = study.list_rows(Alert, Alert.kind == "delivery")
    assert ["being retried" in alert.detail for alert in alerts] == [True, False]


def test_a_temporary_error_found_by_polling_is_retried(study, twilio):
    study.answer_next_prompt(unsafe=True)
    get_safety_texts(twilio)[0].update(status="undelivered", error_code=30450)
    for _ in range(2):
        study.advance_time_and_run_jobs(minutes=1)

    assert len(get_safety_texts(twilio)) == 2


@pytest.mark.parametrize(("status", "error_code"), [(400, 30450), (400, 30001), (401, 20003)])
def test_a_request_refused_for_a_temporary_cause_is_retried(study, twilio, status, error_code):
    token = study.advance_to_next_prompt()
    twilio.faults.extend([TwilioFault(status, error_code)] * 3)
    study.submit_answers(token, unsafe=True)
    study.advance_time_and_run_jobs(seconds=5)
    study.advance_time_and_run_jobs(seconds=1)

    assert (len(get_safety_texts(twilio)), len(twilio.list_texts(CLINICIAN_PHONE))) == (1, 1)


def test_permanent_errors_and_other_texts_are_not_retried(study, twilio):
    study.answer_next_prompt(craving=75, unsafe=True)
    for text in twilio.list_texts(PHONE):
        report_undelivered(twilio, text, 30005 if "/help/" in text["Body"] else 30003)
    study.advance_time_and_run_jobs(minutes=1)

    assert len(twilio.list_texts(PHONE)) == 3


@pytest.mark.parametrize("event", ["acknowledged first", "acknowledged later", "removed"])
def test_a_text_to_staff_is_not_retried_once_it_is_obsolete(study, twilio, event):
    study.answer_next_prompt(unsafe=True)
    add_on_call_contact(study.context, study.id, "Second", "+12025550191")
    if event == "acknowledged first":
        twilio.post_reply(CLINICIAN_PHONE, "OK")
    if event == "removed":
        remove_on_call_contact(study.context, study.id, "First")
    report_undelivered(twilio, twilio.list_texts(CLINICIAN_PHONE)[0])
    if event == "acknowledged later":
        twilio.post_reply(CLINICIAN_PHONE, "OK")
    study.advance_time_and_run_jobs(minutes=1)

    assert len(twilio.list_texts(CLINICIAN_PHONE)) == 1


def test_only_safety_texts_skip_the_risk_check(study, twilio, shared_directory):
    study.answer_next_prompt(craving=75, unsafe=True)
    twilio.post_reply(PHONE, "Help me")
    study.advance_time_and_run_jobs(seconds=1)

    kinds = {message.provider_id: message.kind for message in study.list_rows(Message)}
    assert {(kinds[text["sid"]], text.get("RiskCheck")) for text in twilio.list_texts()} == {
        *(("alert", "disable"), ("safety", "disable"), ("auto_reply", "disable")),
        *(("prompt", None), ("support", None)),
    }
    specification = json.loads(
        (shared_directory / "twilio_messages_calls.openapi.json").read_text()
    )
    for exchange in twilio.exchanges:
        assert_matches_specification(exchange, specification)
