"""Tests the validation, resolution and encoding of answers."""

import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jitai.core.errors import NotFoundError
from jitai.protocol import (
    AnswerError,
    encode_predictors,
    load_protocol,
    resolve_values,
    validate_answers,
)

PROTOCOL = load_protocol("""
study: answers
title: Answers
items:
  intro: {type: information, text: Hello}
  sad: {type: likert, text: Sad?}
  tense: {type: likert, text: Tense?}
  calm: {type: likert, text: Calm?}
  craving: {type: slider, text: Craving?, step: 5}
  drank: {type: yes_no, text: Drank?}
  units: {type: number, text: Units?, min: 0, step: 0.1, show_if: drank, neutral: 0}
  drink: {type: single_choice, text: What?, options: {beer: Beer, wine: Wine}, show_if: drank}
  regret: {type: yes_no, text: Regret?, show_if: units >= 4, required: true}
  sober: {type: yes_no, text: Proud?, show_if: units == 0}
  company:
    type: multiple_choice
    text: Who?
    options: {friends: Friends, family: Family}
    show_if: drank
  woke: {type: time, text: When?}
  note: {type: text, text: More?, max_length: 5}
scales:
  distress: {items: [sad, tense, calm], reverse: [calm]}
  total: {items: [sad, tense, calm], score: sum}
  abstinence: {items: [drank], reverse: [drank]}
questionnaires:
  all:
    items: [intro, sad, tense, calm, craving, drank, units, drink, regret, sober, company, woke,
            note]
    schedule: self_initiated
  brief: {items: [sad], schedule: self_initiated}
""")


def validate_raw_answers(**raw_answers):
    return validate_answers(PROTOCOL, "all", raw_answers)


def resolve_raw_answers(**raw_answers):
    return resolve_values(PROTOCOL, "all", validate_raw_answers(**raw_answers))


def collect_errors(**raw_answers):
    with pytest.raises(AnswerError) as raised:
        validate_raw_answers(**raw_answers)
    return raised.value.problems


def test_form_and_json_input_give_the_same_answers():
    expected = {
        "sad": 7,
        "craving": 0,
        "drank": True,
        "units": 0.3,
        "drink": "wine",
        "company": ["friends", "family"],
        "woke": "08:05",
        "note": "ab\ncd",
    }
    form = {"sad": "7", "craving": "0.0", "drank": "yes", "units": " 0.3", "drink": "wine"}
    form |= {"company": ["family", "friends", "family"], "woke": "8:05", "note": " ab\r\ncd "}
    assert (
        json.dumps(validate_raw_answers(**form))
        == json.dumps(validate_raw_answers(**expected))
        == json.dumps(expected)
    )


def test_skipped_items_are_omitted_but_false_and_zero_are_kept():
    assert validate_raw_answers(sad="", tense=None, note="  ", drank=True, company=[]) == {
        "drank": True
    }
    assert validate_raw_answers(drank=False, craving=0) == {"drank": False, "craving": 0}


def test_a_single_selected_option_is_parsed_as_a_list():
    assert validate_raw_answers(drank="yes", company="family")["company"] == ["family"]


@pytest.mark.parametrize("drank", ["no", ""])
def test_answers_to_hidden_items_are_dropped_without_validation(drank):
    assert validate_raw_answers(drank=drank, units="9", regret="yes", drink="nonsense").keys() <= {
        "drank"
    }


def test_an_item_is_required_only_while_it_is_shown():
    assert validate_raw_answers(drank="yes", units="3") == {"drank": True, "units": 3}
    assert collect_errors(drank="yes", units="4") == {"regret": "Please answer this question."}


@pytest.mark.parametrize(
    ("item", "value", "message"),
    [
        ("sad", 0, "at least 1"),
        ("sad", "8", "at most 7"),
        ("sad", 2.5, "steps of 1"),
        ("sad", True, "Give a number"),
        ("sad", [3], "Give a number"),
        ("craving", 52, "steps of 5"),
        ("units", math.nan, "Give a number"),
        ("units", "nan", "Give a number"),
        ("units", math.inf, "at most"),
        ("units", 10**400, "at most"),
        ("units", "1,5,0", "such as 2 or 2.5"),
        ("units", "1_0", "Give a number"),
        ("drank", "maybe", "yes or no"),
        ("drank", 2, "yes or no"),
        ("drink", "gin", "beer, wine"),
        ("drink", ["beer"], "beer, wine"),
        ("company", ["friends", "pets"], "friends, family"),
        ("company", {"friends": True}, "friends, family"),
        ("woke", "24:10", "24-hour"),
        ("note", "too long", "at most 5"),
        ("note", "a\x00", "plain text"),
        ("note", 5, "plain text"),
        ("intro", "hi", "takes no answer"),
        ("mood", 3, "no such item"),
    ],
)
def test_an_invalid_answer_is_rejected_with_its_cause(item, value, message):
    resolved = collect_errors(**{"drank": True, item: value})
    assert list(resolved) == [item]
    assert message in resolved[item]


def test_error_names_every_invalid_item_but_no_answer():
    with pytest.raises(AnswerError) as raised:
        validate_raw_answers(sad="private", drank="private", woke="private", note="private")
    assert list(raised.value.problems) == ["sad", "drank", "woke", "note"]
    assert "woke: Give a time" in str(raised.value)
    assert "private" not in str(raised.value)


def test_an_unknown_questionnaire_raises_not_found():
    with pytest.raises(NotFoundError, match="evening"):
        validate_answers(PROTOCOL, "evening", {})


def test_hidden_items_resolve_to_their_neutral_values():
    resolved = resolve_raw_answers(drank="no", sober="yes")
    assert [resolved[name] for name in ("units", "drink", "company", "regret", "sober")] == [
        0,
        "",
        [],
        False,
        True,
    ]


def test_items_that_depend_on_a_skipped_item_resolve_to_none():
    assert set(resolve_raw_answers().values()) == {None}
    assert resolve_raw_answers(drank="yes")["regret"] is None


def test_scales_apply_reverse_scoring():
    resolved = resolve_raw_answers(sad=2, tense=3, calm=7, drank="no")
    assert (resolved["distress"], resolved["total"], resolved["abstinence"]) == (2, 12, 1)


def test_a_scale_needs_half_of_its_items_and_prorates_a_sum():
    resolved = resolve_raw_answers(sad=2, tense=4)
    assert (resolved["distress"], resolved["total"]) == (3, 9)
    assert resolve_raw_answers(sad=2)["distress"] is None


def test_a_scale_is_scored_only_where_all_its_items_are_asked():
    assert resolve_values(PROTOCOL, "brief", {"sad": 2}) == {"sad": 2}


def test_choices_are_encoded_one_hot_and_times_as_hours():
    resolved = resolve_raw_answers(
        sad=2, tense=4, drank="yes", drink="wine", company="friends", woke="08:30"
    )
    non_missing = {
        name: value
        for name, value in encode_predictors(PROTOCOL, "all", resolved).items()
        if not math.isnan(value)
    }
    assert non_missing == {
        "sad": 2,
        "tense": 4,
        "drank": 1,
        "drink=beer": 0,
        "drink=wine": 1,
        "company=friends": 1,
        "company=family": 0,
        "woke": 8.5,
        "distress": 3,
        "total": 9,
        "abstinence": 0,
    }


def test_a_hidden_choice_encodes_as_zeros_and_a_skipped_choice_as_nan():
    hidden, skipped = (
        encode_predictors(PROTOCOL, "all", resolve_raw_answers(drank=drank))
        for drank in ("no", "yes")
    )
    for name in ("units", "drink=beer", "company=family"):
        assert hidden[name] == 0
        assert math.isnan(skipped[name])


def validate_without_invalid_answers(raw_answers):
    try:
        return validate_raw_answers(**raw_answers)
    except AnswerError as error:
        return validate_raw_answers(
            **{name: raw_answers[name] for name in raw_answers.keys() - error.problems.keys()}
        )


raw_values = (
    st.none()
    | st.booleans()
    | st.integers(0, 8)
    | st.floats()
    | st.text(max_size=4)
    | st.sampled_from(["yes", "no", "beer", "friends", "07:30"])
)


@given(st.dictionaries(st.sampled_from(list(PROTOCOL.items)), raw_values | st.lists(raw_values)))
def test_accepted_answers_round_trip_through_json_with_the_same_predictor_keys(raw_answers):
    answers = validate_without_invalid_answers(raw_answers | {"regret": "no"})
    assert validate_raw_answers(**json.loads(json.dumps(answers, allow_nan=False))) == answers
    predictors = encode_predictors(PROTOCOL, "all", resolve_values(PROTOCOL, "all", answers))
    assert list(predictors) == list(encode_predictors(PROTOCOL, "all", {}))
    assert "note" not in predictors
