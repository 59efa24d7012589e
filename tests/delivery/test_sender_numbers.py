"""Short codes, toll-free numbers, and a separate number for calls."""

import pytest

from jitai.core.errors import InputError
from jitai.core.settings import TwilioSettings, load_settings
from jitai.delivery.channels.twilio import TwilioSender
from jitai.delivery.inbound_polling import poll_inbound_messages
from jitai.store import Alert, OptOut, ParticipantReply
from tests.support.fake_twilio_server import (
    ACCOUNT_SID,
    AUTH_TOKEN,
    FROM_NUMBER,
    SHORT_CODE,
    TOLL_FREE_NUMBER,
    VOICE_NUMBER,
    TwilioFault,
)
from tests.support.harness import PHONE

each_text_sender = pytest.mark.parametrize("from_number", [SHORT_CODE, FROM_NUMBER])


@pytest.fixture
def load_twilio_settings(monkeypatch):
    def load_from_environment(**variables):
        for name, value in {
            "ACCOUNT_SID": ACCOUNT_SID,
            "AUTH_TOKEN": AUTH_TOKEN,
            **variables,
        }.items():
            monkeypatch.setenv(f"TWILIO_{name}", value)
        return load_settings(TwilioSettings)

    return load_from_environment


@pytest.mark.parametrize(
    ("from_number", "voice_number", "expected"),
    [
        (SHORT_CODE, VOICE_NUMBER, {"US"}),
        ("8850", "+3225550123", {"BE"}),
        ("+32470123456", "", {"BE"}),
        ("+32470123456", "+31201234567", {"BE", "NL"}),
    ],
)
def test_default_countries_are_those_of_the_phone_numbers(
    load_twilio_settings, from_number, voice_number, expected
):
    settings = load_twilio_settings(FROM_NUMBER=from_number, VOICE_NUMBER=voice_number)

    assert TwilioSender(settings).limits.countries == expected


@pytest.mark.parametrize(
    ("from_number", "voice_number", "expected"),
    [
        (SHORT_CODE, "", "also set TWILIO_VOICE_NUMBER"),
        (FROM_NUMBER, SHORT_CODE, "TWILIO_VOICE_NUMBER: expected a phone number in E.164"),
        ("2025550199", "", "TWILIO_FROM_NUMBER: expected a phone number .* or a short code"),
    ],
)
def test_unusable_numbers_are_refused(load_twilio_settings, from_number, voice_number, expected):
    with pytest.raises(InputError, match=expected):
        load_twilio_settings(FROM_NUMBER=from_number, VOICE_NUMBER=voice_number)


@each_text_sender
def test_texts_and_calls_use_their_own_numbers(study, twilio, from_number):
    twilio.configure(from_number=from_number, voice_number=VOICE_NUMBER)
    study.answer_next_prompt(craving=95)

    assert [message["From"] for message in twilio.accepted_messages] == [from_number, VOICE_NUMBER]


def test_a_call_with_an_unknown_outcome_is_found_under_the_voice_number(study, twilio):
    twilio.configure(from_number=SHORT_CODE, voice_number=VOICE_NUMBER)
    token = study.advance_to_next_prompt()
    twilio.faults.append(TwilioFault(500, accepted=True))
    study.submit_answers(token, craving=95)
    for _ in range(5):
        study.advance_time_and_run_jobs(minutes=1)

    assert len(twilio.list_calls(PHONE)) == 1


@each_text_sender
def test_missed_texts_and_calls_are_polled_from_both_numbers(study, twilio, from_number):
    twilio.configure(from_number=from_number, voice_number=VOICE_NUMBER)
    twilio.record_inbound(PHONE, "To the text sender", to=from_number)
    twilio.record_inbound(PHONE, "To the caller ID", to=VOICE_NUMBER)
    twilio.record_inbound(PHONE, to=VOICE_NUMBER)
    poll_inbound_messages(study.context, study.sender)

    assert len(study.list_rows(ParticipantReply)) == 2
    assert {alert.kind for alert in study.list_rows(Alert)} == {"reply", "support_request"}
    call_filters = [
        exchange.parameters["To"] for exchange in twilio.exchanges if "Calls" in exchange.path
    ]
    assert [SHORT_CODE] not in call_filters


@pytest.mark.parametrize("via_webhook", [True, False])
@pytest.mark.parametrize(
    ("from_number", "keyword", "expected_opt_out"),
    [
        (TOLL_FREE_NUMBER, "Yes", True),
        (TOLL_FREE_NUMBER, "Unstop", False),
        (FROM_NUMBER, "Yes", False),
    ],
)
def test_yes_does_not_undo_stop_on_a_toll_free_number(
    study, twilio, via_webhook, from_number, keyword, expected_opt_out
):
    twilio.configure(from_number=from_number)
    twilio.post_reply(PHONE, "STOP")
    if via_webhook:
        twilio.post_reply(PHONE, keyword, OptOutType="START")
    else:
        twilio.record_inbound(PHONE, keyword, to=from_number)
        poll_inbound_messages(study.context, study.sender)

    assert bool(study.list_rows(OptOut)) == expected_opt_out
    assert study.list_rows(Alert)[-1].kind == ("reply" if expected_opt_out else "opt_out")


def test_a_later_yes_does_not_supersede_a_missed_stop_on_a_toll_free_number(study, twilio):
    twilio.configure(from_number=TOLL_FREE_NUMBER)
    twilio.record_inbound(PHONE, "STOP", to=TOLL_FREE_NUMBER)
    study.advance_time_and_run_jobs(minutes=1)
    twilio.post_reply(PHONE, "YES")
    poll_inbound_messages(study.context, study.sender)

    assert len(study.list_rows(OptOut)) == 1
