"""Which queued texts a pause, a withdrawal or a change of hours affects."""

import pytest

from jitai.store import Message

NEW_PHONE = "+12025550155"


@pytest.fixture
def post_form(study):
    """Return a function that posts p1's forms. At midnight, a staff text and a link are queued."""
    study.advance_time_and_run_jobs(hours=12)
    client = study.create_console_client("clinician")

    def post_action(action, **fields):
        response = client.post(f"{study.console}/participants/p1/{action}", data=fields)
        assert response.status_code == 200

    post_action("messages", text="Please call us.")
    post_action("phone", phone=NEW_PHONE)
    return post_action


def get_sent_count(study):
    return sum(outgoing.to == NEW_PHONE for outgoing in study.sent_messages)


def test_a_pause_and_saving_hours_keep_staff_texts_and_the_new_link(study, post_form):
    post_form("status", status="paused")
    post_form("hours", timezone="UTC", window="09:00-21:00")
    study.advance_time_and_run_jobs(hours=7)
    assert get_sent_count(study) == 0

    study.advance_time_and_run_jobs(hours=2)
    assert get_sent_count(study) == 2


def test_queued_texts_follow_a_change_of_zone(study, post_form):
    post_form("hours", timezone="America/Sao_Paulo")
    study.advance_time_and_run_jobs()

    assert get_sent_count(study) == 2


def test_withdrawal_cancels_staff_texts_and_the_new_link(study, post_form):
    post_form("withdraw", sure="yes")

    assert [message.status for message in study.list_rows(Message)[-2:]] == [
        "cancelled",
        "cancelled",
    ]
