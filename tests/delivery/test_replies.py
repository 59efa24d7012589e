"""Inbound texts and calls: opt-out, opt-in, automatic replies, and polling after an outage."""

import json
from datetime import timedelta

import pytest

from jitai.delivery.inbound_polling import poll_inbound_messages
from jitai.responses.submission import submit_response
from jitai.store import Alert, Message, OptOut, ParticipantReply
from tests.support.fake_twilio_server import (
    TwilioFault,
    assert_matches_specification,
    build_reply_form,
)
from tests.support.harness import CALM_ANSWERS, CLINICIAN_PHONE, PHONE


@pytest.mark.parametrize(
    ("body", "extra_fields"),
    [(" Stop ", {}), ("unsubscribe", {}), ("QUIT.", {}), ("Stoppen", {"OptOutType": "STOP"})],
)
def test_opt_out_cancels_queued_messages_and_opt_in_resumes_sending(
    study, twilio, body, extra_fields
):
    submit_response(study.context, study.advance_to_next_prompt(), CALM_ANSWERS | {"craving": 75})
    twilio.post_reply(PHONE, body, **extra_fields)
    study.advance_to_next_prompt()
    assert (len(twilio.list_texts()), study.list_rows(Message)[-1].status) == (1, "cancelled")

    twilio.post_reply(PHONE, "START")
    study.advance_to_next_prompt()
    assert len(twilio.list_texts()) == 2
    assert [alert.detail.split(".")[0] for alert in study.list_rows(Alert)] == [
        *("Replied STOP", "Replied START")
    ]


def test_a_repeated_webhook_does_not_undo_a_later_one(study, twilio):
    for sid, body in [("SM1", "STOP"), ("SM2", "START"), ("SM3", "STOP"), ("SM2", "START")]:
        twilio.post_reply(PHONE, body, sid)

    assert study.advance_to_next_prompt() is None


def test_opt_out_applies_to_every_study(study, twilio, start_study):
    other_study = start_study(study="other")
    other_study.enrol_participant("q1", phone=PHONE)
    twilio.post_reply(PHONE, "STOP")

    assert other_study.advance_to_next_prompt() is None


def test_an_opt_out_error_from_twilio_stops_sending(study, twilio):
    twilio.faults.append(TwilioFault(400, 21610))
    study.advance_to_next_prompt()
    study.advance_to_next_prompt()

    assert (len(twilio.exchanges), study.list_rows(Alert)[0].kind) == (1, "opt_out")


@pytest.mark.parametrize("body", ["I can't stop <b>", "HELP", "yes", ""])
def test_an_unrecognised_reply_creates_an_alert_and_one_automatic_reply(study, twilio, body):
    for _ in range(2):
        twilio.post_reply(PHONE, body, sid="SM1")
    study.advance_time_and_run_jobs()

    (auto_reply,) = twilio.list_texts(PHONE)
    assert (
        auto_reply["Body"] == "Nobody watches this number all the time. Call 0800 123 at any hour."
    )
    assert (
        [alert.kind for alert in study.list_rows(Alert)],
        len(twilio.list_calls(CLINICIAN_PHONE)),
    ) == (
        ["reply"],
        1,
    )
    replies = study.create_api_client().get(f"{study.api}/participants/p1/replies").json()
    assert [reply["body"] for reply in replies] == [body]


def test_automatic_replies_are_rate_limited(study, twilio):
    for _ in range(10):
        twilio.post_reply(PHONE, "I am driving")
        study.advance_time_and_run_jobs(seconds=5)

    assert len(twilio.list_texts(PHONE)) == 3


def test_the_latest_alert_shows_the_current_opt_out_state(study, twilio):
    for body in ("STOP", "START", "STOP", "STOP"):
        twilio.post_reply(PHONE, body)

    assert [alert.detail.split(".")[0] for alert in study.list_rows(Alert)] == [
        *("Replied STOP", "Replied START", "Replied STOP")
    ]


def advance_and_poll(study, **duration):
    study.now += timedelta(**duration)
    poll_inbound_messages(study.context, study.sender)
    study.advance_time_and_run_jobs()


def test_a_reply_received_during_an_outage_is_processed_once(study, twilio):
    advance_and_poll(study)
    text = twilio.record_inbound(PHONE, "I need help")
    for _ in range(2):
        advance_and_poll(study, minutes=5)
    twilio.post_webhook(twilio.reply_url, build_reply_form(text))

    assert [reply.received_at for reply in study.list_rows(ParticipantReply)] == [text["at"]]
    assert "participant p1 needs attention" in twilio.list_texts(CLINICIAN_PHONE)[0]["Body"]
    assert len(twilio.list_texts(PHONE)) == 1


def test_a_long_outage_creates_alerts_but_no_stale_automatic_reply(study, twilio):
    advance_and_poll(study)
    twilio.record_inbound(PHONE, "I need help")
    twilio.record_inbound(PHONE)
    twilio.faults.append(TwilioFault(503))
    advance_and_poll(study, days=5)  # This poll fails, so the next covers the same period.
    advance_and_poll(study, minutes=1)

    assert {"reply", "support_request"} <= {alert.kind for alert in study.list_rows(Alert)}
    assert not study.list_rows(Message, Message.kind == "auto_reply")


@pytest.mark.parametrize(
    ("polled_bodies", "webhook_bodies", "expected_opt_out"),
    [
        (["STOP"], [], True),
        (["STOP", "START"], [], False),
        (["STOP"], ["START"], False),
        (["START"], ["STOP"], True),
        (["STOP"], ["Sorry"], True),
    ],
)
def test_the_latest_keyword_applies_whichever_webhook_was_lost(
    study, twilio, polled_bodies, webhook_bodies, expected_opt_out
):
    for body in polled_bodies:
        twilio.record_inbound(PHONE, body)
    study.now += timedelta(minutes=1)
    for body in webhook_bodies:
        twilio.post_reply(PHONE, body)
    for _ in range(2):
        advance_and_poll(study, minutes=1)

    assert bool(study.list_rows(OptOut)) == expected_opt_out


def test_messages_from_long_before_the_first_poll_are_ignored(study, twilio):
    twilio.record_inbound(PHONE, "STOP")
    advance_and_poll(study, hours=3)

    assert not study.list_rows(OptOut)


def test_inbound_polling_conforms_to_twilios_specification(study, twilio, shared_directory):
    specification = json.loads(
        (shared_directory / "twilio_messages_calls.openapi.json").read_text()
    )
    twilio.record_inbound(PHONE, "Hello")
    twilio.record_inbound(PHONE)
    poll_inbound_messages(study.context, study.sender)

    assert len(twilio.exchanges) == 2
    for exchange in twilio.exchanges:
        assert_matches_specification(exchange, specification)


def test_a_calling_participant_hears_the_crisis_line_and_staff_are_alerted(study, twilio):
    spoken_text = twilio.post_inbound_call(PHONE).spoken_text
    advance_and_poll(study, minutes=1)

    assert "Call 0800 123 at any hour." in spoken_text
    assert [alert.detail for alert in study.list_rows(Alert)] == ["Rang the study's number."]
    assert len(twilio.list_calls(CLINICIAN_PHONE)) == 1


@pytest.mark.parametrize("caller", ["+12025550177", "anonymous", ""])
def test_an_unknown_caller_learns_nothing_about_the_study(study, twilio, caller):
    assert twilio.post_inbound_call(caller).spoken_text.startswith(
        "This number does not take calls."
    )
    assert not study.list_rows(Alert)
