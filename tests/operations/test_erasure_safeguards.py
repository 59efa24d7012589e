"""An open urgent alert blocks erasure, and erased payments leave audit entries."""

import io

import pytest

from jitai.delivery.replies import receive_reply
from jitai.store import Alert, AuditEntry, Participant
from jitai.study.alerts.resolution import acknowledge_alert, resolve_alert
from jitai.study.participants.lifecycle import change_participant
from jitai.study.payments.payouts import record_payouts
from tests.support.harness import PHONE, SECRET, on_both_databases


@pytest.fixture
def paying_study(start_study, monkeypatch):
    """Return a study that erases on withdrawal, where p1 earned 7.50 EUR and was paid 2.50."""
    monkeypatch.setenv("JITAI_SECRET_KEY", SECRET)
    study = start_study(
        payment={"per_answer": "2.50", "currency": "EUR"}, consent__after_withdrawal="erase"
    )
    study.enrol_participant("p1")
    for _ in range(3):
        study.answer_next_prompt()
    record_payouts(study.context, study.id, {"p1": 1}, "Ann")
    return study


def list_payment_entries(study):
    entries = study.list_rows(AuditEntry, AuditEntry.actor == "jitai", AuditEntry.target != "")
    return [(entry.action, entry.subject_id, entry.target) for entry in entries]


def withdraw_participant(study):
    change_participant(study.context, study.id, "p1", {"status": "withdrawn"})
    study.advance_time_and_run_jobs()


PAYMENT_ENTRIES = [
    ("erase payment", 1, "2.50 EUR paid on 2026-01-08, recorded by Ann"),
    ("erase unpaid balance", 1, "5.00 EUR"),
]


@pytest.mark.parametrize("kind", ["safety", "reply"])
def test_an_urgent_alert_blocks_every_erasure_until_resolved(study, jitai, monkeypatch, kind):
    monkeypatch.setenv("JITAI_SECRET_KEY", SECRET)
    if kind == "safety":
        study.answer_next_prompt(unsafe=True)
    else:
        receive_reply(study.context, "SM1", PHONE, "Can we talk?")
    (alert,) = study.list_rows(Alert, Alert.kind == kind)
    api, api_url = study.create_api_client(), f"{study.api}/participants/p1?discard_unpaid=true"
    console, page_url = study.create_console_client(), f"{study.console}/participants/p1/erase"

    result = jitai("erase", "p1", "--yes", "--discard-unpaid")
    assert (result.status, f"{alert.id} ({kind})" in result.err) == (1, True)
    assert api.delete(api_url).status_code == 409
    assert console.post(page_url, data={"typed": "p1"}).status_code == 409
    page = console.get(page_url).text
    assert f"Alert {alert.id}, not acknowledged" in page
    assert "Erase everything" not in page

    acknowledge_alert(study.context, study.id, alert.id, "Ann")
    assert api.delete(api_url).status_code == 409
    resolve_alert(study.context, study.id, alert.id, "Ann")
    assert (api.delete(api_url).status_code, study.list_rows(Participant)) == (204, [])


@on_both_databases
def test_the_api_erases_an_unpaid_balance_only_on_request(paying_study):
    api, url = paying_study.create_api_client(), f"{paying_study.api}/participants/p1"
    response = api.delete(url)
    assert (response.status_code, "owed 5.00 EUR" in response.text) == (409, True)
    assert list_payment_entries(paying_study) == []

    assert api.delete(url, params={"discard_unpaid": True}).status_code == 204
    assert list_payment_entries(paying_study) == PAYMENT_ENTRIES


def test_the_command_states_the_amounts_before_and_after(paying_study, jitai, monkeypatch):
    assert "owed 5.00 EUR" in jitai("erase", "p1").err
    monkeypatch.setattr("sys.stdin", io.StringIO("n\n"))
    assert "5.00 EUR stays unpaid" in jitai("erase", "p1", "--discard-unpaid").out
    assert len(paying_study.list_rows(Participant)) == 1

    output = jitai("erase", "p1", "--discard-unpaid", "--yes").out
    assert ("paid 2.50 EUR" in output, "5.00 EUR stays unpaid" in output) == (True, True)
    assert list_payment_entries(paying_study) == PAYMENT_ENTRIES


def test_the_console_lists_other_alerts_and_asks_about_the_balance(paying_study):
    receive_reply(paying_study.context, "SM1", PHONE, "STOP")
    (alert,) = paying_study.list_rows(Alert, Alert.participant_id == 1)
    console, url = (
        paying_study.create_console_client(),
        f"{paying_study.console}/participants/p1/erase",
    )
    page = console.get(url).text
    for expected in (f"Alert {alert.id}", "paid 2.50 EUR", "Leave 5.00 EUR unpaid"):
        assert expected in page
    assert console.post(url, data={"typed": "p1"}).status_code == 409

    confirmation = console.post(url, data={"typed": "p1", "discard_unpaid": "true"}).text
    for expected in (f"{alert.id} (opt out)", "5.00 EUR stays unpaid"):
        assert expected in confirmation


@on_both_databases
def test_erasure_after_withdrawal_waits_for_the_payment(paying_study):
    withdraw_participant(paying_study)
    paying_study.advance_time_and_run_jobs(days=1)
    assert len(paying_study.list_rows(Participant)) == 1
    assert len(paying_study.list_rows(Alert, Alert.detail.contains("owed 5.00 EUR"))) == 1

    record_payouts(paying_study.context, paying_study.id, {"p1": 3}, "Ann")
    paying_study.advance_time_and_run_jobs()
    assert paying_study.list_rows(Participant) == []
    assert len(paying_study.list_rows(Alert, Alert.detail.contains("paid 7.50 EUR"))) == 1
    assert len(list_payment_entries(paying_study)) == 2


def test_an_unpaid_balance_delays_a_promised_erasure_by_28_days_at_most(paying_study):
    withdraw_participant(paying_study)
    for alert in paying_study.list_rows(Alert):
        resolve_alert(paying_study.context, paying_study.id, alert.id, "Ann")
    paying_study.advance_time_and_run_jobs(days=27)
    assert len(paying_study.list_rows(Participant)) == 1

    paying_study.advance_time_and_run_jobs(days=1)
    assert paying_study.list_rows(Participant) == []
    assert len(paying_study.list_rows(Alert, Alert.detail.contains("5.00 EUR stays unpaid"))) == 1
    assert list_payment_entries(paying_study) == PAYMENT_ENTRIES
