"""A number that was removed from the on-call list cannot end an escalation."""

import re

import pytest

from jitai.store import Alert
from jitai.study.alerts.acknowledgement import NOT_ON_CALL
from jitai.study.alerts.on_call import add_on_call_contact, remove_on_call_contact
from tests.support.harness import CLINICIAN_PHONE, on_both_databases

SECOND_PHONE, THIRD_PHONE, REPLACEMENT_PHONE = "+12025550191", "+12025550192", "+12025550193"


@pytest.fixture(autouse=True)
def _send_alert_to_first_clinician(study, twilio):
    add_on_call_contact(study.context, study.id, "Second", SECOND_PHONE)
    add_on_call_contact(study.context, study.id, "Third", THIRD_PHONE)
    study.submit_answers(study.advance_to_next_prompt(), unsafe=True)


def send_reply(study, twilio):
    twilio.post_reply(CLINICIAN_PHONE, "OK 1")
    study.advance_time_and_run_jobs(seconds=1)
    return twilio.list_texts(CLINICIAN_PHONE)[-1]["Body"]


def submit_link(study, twilio):
    return twilio.client.post(
        re.search(r"/a/\S+", twilio.list_texts(CLINICIAN_PHONE)[0]["Body"])[0]
    ).text


def press_key(study, twilio):
    return twilio.answer_call(twilio.list_calls(CLINICIAN_PHONE)[0]).press_key("1").spoken_text


def remove_entry(study):
    remove_on_call_contact(study.context, study.id, "First")


def replace_number(study):
    add_on_call_contact(study.context, study.id, "First", REPLACEMENT_PHONE)


def list_called_numbers(twilio):
    return [call["To"] for call in twilio.list_calls()]


@pytest.mark.parametrize("acknowledge", [send_reply, submit_link, press_key])
@pytest.mark.parametrize(
    ("change", "successor"), [(remove_entry, SECOND_PHONE), (replace_number, REPLACEMENT_PHONE)]
)
def test_the_former_number_is_refused_and_its_successor_is_called(
    study, twilio, acknowledge, change, successor
):
    change(study)
    assert "not on the on-call list" in acknowledge(study, twilio)
    study.advance_time_and_run_jobs(seconds=1)

    assert study.list_rows(Alert)[0].acknowledged_at is None
    assert list_called_numbers(twilio) == [CLINICIAN_PHONE, successor]


@pytest.mark.parametrize("acknowledge", [send_reply, submit_link, press_key])
def test_a_clinician_who_is_added_again_can_acknowledge(study, twilio, acknowledge):
    remove_entry(study)
    add_on_call_contact(study.context, study.id, "First", CLINICIAN_PHONE)

    assert acknowledge(study, twilio) != NOT_ON_CALL
    assert study.list_rows(Alert)[0].acknowledged_by == "First"


@on_both_databases
def test_removing_an_earlier_clinician_skips_nobody(study, twilio):
    study.advance_time_and_run_jobs(minutes=5)
    remove_entry(study)
    study.advance_time_and_run_jobs(minutes=5)

    assert list_called_numbers(twilio) == [CLINICIAN_PHONE, SECOND_PHONE, THIRD_PHONE]
