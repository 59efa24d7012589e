"""The questionnaire page in Chromium, with a narrow mobile viewport."""

import pytest
from playwright.sync_api import expect

from jitai.store import Alert, Decision, LabelRow, Participant, Prompt, Response
from tests.support.harness import wait_until

pytestmark = pytest.mark.xdist_group("browser")

CRISIS_LINE = "Call 0800 123 at any hour."
ADDITIONAL_ITEMS = {
    "intro": {"type": "information", "text": "<script>alert(1)</script>"},
    "mood": {"type": "likert", "text": "Mood?"},
    "place": {"type": "single_choice", "text": "Where?", "options": {"home": "Home", "bar": "Bar"}},
    "who": {"type": "multiple_choice", "text": "Who?", "options": {"kin": "Kin", "pals": "Pals"}},
    "woke": {"type": "time", "text": "Woke?", "show_if": '"pals" in who and mood > 5'},
}


def locate_question(page, name):
    return page.locator(f"[data-item={name}]")


def submit_form(page):
    page.get_by_role("button", name="Send").click()
    expect(page.get_by_role("heading")).to_have_text("Thank you")


def wait_until_cached(page):
    wait_until(
        lambda: page.evaluate("caches.match(location.href, {ignoreVary: true}).then(Boolean)")
    )


def test_every_item_type_can_be_answered_in_a_narrow_viewport(study, mobile_page):
    items = {f"items__{name}": item for name, item in ADDITIONAL_ITEMS.items()}
    item_names = ["craving", "drank", "units", "unsafe", "note", *ADDITIONAL_ITEMS]
    study.edit_protocol(**items, questionnaires__momentary__items=item_names)
    mobile_page.goto(f"/p/{study.advance_to_next_prompt()}")
    expect(mobile_page.get_by_text("<script>alert(1)</script>")).to_be_visible()
    assert mobile_page.evaluate("document.documentElement.scrollWidth") == 320

    mobile_page.get_by_role("slider").press("End")
    expect(locate_question(mobile_page, "units")).to_be_hidden()
    locate_question(mobile_page, "drank").get_by_label("Yes").check()
    mobile_page.locator("[name=units]").fill("5")
    mobile_page.locator("textarea").fill("=1+1")
    for label in ("6", "Bar", "Kin", "Pals"):
        expect(locate_question(mobile_page, "woke")).to_be_hidden()
        mobile_page.get_by_label(label, exact=True).check()
    mobile_page.locator("[type=time]").fill("07:30")
    mobile_page.get_by_role("button", name="Send").click()

    expect(mobile_page.get_by_role("heading")).to_have_text("Thank you")
    assert study.list_rows(Response)[0].answers == {
        "craving": 100,
        "drank": True,
        "units": 5,
        "note": "=1+1",
        "mood": 6,
        "place": "bar",
        "who": ["kin", "pals"],
        "woke": "07:30",
    }


def test_an_untouched_or_cleared_slider_is_unanswered_and_a_midpoint_click_answers_it(
    study, mobile_page
):
    mobile_page.goto(f"/p/{study.advance_to_next_prompt()}")
    slider, progress = mobile_page.get_by_role("slider"), mobile_page.get_by_role("progressbar")
    expect(slider).to_have_attribute("aria-valuetext", "Tap the line to answer")
    slider.click()
    expect(slider).to_have_attribute("aria-valuetext", "50")
    expect(progress).to_have_js_property("position", 0.25)
    mobile_page.get_by_role("button", name="Clear this answer").click()
    locate_question(mobile_page, "drank").get_by_label("No", exact=True).tap()
    wait_until(lambda: study.list_rows(Prompt)[0].opened_at)
    submit_form(mobile_page)

    (response,) = study.list_rows(Response)
    assert response.answers == {"drank": False}
    assert list(response.seconds) == ["drank"]


def test_a_draft_survives_an_offline_reload_and_is_sent_on_reconnection(study, mobile_page):
    mobile_page.goto(f"/p/{study.advance_to_next_prompt()}")
    wait_until_cached(mobile_page)
    study.is_offline = True
    mobile_page.context.set_offline(True)
    mobile_page.get_by_role("slider").press("End")
    locate_question(mobile_page, "drank").get_by_label("Yes").check()
    mobile_page.reload()
    mobile_page.locator("[name=units]").fill("2")
    mobile_page.get_by_role("button", name="Send").click()
    expect(mobile_page.get_by_role("heading")).to_have_text("Not sent yet")
    mobile_page.reload()
    expect(mobile_page.get_by_role("heading")).to_have_text("Not sent yet")
    assert not study.list_rows(Response)

    study.is_offline = False
    mobile_page.context.set_offline(False)
    expect(mobile_page.get_by_role("heading")).to_have_text("Thank you")
    assert study.list_rows(Response)[0].answers == {"craving": 100, "drank": True, "units": 2}
    assert mobile_page.evaluate("localStorage.length") == 0


def test_background_sync_sends_a_draft_after_the_page_is_closed(study, mobile_page):
    mobile_page.context.grant_permissions(["background-sync"])
    mobile_page.goto(f"/p/{study.advance_to_next_prompt()}")
    wait_until_cached(mobile_page)
    study.is_offline = True
    locate_question(mobile_page, "unsafe").get_by_label("Yes").click()
    mobile_page.get_by_role("button", name="Go back").click()
    mobile_page.get_by_role("button", name="Send").click()
    expect(mobile_page.get_by_role("heading")).to_have_text("Not sent yet")
    get_tags_script = "navigator.serviceWorker.ready.then((worker) => worker.sync.getTags())"
    (tag,) = wait_until(lambda: mobile_page.evaluate(get_tags_script))
    cdp_session, registrations = mobile_page.context.new_cdp_session(mobile_page), []
    cdp_session.on(
        "ServiceWorker.workerRegistrationUpdated",
        lambda event: registrations.extend(event["registrations"]),
    )
    cdp_session.send("ServiceWorker.enable")
    mobile_page.goto("/static/icon.svg")  # It runs no script.
    assert not study.list_rows(Response)

    study.is_offline = False
    # Dispatch the sync event now, because the browser would retry only after five minutes.
    registration = {
        "origin": registrations[0]["scopeURL"],
        "registrationId": registrations[0]["registrationId"],
    }
    cdp_session.send(
        "ServiceWorker.dispatchSyncEvent", {**registration, "tag": tag, "lastChance": False}
    )
    wait_until(lambda: [response.partial for response in study.list_rows(Response)] == [False])
    assert [alert.kind for alert in study.list_rows(Alert)] == ["safety"]
    wait_until(
        lambda: mobile_page.evaluate("caches.open('jitai outbox').then((c) => c.keys())") == []
    )


def test_a_different_device_time_zone_is_offered_after_a_response(study, open_mobile_page):
    phone = open_mobile_page(study, timezone_id="America/New_York")
    phone.goto(f"/p/{study.advance_to_next_prompt()}")
    locate_question(phone, "drank").get_by_label("No", exact=True).check()
    submit_form(phone)
    expect(phone.get_by_text("It is 04:00 on this phone")).to_be_visible()
    phone.get_by_role("button", name="Follow this phone's clock").click()
    expect(phone.get_by_text("follow the time in New York")).to_be_visible()

    study.advance_to_next_prompt()
    assert study.list_rows(Participant)[0].to_local_time(study.now).hour == 12


def test_a_safety_answer_shows_help_offline_and_alerts_even_if_retracted(study, mobile_page):
    mobile_page.goto(f"/p/{study.advance_to_next_prompt()}")
    mobile_page.context.set_offline(True)
    locate_question(mobile_page, "unsafe").get_by_label("Yes").click()
    expect(mobile_page.get_by_role("dialog")).to_contain_text(CRISIS_LINE)
    expect(mobile_page.get_by_text("can't be alerted yet")).to_be_visible()
    expect(mobile_page.get_by_role("link", name="0800 123")).to_have_attribute(
        "href", "tel:0800123"
    )
    mobile_page.get_by_role("button", name="Go back").click()
    locate_question(mobile_page, "unsafe").get_by_label("No", exact=True).check()

    mobile_page.context.set_offline(False)
    wait_until(
        lambda: [response.answers for response in study.list_rows(Response)] == [{"unsafe": False}]
    )
    assert [alert.kind for alert in study.list_rows(Alert)] == ["safety"]
    assert study.list_rows(Response)[0].partial
    assert not study.list_rows(Decision)


def test_a_safety_rule_on_a_scale_is_applied_on_the_page(study, mobile_page):
    study.edit_protocol(
        scales__strain={"items": ["craving", "drank"], "reverse": ["craving"], "score": "sum"},
        safety__unsafe__when="strain >= 150",
    )
    mobile_page.goto(f"/p/{study.advance_to_next_prompt()}")
    mobile_page.get_by_role("slider").press("End")
    expect(mobile_page.get_by_role("dialog")).to_be_hidden()
    mobile_page.get_by_role("slider").press("Home")
    mobile_page.get_by_role("button", name="Go back").click()
    wait_until(lambda: study.list_rows(Alert))
    submit_form(mobile_page)

    expect(mobile_page.get_by_text(CRISIS_LINE)).to_be_visible()
    assert len(study.list_rows(Alert)) == 1


def test_two_tabs_and_a_double_tap_store_one_response(study, mobile_page):
    link, other_tab = f"/p/{study.advance_to_next_prompt()}", mobile_page.context.new_page()
    other_tab.goto(link)
    mobile_page.goto(link)
    locate_question(mobile_page, "drank").get_by_label("No", exact=True).check()
    expect(locate_question(other_tab, "drank").get_by_label("No", exact=True)).to_be_checked()
    mobile_page.get_by_role("button", name="Send").dblclick()

    for tab in (mobile_page, other_tab):
        expect(tab.get_by_role("heading")).to_have_text("Thank you")
    assert (len(study.list_rows(Response)), len(study.list_rows(Decision))) == (1, 1)


def test_a_first_visit_leads_to_the_personal_page_and_an_episode_report(
    start_study, open_mobile_page
):
    study = start_study(translations__nl={"Report a drink": "Meld een glas"})
    study.enrol_participant("p1", consent=False)
    phone = open_mobile_page(study, timezone_id="Europe/Lisbon")
    phone.goto(f"/me/{study.get_latest_token('me')}")
    phone.get_by_role("link", name="Nederlands").click()
    phone.get_by_label("Ik heb dit gelezen").check()
    phone.get_by_role("button", name="Europe/Lisbon").click()
    phone.get_by_label("Ik ben op vanaf").fill("10:00")
    phone.get_by_role("button", name="Verder").click()
    phone.get_by_role("link", name="Meld een glas").click()
    study.answer_next_prompt()
    study.advance_time_and_run_jobs(minutes=10)
    locate_question(phone, "drank").get_by_label("Ja").check()
    phone.locator("[name=units]").fill("7")
    phone.get_by_role("button", name="Versturen").click()

    expect(phone.get_by_role("heading")).to_have_text("Dank je wel")
    assert study.list_rows(LabelRow)[0].observed
    (participant,) = study.list_rows(Participant)
    assert (participant.language, participant.timezone, participant.window) == (
        "nl",
        "Europe/Lisbon",
        "10:00-22:30",
    )
