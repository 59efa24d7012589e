"""Audits every participant page against WCAG 2.2 AA, at 320 px in light and dark mode."""

import pytest
from playwright.sync_api import expect

from jitai.protocol import read_template
from tests.support.accessibility import assert_accessible

pytestmark = pytest.mark.xdist_group("browser")
CRISIS_LINE = "If you need help now, call 0800 123 at any hour."


def test_every_page_is_accessible_and_links_to_crisis_resources(start_study, open_mobile_page):
    study = start_study(
        read_template("short"),
        crisis_line=CRISIS_LINE,
        support__run_in=0,
        payment={"per_answer": 0.2, "currency": "EUR"},
        questionnaires__episode={
            "items": ["meal", "at", "units", "note"],
            "schedule": "self_initiated",
        },
        items__at={"type": "time", "text": "When?"},
        items__units={"type": "number", "text": "How many?"},
        items__note={"type": "text", "text": "Anything else?", "required": True},
    )
    study.enrol_participant("p1", consent=False)
    page, personal_path = (
        open_mobile_page(study, timezone_id="Asia/Tokyo"),
        f"/me/{study.get_latest_token('me')}",
    )

    def click_button(name):
        page.get_by_role("button", name=name).click()

    page.goto(personal_path)
    assert_accessible(page, "consent")
    page.get_by_label("I have read this").check()
    click_button("Continue")
    expect(page.get_by_role("heading", name="Your page")).to_be_visible()
    old_token, _ = (
        study.advance_to_next_prompt(),
        study.answer_next_prompt({"stressed": 3, "craving": 75}),
    )
    page.goto(f"/p/{study.advance_to_next_prompt()}")
    page.get_by_label("5").first.check()
    page.locator("[data-item=self_harm]").get_by_label("Yes").click()
    assert_accessible(page, "safety")
    click_button("Go back")
    page.context.set_offline(True)
    click_button("Send")
    expect(page.get_by_role("heading")).to_have_text("Not sent yet")
    assert_accessible(page, "waiting")
    page.context.set_offline(False)
    expect(page.get_by_role("heading")).to_have_text("Thank you")
    assert_accessible(page, "thanks")
    page.goto(f"{personal_path}/report/episode")
    click_button("Send")
    assert_accessible(page, "refused")
    study.advance_to_next_prompt()
    paths = {
        "old": f"/p/{old_token}",
        "support": f"/s/{study.get_latest_token('s')}",
        "unknown": "/p/guess",
    }
    for name, path in (paths | {"help": "/help", "offline": "/help?offline=1"}).items():
        page.goto(path)
        assert_accessible(page, name)
    page.goto(personal_path)
    for summary in page.locator("summary").all():
        summary.click()
    assert page.get_by_role("img").count() == 1
    expect(page.get_by_text("Are you travelling?")).to_be_visible()
    assert_accessible(page, "personal")
    click_button("Ask for support now")
    expect(page.get_by_text("We are alerting the study team")).to_be_visible()
    assert_accessible(page, "support-dialog")
    with page.expect_navigation():  # Submit the form as a browser without JavaScript does.
        page.locator("form[action$='/support']").evaluate("form => form.submit()")
    assert_accessible(page, "asked")
    page.goto(personal_path)
    page.get_by_text("Leave the study", exact=True).click()
    with page.expect_navigation():
        click_button("Yes, leave")
    assert_accessible(page, "withdrawn")


def test_the_default_questionnaire_is_accessible_and_under_50_kb(start_study, open_mobile_page):
    study = start_study(read_template("default"), crisis_line=CRISIS_LINE)
    study.enrol_participant("p1", groups="alcohol", language="nl")
    study.advance_time_and_run_jobs(days=1, hours=3)  # Skip the intake questionnaire.
    page = open_mobile_page(study)
    page.goto(f"/p/{study.advance_to_next_prompt()}")
    sizes = page.evaluate("performance.getEntries().map(entry => entry.encodedBodySize ?? 0)")

    assert page.locator("fieldset").count() == 47
    assert 0 < sum(sizes) < 50_000
    page.get_by_role("slider").first.click()
    page.locator("[data-item=stressed]").get_by_label("5").check()
    assert_accessible(page, "default")
