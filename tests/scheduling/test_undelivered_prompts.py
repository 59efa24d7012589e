"""Prompts whose text was not delivered."""

from datetime import timedelta

import pytest

from jitai.delivery.reconciliation import reconcile_messages
from jitai.delivery.sending import send_due_messages
from jitai.store import Prompt
from jitai.study.alerts.on_call import add_on_call_contact
from jitai.study.participants.contact import change_phone
from tests.support.fake_twilio_server import StudyTwilioServer, TwilioFault
from tests.support.harness import CLINICIAN_PHONE, PHONE

UNDELIVERED_STATUS = {"status": "undelivered", "ErrorCode": "30003"}
INTAKE = {
    "items": ["craving"],
    "schedule": {"at_start": True, "times": ["15:00"]},
    "expires_after": "2 days",
}


def advance_hours(study, count):
    for _ in range(count):
        study.advance_time_and_run_jobs(hours=1)


@pytest.mark.parametrize("failure", ["refused", "undelivered", "rate limited"])
def test_an_undelivered_prompt_expires_and_is_not_counted_as_missed(study, twilio, failure):
    twilio.faults.extend(
        {"refused": [TwilioFault(400, 21211)], "rate limited": [TwilioFault(429)]}.get(failure, [])
    )
    study.advance_to_next_prompt()
    if failure == "undelivered":
        twilio.post_status(twilio.list_texts()[0], **UNDELIVERED_STATUS)
    study.advance_time_and_run_jobs(minutes=11)
    assert study.list_rows(Prompt)[0].status == "sent"  # The personal page still links to it.

    study.advance_to_next_prompt()
    advance_hours(study, 1)
    first, second = study.list_rows(Prompt)[:2]
    assert [first.status, first.sent_at, second.status] == ["expired", None, "sent"]
    assert len(twilio.list_texts()) == 1 + (failure == "undelivered")


def test_a_prompt_counts_as_sent_if_its_reminder_arrived(study, twilio):
    study.edit_protocol(questionnaires__momentary__reminders=["30 minutes"])
    twilio.faults.append(TwilioFault(400, 21211))
    study.advance_to_next_prompt()
    study.advance_time_and_run_jobs(minutes=30)
    advance_hours(study, 5)

    assert study.list_rows(Prompt)[0].status == "sent"


@pytest.fixture
def intake_setup(start_study):
    """Yield a study whose intake text was just sent, two days before the other prompts begin."""
    first_burst = {"questionnaires__momentary__schedule__bursts__weekdays": ["sun"]}
    study = start_study(questionnaires__intake=INTAKE, **first_burst)
    add_on_call_contact(study.context, study.id, "First", CLINICIAN_PHONE)
    study.enrol_participant("p1")
    with StudyTwilioServer(study) as twilio:
        study.advance_to_next_prompt()
        yield study, twilio


def test_an_intake_is_resent_with_exponential_backoff_outside_quiet_hours(intake_setup):
    study, twilio = intake_setup
    for _ in range(50):
        twilio.post_status(twilio.list_texts()[-1], **UNDELIVERED_STATUS)
        study.now += timedelta(hours=1)
        reconcile_messages(study.context, study.sender)
        send_due_messages(study.context, study.sender)

    times = [f"{text['at']:%a %H}" for text in twilio.list_texts(PHONE)]
    assert times == ["Thu 15", "Thu 16", "Thu 18", "Thu 22", "Fri 08", "Sat 08"]
    assert len({text["Body"] for text in twilio.list_texts(PHONE)}) == 1


def test_a_corrected_number_receives_the_intake_with_a_valid_link(intake_setup):
    study, twilio = intake_setup
    twilio.post_status(twilio.list_texts()[0], **UNDELIVERED_STATUS)
    change_phone(study.context, study.id, "p1", "+12025550155")
    advance_hours(study, 3)

    assert sum("/p/" in text["Body"] for text in twilio.list_texts("+12025550155")) == 1
    assert study.submit_answers(study.get_latest_token("p"), {"craving": 10}).complete


@pytest.mark.parametrize("next_event", ["arrives", "STOP"])
def test_resending_stops_after_delivery_or_opt_out(intake_setup, next_event):
    study, twilio = intake_setup
    twilio.post_status(twilio.list_texts()[0], **UNDELIVERED_STATUS)
    if next_event == "STOP":
        twilio.post_reply(PHONE, "STOP")
    advance_hours(study, 6)

    assert len(twilio.list_texts(PHONE)) == (2 if next_event == "arrives" else 1)
