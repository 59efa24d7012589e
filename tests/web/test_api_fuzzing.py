"""Fuzzes the API with Schemathesis. Set FUZZ_EXAMPLES=200 for a longer search."""

import json
import math
import os
from random import Random

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, assume, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode

from jitai.delivery.replies import receive_reply
from tests.support.harness import BINGE_ANSWERS, CALM_ANSWERS, PHONE, PROTOCOL, edit_protocol_source
from tests.support.stepped_care_study import (
    enrol_with_responses,
    fit_external_prognosis,
    start_stepped_study,
    store_and_attach_prognosis,
)

MAX_EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", "10"))
PROTOCOL_SOURCE = edit_protocol_source(
    PROTOCOL, payment={"per_answer": 0.5, "currency": "EUR"}, measurements={"steps": {}}
)
# Generated identifiers match no row, so most requests use these values instead.
VALID_VALUES = {
    **dict.fromkeys(("alert_id", "decision_id", "reply_id", "payout_id", "number"), 1),
    **dict.fromkeys(("revision", "after_version", "version"), 1),
    **dict.fromkeys(("reason", "note", "text", "username"), "words"),
    "code": "p1",
    "participant": "p1",
    "outcome": "binge",
    "source": PROTOCOL_SOURCE,
    "name": "steps",
    "phone": "+12025550150",
    "timezone": "Europe/Brussels",
    "country": "US",
    "groups": [],
    "window": None,
    "language": "en",
    "status": "active",
    "questionnaire": "momentary",
    "thresholds": {"text": 0.2},
    "budgets": {},
    "up_to": {"p1": 1},
    "answers": BINGE_ANSWERS,
}
CELL_VALUES = ["1", "0", "", "yes", "50", "-1", "1e308", "nan", "inf", "=", "é"]
VALID_STEPPED_CARE_VALUES = {
    **dict.fromkeys(("prognosis_id", "recommendation_id", "week", "value", "limit"), 1),
    **dict.fromkeys(("name", "outcome"), "remission"),
    **dict.fromkeys(("code", "participant"), "p1"),
    "note": "words",
    "set": lambda random: [
        f"{name}={random.choice(CELL_VALUES)}"
        for name in random.sample(["week1_mean_craving", "intake_treated"], random.randint(0, 2))
    ],
    "table": lambda random: f"participant,remission\np1,{random.choice(CELL_VALUES)}\n".encode(),
}
EDGE_CASE_VALUES = [
    "a\ud800",
    "a\x00",
    "",
    math.nan,
    math.inf,
    1e308,
    10**400,
    -(2**63),
    "9999-12-31",
]


@pytest.fixture
def populated_study(start_study):
    study = start_study(PROTOCOL_SOURCE)
    study.enrol_participant("p1")
    for answers in (BINGE_ANSWERS, CALM_ANSWERS, BINGE_ANSWERS):
        study.answer_next_prompt(answers, craving=75, unsafe=True)
    receive_reply(study.context, "SM1", PHONE, "Hello")
    return study


def list_operations(client, *, stepped):
    schema = schemathesis.openapi.from_dict(client.get("/openapi.json").json())
    selected_schema = schema.include(tag="stepped") if stepped else schema.exclude(tag="stepped")
    return [
        result.ok()
        for result in selected_schema.get_all_operations()
        if result.ok().path.startswith("/api/")
    ]


def test_no_api_request_causes_a_server_error(populated_study, subtests):
    client = populated_study.create_api_client()
    operations = list_operations(client, stepped=False)

    assert len(operations) > 50
    # Withdrawal and erasure run last, because the other operations need the participant.
    for operation in sorted(
        operations, key=lambda operation: {"patch": 1, "delete": 2}.get(operation.method, 0)
    ):
        with subtests.test(operation.label):
            fuzz_operation(operation, client, populated_study.name, VALID_VALUES)


def test_every_stepped_care_route_succeeds_once_and_causes_no_server_error(start_study, subtests):
    study = start_stepped_study(start_study)
    enrol_with_responses(study, "p1", [{"craving": 95}] * 7, intake=[{"days": 9, "treated": True}])
    study.advance_time_and_run_jobs(days=9)
    store_and_attach_prognosis(study, fit_external_prognosis()).raise_for_status()
    study.advance_time_and_run_jobs()
    client = study.create_api_client()
    operations = list_operations(client, stepped=True)

    assert len(operations) == 10
    for operation in sorted(operations, key=lambda operation: operation.path.endswith("detach")):
        with subtests.test(operation.label):
            assert (
                min(fuzz_operation(operation, client, study.name, VALID_STEPPED_CARE_VALUES)) < 300
            )


def fuzz_operation(operation, client, study_name, valid_values):
    """Send generated requests to `operation`, and return the set of response status codes."""
    statuses, random = set(), Random(operation.label)
    cases = st.one_of([operation.as_strategy(generation_mode=mode) for mode in GenerationMode])

    @settings(
        max_examples=MAX_EXAMPLES, phases=[Phase.generate], suppress_health_check=list(HealthCheck)
    )
    @given(cases)
    def send_request(case):
        if random.random() < 0.85:
            case.path_parameters, case.query, case.body = (
                substitute_valid_values(part, valid_values, random)
                for part in (case.path_parameters, case.query, case.body)
            )
            if case.media_type == "text/csv" and "table" in valid_values:
                case.body = valid_values["table"](random)
        case.path_parameters["study"] = study_name
        request_arguments = case.as_transport_kwargs(base_url=str(client.base_url))
        assume(len(str(request_arguments["params"])) < 5_000)  # The client limits URL length.
        body = (
            json.dumps(inject_edge_cases(request_arguments["json"], random))
            if "json" in request_arguments
            else request_arguments.get("data")
        )
        response = client.request(
            case.method,
            request_arguments["url"],
            params=request_arguments["params"],
            headers={"Content-Type": case.media_type or "text/plain"},
            content=body if isinstance(body, str | bytes) else None,
        )
        assert response.status_code < 500
        statuses.add(response.status_code)
        if response.status_code in (404, 409, 422):
            documented_response = operation.definition.raw["responses"][str(response.status_code)]
            assert "Refusal" in str(documented_response)
            assert isinstance(response.json()["detail"], str)

    send_request()
    return statuses


def substitute_valid_values(part, valid_values, random):
    if isinstance(part, list):
        return [substitute_valid_values(element, valid_values, random) for element in part]
    if not isinstance(part, dict):
        return part
    values = {key: valid_values.get(key, part[key]) for key in part}
    return {key: value(random) if callable(value) else value for key, value in values.items()}


def inject_edge_cases(value, random):
    """Randomly replace leaves of `value` with values that JSON allows but schemas omit."""
    if isinstance(value, dict):
        return {key: inject_edge_cases(element, random) for key, element in value.items()}
    if isinstance(value, list):
        return [inject_edge_cases(element, random) for element in value]
    return random.choice(EDGE_CASE_VALUES) if random.random() < 0.15 else value


@pytest.mark.parametrize("text", ["a\ud800", "a\x00"])
def test_unstorable_text_is_rejected_in_json_keys_and_values(study, text):
    client = study.create_console_client()
    client.headers["Content-Type"] = "application/json"
    for path, body in {
        "shadow-mode": {"shadow": True, "reason": text},
        "thresholds/binge": {"thresholds": {text: 0.2}, "reason": "Why", "revision": 1},
    }.items():
        response = client.put(f"{study.api}/{path}", content=json.dumps(body))
        assert (response.status_code, "can't be stored" in response.text) == (422, True)


def test_a_nul_character_is_rejected_in_a_url_and_in_a_form(study):
    client = study.create_console_client()
    for response in (
        client.get(f"{study.api}/participants/p%001/decisions"),
        client.get(f"{study.console}/thresholds?participant=%00"),
        client.post(f"{study.console}/thresholds/shadow-mode", data={"shadow": 1, "reason": "\0"}),
        client.post("/sign-in", data={"username": "\0"}),
    ):
        assert (response.status_code, "be stored" in response.text) == (422, True)
