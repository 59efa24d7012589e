"""Twilio's Message Redaction, which empties listed bodies and masks listed phone numbers."""

import pytest

from jitai.delivery.inbound_polling import poll_inbound_messages
from jitai.store import Alert, Message, OptOut, ParticipantReply
from tests.support.fake_twilio_server import TwilioFault, build_reply_form
from tests.support.harness import CLINICIAN_PHONE, PHONE, on_both_databases

MASKED_PHONE = f"{PHONE[:-4]}XXXX"


def poll_twilio(study):
    poll_inbound_messages(study.context, study.sender)
    study.advance_time_and_run_jobs(seconds=1)


@on_both_databases
@pytest.mark.parametrize(
    ("sender", "body"), [(PHONE, ""), (MASKED_PHONE, "I need help"), (MASKED_PHONE, "")]
)
def test_a_redacted_text_alerts_staff_once_and_is_not_answered(study, twilio, sender, body):
    twilio.record_inbound(sender, body)
    poll_twilio(study)
    twilio.post_reply(CLINICIAN_PHONE, "OK")
    poll_twilio(study)

    (alert,) = study.list_rows(Alert)
    assert (alert.participant_id, "redacted" in alert.detail) == (1, True)
    assert (
        len(twilio.list_calls(CLINICIAN_PHONE)),
        twilio.list_texts(PHONE),
        study.list_rows(ParticipantReply),
    ) == (1, [], [])


def test_a_masked_sender_concerns_only_participants_with_that_prefix(study, twilio):
    study.enrol_participant("same-prefix")
    study.enrol_participant("other-prefix", phone="+12025560100")
    twilio.record_inbound(MASKED_PHONE, "STOP")
    poll_twilio(study)

    assert sorted(alert.participant_id for alert in study.list_rows(Alert)) == [1, 2]
    assert not study.list_rows(OptOut)


def test_a_late_webhook_with_the_full_text_is_processed(study, twilio):
    text = twilio.record_inbound(MASKED_PHONE, "")
    poll_twilio(study)
    twilio.post_webhook(twilio.reply_url, build_reply_form(text) | {"From": PHONE, "Body": "STOP"})

    assert len(study.list_rows(OptOut)) == 1


def test_a_text_redacted_after_its_webhook_is_ignored(study, twilio):
    twilio.post_reply(PHONE, "STOP")
    twilio.inbound_messages[0].update(From=MASKED_PHONE, Body="")
    poll_twilio(study)

    assert [alert.kind for alert in study.list_rows(Alert)] == ["opt_out"]


@pytest.mark.parametrize("redacted_fields", [{"Body": ""}, {"To": MASKED_PHONE}])
def test_a_text_that_redaction_hides_is_not_sent_twice(study, twilio, redacted_fields):
    token = study.advance_to_next_prompt()
    twilio.faults.append(TwilioFault(500, accepted=True))
    study.submit_answers(token, craving=75)
    for text in twilio.list_texts():
        text.update(redacted_fields)
    for _ in range(6):
        study.advance_time_and_run_jobs(minutes=1)
    assert len(twilio.list_texts()) == 2

    study.advance_time_and_run_jobs(hours=2)
    assert "support text may not have arrived" in study.list_rows(Alert)[0].detail


def test_a_text_is_resent_if_every_redacted_text_belongs_to_another_message(study, twilio):
    token = study.advance_to_next_prompt()
    twilio.list_texts()[0]["Body"] = ""
    twilio.faults.append(TwilioFault(500))
    study.submit_answers(token, craving=75)
    for _ in range(5):
        study.advance_time_and_run_jobs(minutes=1)

    assert study.list_rows(Message, Message.kind == "support")[0].status == "sent"
    assert len(twilio.list_texts()) == 2
