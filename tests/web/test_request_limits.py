"""Request size limits and rate limits."""

import pytest
from anyio.from_thread import start_blocking_portal
from fastapi import Response
from fastapi.testclient import TestClient

from jitai.store import Alert
from jitai.web import limits
from tests.support.harness import CALM_ANSWERS

OVERSIZED_BODY = b"x" * 5_000_001


@pytest.fixture
def low_rate_limits(monkeypatch):
    """Lower the rate limits to 3, because the real ones take thousands of requests to reach."""
    for name in ("MAX_LINK_REQUESTS", "MAX_STAFF_REQUESTS", "MAX_REJECTED_REQUESTS"):
        monkeypatch.setattr(limits, name, 3)


def get_status_codes(send_request, paths):
    return [send_request(path).status_code for path in paths]


def test_an_oversized_body_or_upload_is_rejected_with_the_size_limit(study):
    link, participant_client, staff_client = (
        f"/p/{study.advance_to_next_prompt()}",
        study.create_client(),
        study.create_console_client(),
    )
    form_headers = {"Content-Type": "application/x-www-form-urlencoded"}
    responses = [
        participant_client.post(link, content=OVERSIZED_BODY, headers=form_headers),
        participant_client.post(
            f"{link}/answers", content=iter([OVERSIZED_BODY])
        ),  # No Content-Length.
        staff_client.post(f"{study.api}/enrolment-lists", content=OVERSIZED_BODY),
        staff_client.post(f"{study.console}/protocol/upload", files={"file": OVERSIZED_BODY}),
    ]

    assert [(response.status_code, "at most 5 MB" in response.text) for response in responses] == [
        (413, True)
    ] * 4


def test_a_link_is_limited_to_600_requests_per_minute_with_retry_after():
    seconds = 0
    client = TestClient(limits.RequestLimitMiddleware(Response(), lambda: seconds))
    with start_blocking_portal() as client.portal:  # A shared event loop is faster.
        assert set(get_status_codes(client.post, ["/p/one/answers"] * 600)) == {200}
        seconds = 45
        response = client.post("/p/one")
        assert (response.status_code, response.headers["Retry-After"]) == (429, "15")
        assert client.post("/p/another").status_code == 200

        seconds = 60
        assert client.post("/p/one").status_code == 200


def test_a_link_whose_get_requests_are_rate_limited_still_accepts_answers(study, low_rate_limits):
    link, participant_client = f"/p/{study.advance_to_next_prompt()}", study.create_client()
    assert get_status_codes(participant_client.get, [link] * 4) == [200, 200, 200, 429]
    assert 'href="/help"' in participant_client.get(link).text

    assert participant_client.post(f"{link}/answers", json={"answers": CALM_ANSWERS}).json()[
        "complete"
    ]


def test_token_guessing_is_rate_limited_without_blocking_valid_requests_from_that_address(
    study, low_rate_limits
):
    link, anonymous_client, staff_client = (
        f"/p/{study.advance_to_next_prompt()}",
        study.create_client(),
        study.create_api_client(),
    )
    unauthorized_paths = ["/p/a", "/me/b", f"{study.api}/alerts", "/p/c", f"{study.api}/alerts"]
    assert get_status_codes(anonymous_client.get, unauthorized_paths) == [404, 404, 401, 429, 429]

    assert anonymous_client.post(f"{link}/answers", json={"answers": {"unsafe": True}}).json()[
        "needsHelp"
    ]
    assert [alert.kind for alert in study.list_rows(Alert)] == ["safety"]
    assert (
        get_status_codes(anonymous_client.get, ["/help", "/sign-in", "/healthz"] * 4) == [200] * 12
    )
    assert staff_client.get(f"{study.api}/participants/nobody/replies").status_code == 404
    assert TestClient(study.app, client=("127.0.0.2", 1)).get("/p/d").status_code == 404


def test_each_token_and_login_has_a_separate_rate_limit(study, low_rate_limits):
    for staff_client in (
        study.create_api_client(),
        study.create_api_client(),
        study.create_console_client(),
    ):
        assert get_status_codes(staff_client.get, [f"{study.api}/alerts"] * 4) == [
            200,
            200,
            200,
            429,
        ]
    assert staff_client.get(f"{study.api}/alerts").json()["detail"].startswith("Too many requests.")
