"""Tests the loading of protocols, and the line and message of each validation error."""

import math
import subprocess
import sys
from contextlib import suppress
from datetime import date, time, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jitai.core.errors import InputError
from jitai.protocol import ProtocolError, load_protocol, read_protocol_text
from jitai_schedulers.planning import DailyWindow

VALID_PROTOCOL = """\
study: trial
title: Café study
groups: [bulimia, alcohol]
payment: {per_answer: 0.20, currency: EUR}
covariates:
  lockdown: {2027-03-01: 55.5, 2027-01-01: 0}
items:
  craving: {type: slider, text: Craving?, labels: {0: None, 100: Strong}}
  sad: {type: likert, text: Sad?, min: 1, max: 5}
  drank: {type: yes_no, text: "Drank {since}?", short: drinking}
  units: {type: number, text: Units?, show_if: drank, neutral: 0}
  meal: {type: single_choice, text: Meal?, options: {no: No, overate: Too much}}
  company: {type: multiple_choice, text: Who?, options: {friends: Friends, family: Family}}
  woke_at: {type: time, text: When?}
  note: {type: text, text: More?}
scales:
  distress: {items: [craving, sad], reverse: [sad]}
questionnaires:
  morning:
    items: [woke_at, note]
    schedule: {bursts: {length: 10 days}, times: [08:30]}
  report: {items: [meal], schedule: self_initiated}
  momentary:
    items: [craving, sad, drank, units, meal, company]
    schedule:
      bursts: {count: 2, length: 1 week, gap: 2 weeks, weekdays: [thu, fri]}
      prompts_per_day: 8
      window: 09:00-22:30
      min_gap: 30 minutes
    reminders: [20 minutes, 1 hour 30 minutes]
outcomes:
  binge:
    when: meal == "overate"
    groups: [bulimia]
    thresholds: {call: 0.5}
    until_trusted: {text: craving >= 70}
tiers:
  text: {action: text, threshold: 0.3, messages: [Take a breath.]}
  call: {action: call, threshold: 0.6, messages: [Hello.], probability: 0.5}
support: {quiet_hours: 22:30-08:00, run_in: 3 days}
messages: {prompt: "Hello {link}"}
safety:
  risk: {when: distress > 90 or woke_at < "04:00"}
model: {decides: hybrid}
"""
OUTCOME_CONDITION = 'meal == "overate"'
START, ZONE = date(2027, 1, 1), ZoneInfo("Europe/Brussels")

# Each entry is (original text, replacement, expected part of the only error message).
MISTAKES = [
    ("title:", "titel:", "no key 'titel'; did you mean 'title'?"),
    ("items:\n  craving", "itmes:\n  craving", "did you mean 'items'?"),
    ("neutral:", "nuetral:", "did you mean 'neutral'?"),
    ("type: slider", "type: slidder", "did you mean 'slider'?"),
    ("decides: hybrid", "decides: best", "choose from hybrid, pooled_enet"),
    ("[thu, fri]", "[Thursday, fri]", "choose from mon, tue"),
    ("study: trial", "study: My Trial", "small letters"),
    ("title: Café study", "title:", "is empty"),
    ("text: Sad?, ", "", "'text' is missing"),
    ("text: Sad?", "text: Sad?, text: Low?", "'text' appears twice"),
    ("0: None,", "0: None, 0.0: Zero,", "appears twice"),
    ("max: 5", "max: five", "must be a number, such as 3 or 0.5, not 'five'"),
    ("max: 5", "max: .nan", "must be a number"),
    ("max: 5", "max: 1", "more than min"),
    ("max: 5", "max: 100", "use a slider"),
    ("text: Craving?", "text: Craving?, step: 7", "don't end on 100"),
    ("100: Strong", "101: Strong", "between 0 and 100"),
    ("text: When?", "text: When?, min: 0", "type time has no 'min'"),
    ("{no: No, overate", "{no: No, na: Not applicable, overate", "read as a missing value"),
    ("{no: No, overate", "{overate", "at least two options"),
    (", neutral: 0", "", "add 'neutral'"),
    ("{since}", "{snice}", "only {since}"),
    ("show_if: drank", "show_if: drunk", "did you mean 'drank'?"),
    ("show_if: drank", "show_if: units > 1", "its own answer"),
    ("show_if: drank", f"show_if: {OUTCOME_CONDITION}", "comes later in 'momentary'"),
    ("show_if: drank", 'show_if: woke_at > "09:00"', "'momentary' doesn't ask"),
    ("show_if: drank", "show_if: distress > 3", "is a scale"),
    ("  lockdown:", "  day:", "a column of every data table"),
    ("  lockdown:", "  not:", "a word of conditions"),
    ("  binge:", "  sad:", "already used by items.sad on line 9"),
    ("2027-03-01", "01/03/2027", "year-month-day"),
    ("[craving, sad], rev", "[meal, sad], rev", "can't be scored"),
    ("reverse: [sad]", "reverse: [units]", "no item of this scale"),
    ("sad], reverse: [sad]", "units], reverse: [units]", "needs a min and a max"),
    ("[craving, sad, drank,", "[craving, sad, drnak,", "did you mean 'drank'?"),
    ("[woke_at, note]", "[woke_at, note, note]", "listed twice"),
    ("items: [meal]", "items: meal", "must be a list"),
    ("self_initiated", "sometimes", "must be self_initiated"),
    ("self_initiated", "self_initiated, reminders: [1 hour]", "no prompt to remind of"),
    ("times: [08:30]", "times: [08:30], weeks: [4]", "exactly one way"),
    ("times: [08:30]", "prompts_per_day: 2", "both prompts_per_day and window"),
    ("[08:30]", "[08:30, 08:35]", "closer than the minimum gap"),
    ("[08:30]", "[00:05, 23:55]", "23:55 and 00:05 are closer"),
    ("[08:30]", "[8.30]", "24-hour clock"),
    ("10 days", "36 hours", "whole days"),
    ("10 days", "2 months", "minutes, hours, days or weeks"),
    ("count: 2", "count: 999", "at most 10 years"),
    ("length: 1 week", "length: 1 day", "outside the chosen weekdays"),
    ("prompts_per_day: 8", "prompts_per_day: 30", "no room for 30 a day"),
    ("09:00-22:30", "9 to 5", "such as 09:00-22:30"),
    ("min_gap: 30 minutes", "min_gap: 30", "such as 30 minutes"),
    ("1 hour 30 minutes", "4 hours", "expired by then"),
    ("1 hour 30 minutes", "10 minutes", "later than the last"),
    (OUTCOME_CONDITION, 'meal == "overeat"', "did you mean 'overate'?"),
    (OUTCOME_CONDITION, 'meal in ["no", "overeat"]', "did you mean 'overate'?"),
    (OUTCOME_CONDITION, "meal == overate", 'goes in quotes: "overate"'),
    (OUTCOME_CONDITION, "meal == 2", "'meal' is a choice and can't be compared with a number"),
    (OUTCOME_CONDITION, 'meal > "no"', "can't be used with >"),
    (OUTCOME_CONDITION, 'drank == "yes"', "'drank' is yes or no"),
    (OUTCOME_CONDITION, 'company == "friends"', '"friends" in company'),
    (OUTCOME_CONDITION, "drank and 'freinds' in company", "did you mean 'friends'?"),
    (OUTCOME_CONDITION, "sad in company", "can't hold a number"),
    (OUTCOME_CONDITION, "drank and 'no' in meal", "'in' must be followed by"),
    (OUTCOME_CONDITION, "craving", "can't stand alone"),
    (OUTCOME_CONDITION, "100 < craving", "never above 100"),
    (OUTCOME_CONDITION, "sad == 0", "never below 1"),
    (OUTCOME_CONDITION, "1 == 1", "must name an item"),
    (OUTCOME_CONDITION, 'meal = "overate"', "write =="),
    (OUTCOME_CONDITION, "! drank", "write 'not'"),
    (OUTCOME_CONDITION, "(!drank)", "write 'not'"),
    (OUTCOME_CONDITION, 'mael == "no"', "did you mean 'meal'?"),
    ("title: ", "title:\xa0", "no-break spaces"),
    (OUTCOME_CONDITION, 'drank and woke_at > "09:00"', "no questionnaire with bursts"),
    ("groups: [bulimia]\n", "groups: [bulimea]\n", "did you mean 'bulimia'?"),
    ("groups: [bulimia]\n", "questionnaire: momentry\n", "did you mean 'momentary'?"),
    ("{call: 0.5}", "{cal: 0.5}", "did you mean 'call'?"),
    ("{call: 0.5}", "{call: 0.2}", "must rise"),
    ("craving >= 70", 'woke_at > "09:00"', "needs 'woke_at'"),
    ("threshold: 0.6", "threshold: 0.3", "'text' has 0.3 and 'call' has 0.3"),
    ("threshold: 0.6", "threshold: 60", "at most 1"),
    ("probability: 0.5", "probability: 0", "more than 0"),
    (", messages: [Hello.]", "", "a call needs at least one"),
    ("Hello.", "'Hello {name}'", "would not be filled in"),
    ("Hello.", "a" * 1601, "at most 1600 characters"),
    ("Hello {link}", "Hello", "must contain {link}"),
    ("90 or woke_at", "90 and woke_at", "would never raise an alert"),
    ("per_answer: 0.20", "per_answer: -1", "at least 0"),
    ("      window", "\twindow", "spaces, not tabs"),
    ("[woke_at, note]", "[woke_at, note", "close each bracket"),
    (OUTCOME_CONDITION, '"friends" in company', "'single quotes'"),
    ("Café", "Caf\x07", "control character"),
]


def capture_protocol_error(text):
    with pytest.raises(ProtocolError) as raised:
        load_protocol(text, "study.yaml")
    return raised.value


def find_line_number(fragment):
    return VALID_PROTOCOL[: VALID_PROTOCOL.index(fragment)].count("\n") + 1


@pytest.mark.parametrize(("old", "new", "message"), MISTAKES, ids=lambda text: text[:30])
def test_one_mistake_produces_one_message_on_its_line(old, new, message):
    (problem,) = capture_protocol_error(VALID_PROTOCOL.replace(old, new, 1)).problems
    assert message in problem.message
    assert problem.line == find_line_number(old)


def test_mistakes_of_every_kind_are_reported_together():
    edits = {
        "title:": "titel:",
        "max: 5": "max: five",
        "text: Units?, show_if: drank": "txet: Units?, show_if: drunk",
        "text: More?": "text: More?, text: Again?",
        "count: 2": "count: none",
        "prompts_per_day: 8": "prompts_per_day: 30",
        OUTCOME_CONDITION: 'meal == "overeat" and cravng > 1',
        "action: call, threshold: 0.6": "action: cal, threshold: 0.1",
    }
    text = VALID_PROTOCOL
    for old, new in edits.items():
        text = text.replace(old, new)
    lines = str(capture_protocol_error(text)).splitlines()
    assert [line.split(": ")[0] for line in lines] == [
        f"study.yaml:{number}" for number in (2, 9, 11, 11, 15, 26, 27, 33, 33, 39, 39)
    ]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("    until_trusted: {text: craving >= 70}\n", "", "add 'until_trusted'"),
        ("groups: [bulimia]\n", "questionnaire: report\n", "'report' has no bursts"),
        (OUTCOME_CONDITION, 'note == "x"', "a condition can't use"),
        ("[woke_at, note]", "[woke_at, note, units]", "which 'morning' doesn't ask"),
        ("[craving, sad, drank,", "[craving, drank,", "would never be scored"),
        (
            VALID_PROTOCOL[VALID_PROTOCOL.index("outcomes:") : VALID_PROTOCOL.index("tiers:")],
            "",
            "add one under 'outcomes'",
        ),
    ],
)
def test_inconsistent_sections_are_rejected(old, new, message):
    assert message in str(capture_protocol_error(VALID_PROTOCOL.replace(old, new)))


EXPONENTIAL_ALIASES = "a0: &a0 [x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 10)
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not a protocol"),
        ("participant,day\n1,2\n", "not a protocol"),
        ("#" * 250_001, "at most 250 kB"),
        ("a: " + "[" * 5000, "12 levels"),
        ("a: &a [*a]", "12 levels"),
        ("a: &a {<<: *a}", "12 levels"),
        (EXPONENTIAL_ALIASES, "20,000"),
        ("a: *nowhere", "undefined alias"),
        ("a: 1\n---\nb: 2", "another document"),
        ('a: "\\UFFFFFFFF"', "can't be read as YAML"),
        ("%YAML 1.7\n---\na: 1", "can't be read as YAML"),
    ],
    ids=lambda text: text[:20],
)
def test_a_malformed_or_oversized_document_is_rejected(text, message):
    assert message in str(capture_protocol_error(text))


MUTATION_TOKENS = [
    "",
    "[]",
    "{}",
    "[[a]]",
    "{a: b}",
    "0",
    "-1",
    "1e308",
    "null",
    "true",
    "drank",
    "[",
    "'",
]


@settings(max_examples=300)
@given(st.data())
def test_any_mutation_loads_or_raises_protocol_error(data):
    tokens = VALID_PROTOCOL.replace(",", " ,").replace("}", " }").replace("\n", " \n").split(" ")
    for _ in range(data.draw(st.integers(1, 2))):
        token_index = data.draw(
            st.sampled_from([index for index, token in enumerate(tokens) if token])
        )
        tokens[token_index] = data.draw(st.sampled_from(MUTATION_TOKENS) | st.sampled_from(tokens))
    with suppress(ProtocolError):
        for questionnaire in load_protocol(" ".join(tokens)).questionnaires.values():
            assert bool(questionnaire.plan_prompts(START, ZONE, 1)) == bool(questionnaire.schedule)


def test_values_are_not_coerced_and_defaults_are_applied():
    protocol = load_protocol(VALID_PROTOCOL)
    momentary, craving = protocol.questionnaires["momentary"], protocol.items["craving"]
    assert protocol.items["meal"].options == {"no": "No", "overate": "Too much"}
    assert (craving.min, craving.max, craving.labels) == (0, 100, {0: "None", 100: "Strong"})
    assert [protocol.items[name].short for name in ("drank", "woke_at")] == ["drinking", "woke at"]
    assert momentary.reminders == (timedelta(minutes=20), timedelta(minutes=90))
    assert (momentary.expires_after, momentary.grace) == (timedelta(hours=4), timedelta(minutes=30))
    assert protocol.support.quiet_hours == DailyWindow(time(22, 30), time(8))
    assert list(protocol.tiers) == ["text", "call"]


def test_an_outcome_belongs_to_the_first_repeated_questionnaire_with_its_items():
    assert load_protocol(VALID_PROTOCOL).outcomes["binge"].questionnaire == "momentary"


def test_outcome_thresholds_override_tier_thresholds():
    assert load_protocol(VALID_PROTOCOL).get_starting_thresholds("binge") == {
        "text": 0.3,
        "call": 0.5,
    }


def test_a_covariate_value_applies_from_its_date():
    days = [date(2026, 12, 31), date(2027, 2, 28), date(2027, 3, 1)]
    before, *later = (
        load_protocol(VALID_PROTOCOL).get_covariate_values(day)["lockdown"] for day in days
    )
    assert math.isnan(before)
    assert later == [0, 55.5]


def test_an_item_can_inherit_keys_with_a_yaml_merge():
    text = VALID_PROTOCOL.replace("sad: {", "sad: &mood {").replace(
        "  note:", "  low: {text: Low?, <<: *mood}\n  note:"
    )
    low = load_protocol(text).items["low"]
    assert (low.type, low.text, low.max) == ("likert", "Low?", 5)


def test_a_personal_window_moves_random_times_but_not_fixed_ones():
    questionnaires = load_protocol(VALID_PROTOCOL).questionnaires
    night_window = DailyWindow.parse("18:00-03:00")
    random_times, fixed_times, self_initiated_times = (
        [
            prompt.scheduled_at.astimezone(ZONE).time()
            for prompt in questionnaires[name].plan_prompts(START, ZONE, 1, night_window)
        ]
        for name in ("momentary", "morning", "report")
    )
    assert len(random_times) == 32
    assert all(map(night_window.contains, random_times))
    assert (fixed_times, self_initiated_times) == ([time(8, 30)] * 10, [])


def test_an_infeasible_personal_window_is_rejected():
    momentary = load_protocol(VALID_PROTOCOL).questionnaires["momentary"]
    with pytest.raises(InputError, match="10:00-12:00 has no room for 8 a day"):
        momentary.plan_prompts(START, ZONE, 1, DailyWindow.parse("10:00-12:00"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_windows_encodings_and_line_endings_give_the_same_protocol(tmp_path, encoding):
    path = tmp_path / "study.yaml"
    path.write_text(VALID_PROTOCOL, encoding=encoding, newline="\r\n")
    assert load_protocol(read_protocol_text(path)) == load_protocol(VALID_PROTOCOL)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "No such file"),
        (VALID_PROTOCOL.encode("cp1252"), "save it as UTF-8"),
        (b"#" * 300_000, "kB"),
    ],
    ids=["missing", "code page", "too large"],
)
def test_an_unreadable_file_is_rejected_with_its_cause(tmp_path, content, message):
    path = tmp_path / "study.yaml"
    if content:
        path.write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_protocol_text(path)


def test_reading_a_protocol_imports_no_numerical_library():
    script = "import sys, jitai.protocol; sys.exit(bool({'numpy', 'pandas'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", script], check=True)
