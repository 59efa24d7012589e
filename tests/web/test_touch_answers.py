"""Touch and keyboard input in Chromium at 320 px: only intended answers are stored."""

import os
from pathlib import Path

import pytest
from playwright.sync_api import expect

from jitai.protocol import parse_answers
from jitai.store import Alert, Response
from jitai.study.lookup import get_current_protocol
from tests.support.check_ins import PURGED_ITEM, list_open_alerts, resolve_alerts
from tests.support.harness import wait_until

pytestmark = pytest.mark.xdist_group("browser")


@pytest.fixture
def page(open_mobile_page, study):
    return open_mobile_page(study, is_mobile=True)


def save_screenshot(page, name):
    if output_directory := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=Path(output_directory) / f"{name}.png")


def choose_option(page, item, label):
    page.locator(f"[data-item={item}]").get_by_label(label, exact=True).tap()


def tap_send(page):
    page.get_by_role("button", name="Send").tap()


def submit_answers(page, study):
    tap_send(page)
    expect(page.get_by_role("heading")).to_have_text("Thank you")
    return study.list_rows(Response)[-1].answers


def wait_until_stored(page, study, expected):
    page.evaluate("import('/static/draft-store.js').then((drafts) => drafts.flushDrafts())")
    wait_until(
        lambda: [response.answers for response in study.list_rows(Response)] == [expected], 20
    )


def touch_slider(page, fraction, *offsets):
    """Touch at `fraction` of the slider's width, and move through `offsets` from that point."""
    page.evaluate("scrollTo(0, 0)")
    box, session = page.get_by_role("slider").bounding_box(), page.context.new_cdp_session(page)
    x, y = box["x"] + fraction * box["width"], box["y"] + box["height"] / 2
    points = [{"x": x + dx, "y": y + dy} for dx, dy in [(0, 0), *offsets]]
    for index, point in enumerate(points):
        event_type = "touchMove" if index else "touchStart"
        session.send("Input.dispatchTouchEvent", {"type": event_type, "touchPoints": [point]})
    if offsets:
        page.wait_for_timeout(150)  # A finger that rests before it lifts starts no fling.
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    page.wait_for_timeout(400)  # The page scrolls to the next item 350 ms after an answer.


def interpolate_offsets(dx, dy):
    return [(dx * step / 8, dy * step / 8) for step in range(1, 9)]


def test_scrolling_from_a_slider_changes_nothing_while_tap_drag_and_keys_do(study, page):
    page.goto(f"/p/{study.advance_to_next_prompt()}")
    slider, field = page.get_by_role("slider"), page.locator("[name=craving]")
    for dx in (0, -50):
        touch_slider(page, 0.9, *interpolate_offsets(dx, -120))
        assert page.evaluate("scrollY") > 0
        expect(field).to_have_value("")
    assert page.evaluate("localStorage.length") == 0

    touch_slider(page, 0.5)
    expect(field).to_have_value("50")
    touch_slider(page, 0.147)
    expect(field).to_have_value("10")
    for fraction in (0.9, 0.147):
        touch_slider(page, fraction, (4, -1), *interpolate_offsets(10, -120))
        assert (field.input_value(), slider.input_value()) == ("10", "10")
    page.evaluate("scrollTo(0, 0)")
    save_screenshot(page, "slider")

    touch_slider(page, 0.147, *interpolate_offsets(120, 10))
    expect(slider).to_have_attribute("aria-valuetext", "60")
    slider.press("ArrowRight")
    expect(field).to_have_value("61")
    # A screen reader changes the value without pointer or key events.
    slider.evaluate("(s) => (s.stepUp(), s.dispatchEvent(new Event('input', {bubbles: true})))")
    assert submit_answers(page, study) == {"craving": 62}


def test_a_touch_that_stops_a_fling_changes_no_slider(study, page):
    page.goto(f"/p/{study.advance_to_next_prompt()}")
    # The events are dispatched in one task, since real flings can't be timed on a busy machine.
    page.get_by_role("slider").evaluate(
        """(slider) => {
            for (const type of ["touchmove", "scroll"]) dispatchEvent(new Event(type));
            for (const type of ["pointerdown", "pointerup"]) {
                slider.dispatchEvent(new PointerEvent(type, {pointerType: "touch", clientX: 200}));
            }
        }"""
    )

    expect(page.locator("[name=craving]")).to_have_value("")


def test_a_decimal_comma_is_accepted_and_an_ambiguous_number_is_rejected(study, page):
    page.goto(f"/p/{study.advance_to_next_prompt()}")
    choose_option(page, "drank", "Yes")
    field = page.get_by_label("How many?").and_(page.locator("input"))
    for text, message in {"1,500": "read in two ways", "41": "at most 40."}.items():
        field.fill(text)
        tap_send(page)
        expect(page.get_by_role("alert")).to_contain_text(message)
        save_screenshot(page, f"number-{text}")
    field.clear()
    field.press_sequentially("1,5")

    assert submit_answers(page, study) == {"drank": True, "units": 1.5}


@pytest.mark.parametrize("limits", [{}, {"min": 0.5, "max": 60, "step": 0.125}])
def test_the_page_and_the_server_parse_numbers_identically(study, page, limits):
    study.edit_protocol(items__note={"type": "number", "text": "How much?", **limits})
    page.goto(f"/p/{study.advance_to_next_prompt()}")
    texts = ["1,5", "1.5", " ,5 ", "2,", "-1,25", "1,500", "1.125", "0,125", "1.1250", "1500,125"]
    texts += ["1.000,5", "1,000.5", "1 500", "1,2,3", "1e1", "0x10", "Infinity", "٣", "61", "1,3"]
    page_values = page.locator("[name=note]").evaluate(
        """async (field, texts) => {
            const { parseNumber } = await import("/static/numbers.js");
            return texts.map((text) => ((field.value = text), parseNumber(field).value ?? null));
        }""",
        texts,
    )
    with study.database.open_read_session() as session:
        _, protocol = get_current_protocol(session, study.id)

    server_answers = [parse_answers(protocol, "momentary", {"note": text})[0] for text in texts]
    assert page_values == [answers.get("note") for answers in server_answers]
    assert page_values[5:7] == ([1.5, 1.125] if limits else [None, None])


def test_enter_moves_to_the_next_item_and_never_submits(study, page):
    study.edit_protocol(items__note={"type": "time", "text": "When?"})
    page.goto(f"/p/{study.advance_to_next_prompt()}")
    choose_option(page, "drank", "Yes")
    page.locator("[name=units]").fill("2")
    for selector in ("[name=unsafe][value=yes]", "[name=note]", "#send"):
        page.keyboard.press("Enter")
        expect(page.locator(selector)).to_be_focused()

    wait_until_stored(page, study, {"drank": True, "units": 2})
    assert study.list_rows(Response)[0].partial
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading")).to_have_text("Thank you")


def test_without_scripts_the_form_resumes_and_enter_does_not_submit(study, open_mobile_page):
    token = study.advance_to_next_prompt()
    partial = {"answers": {"craving": 30, "drank": "yes", "note": "draft"}, "partial": True}
    study.create_client().post(f"/p/{token}/answers", json=partial)
    page = open_mobile_page(study, java_script_enabled=False)
    page.goto(f"/p/{token}")
    expect(page.locator("[name=craving]")).to_have_value("30")
    save_screenshot(page, "no-script")
    page.locator("[name=units]").fill("1,5")
    page.keyboard.press("Enter")
    page.locator("[name=note]").clear()
    choose_option(page, "unsafe", "No")

    expected = {"craving": 30, "drank": True, "units": 1.5, "unsafe": False}
    assert submit_answers(page, study) == expected


@pytest.mark.parametrize("is_report", [False, True])
def test_a_repeated_safety_answer_shows_help_and_opens_an_alert(study, page, is_report):
    link = (
        f"/me/{study.get_latest_token('me')}/report/episode"
        if is_report
        else f"/p/{study.advance_to_next_prompt()}"
    )
    for alert_count in (1, 2):
        page.goto(link)
        choose_option(page, "unsafe", "Yes")
        page.get_by_role("button", name="Go back").tap()
        choose_option(page, "unsafe", "No")
        wait_until_stored(page, study, {"unsafe": False})
        assert (len(study.list_rows(Alert)), len(list_open_alerts(study))) == (alert_count, 1)
        resolve_alerts(study)

    study.is_offline = True
    choose_option(page, "unsafe", "Yes")
    page.get_by_role("button", name="Go back").tap()
    choose_option(page, "unsafe", "No")
    study.is_offline = False
    wait_until(lambda: list_open_alerts(study), 20)


def test_a_second_browser_shows_the_stored_answers_and_neither_overwrites_the_other(
    study, page, open_mobile_page
):
    link, second_page = f"/p/{study.advance_to_next_prompt()}", open_mobile_page(study)
    page.goto(link)
    page.get_by_role("slider").press("End")
    page.locator("textarea").fill("first")
    choose_option(page, "unsafe", "Yes")
    page.get_by_role("button", name="Go back").tap()
    wait_until_stored(page, study, {"craving": 100, "unsafe": True, "note": "first"})
    resolve_alerts(study)

    second_page.goto(link)
    expect(second_page.get_by_role("slider")).to_have_attribute("aria-valuetext", "100")
    expect(second_page.locator("textarea")).to_have_value("first")
    second_page.get_by_role("slider").press("Home")
    second_page.locator("[data-item=note]").get_by_label("Clear this answer").tap()
    wait_until_stored(second_page, study, {"craving": 0, "unsafe": True})
    choose_option(page, "drank", "No")
    expected = {"craving": 0, "drank": False, "unsafe": True}
    wait_until_stored(page, study, expected)
    page.reload()
    expect(page.get_by_role("slider")).to_have_attribute("aria-valuetext", "0")

    assert submit_answers(second_page, study) == expected
    assert len(study.list_rows(Alert)) == 1


def test_an_empty_response_is_rejected_and_an_exclusive_option_clears_the_others(study, page):
    study.edit_protocol(items__note=PURGED_ITEM)
    page.goto(f"/p/{study.advance_to_next_prompt()}")
    tap_send(page)
    expect(page.get_by_role("alert")).to_have_text(
        "Please answer at least one question before sending."
    )
    save_screenshot(page, "empty")
    for label in ("Vomited", "Fasted", "None of these"):
        choose_option(page, "note", label)
    expect(page.locator(":checked")).to_have_count(1)
    expect(page.get_by_role("alert")).to_have_count(0)
    choose_option(page, "note", "Vomited")

    assert submit_answers(page, study) == {"note": ["vomited"]}


def test_a_late_check_in_says_that_it_does_not_count_before_and_after_sending(study, page):
    page.clock.install()
    with page.expect_response("**/answers"):
        page.goto(f"/p/{study.advance_to_next_prompt()}")
    notice = page.get_by_text("it won't count.").and_(page.locator("#closed-notice"))
    choose_option(page, "drank", "No")
    wait_until_stored(page, study, {"drank": False})
    expect(notice).to_be_hidden()
    page.context.set_offline(True)
    study.advance_time_and_run_jobs(hours=5)
    page.clock.fast_forward("05:00:00")
    expect(notice).to_be_visible()
    save_screenshot(page, "late-before")

    page.context.set_offline(False)
    submit_answers(page, study)
    expect(page.get_by_text("doesn't count as completed")).to_be_visible()
    save_screenshot(page, "late-after")
