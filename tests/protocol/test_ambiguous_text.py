"""Tests the rejection of text that YAML would truncate or split, or that is too long when sent."""

import re
from pathlib import Path

import pytest

from jitai.protocol import ProtocolError, load_protocol, load_stored_protocol
from tests.support.harness import PROTOCOL, SECRET, edit_protocol_source


def set_crisis_line(text):
    return PROTOCOL.replace("Call 0800 123 at any hour.", text)


def set_messages(text):
    return PROTOCOL.replace("[Take a breath., Go for a walk.]", text)


@pytest.mark.parametrize(
    ("source", "expected_path"),
    [
        (set_crisis_line("Call 555 0100 ext #2"), "crisis_line"),
        (set_crisis_line("Call 555 0100 ext #2").replace("\n", "\r\n"), "crisis_line"),
        (set_crisis_line("Call 555 0100  #2"), "crisis_line"),
        (set_crisis_line("Call 555 0100 # 2"), "crisis_line"),
        (set_crisis_line("Call 555 0100 and press # to talk"), "crisis_line"),
        (set_crisis_line("Call 555 0100\n  and press #"), "crisis_line"),
        (set_crisis_line("#988"), "crisis_line"),
        (PROTOCOL + "calls:\n  goodbye: Keep going! #recovery", "calls.goodbye"),
        (PROTOCOL + "translations:\n  nl:\n    Check-ins: Meting #1", "translations.nl.Check-ins"),
        (set_messages("[Breathe in, then out.]"), "tiers.text.messages"),
        (set_messages("[Breathe in, then out]"), "tiers.text.messages"),
        (set_messages("[breathe in, then out]"), "tiers.text.messages"),
        (set_messages("[Rest., Hello, Sam.]"), "tiers.text.messages"),
        (set_messages("[Walk 1,000 steps]"), "tiers.text.messages"),
        (PROTOCOL + "consent: {text: [If you stop, we erase it.]}", "consent.text"),
        (PROTOCOL + "exercises: {a: {title: A, steps: [Sit, then rest.]}}", "exercises.a.steps"),
    ],
    ids=lambda value: value if len(value) < 40 else "",
)
def test_ambiguous_text_is_rejected_but_a_stored_version_loads(source, expected_path):
    with pytest.raises(ProtocolError) as raised:
        load_protocol(source)

    [problem] = raised.value.problems
    assert re.match(f"{expected_path}: '.*' is ambiguous", problem.message)
    assert load_stored_protocol(source).study == "trial"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('"Call 555 0100 ext #2" #checked', "Call 555 0100 ext #2"),
        (">-\n  Call 555 0100 ext #2", "Call 555 0100 ext #2"),
        ("Call 555 0100 ext#2", "Call 555 0100 ext#2"),
        ("Call 555 0100 # checked in May", "Call 555 0100"),
        ("Call 555 0100. # 24 hours", "Call 555 0100."),
        ("Call 555 0100  # 24 hours", "Call 555 0100"),
        ("Call 555 0100  #checked", "Call 555 0100"),
        ("# to be decided", None),
    ],
)
def test_ordinary_comments_are_accepted(text, expected):
    source = set_crisis_line(text).replace("240 minutes", "240 minutes #4 hours")
    assert load_protocol(source).crisis_line == expected


@pytest.mark.parametrize(
    ("text", "expected_count"),
    [
        ('["Breathe in, then out."]', 1),
        ('["Breathe in", "then out."]', 2),
        ("[Take a breath, Go for a walk]", 2),
        ("[Ready?, Go!, 3 breaths.]", 3),
        ("[first, second]", 2),
    ],
)
def test_ordinary_lists_are_accepted(text, expected_count):
    assert len(load_protocol(set_messages(text)).tiers["text"].messages) == expected_count


@pytest.mark.parametrize("command", ["check", "apply"])
def test_commands_name_the_line_of_ambiguous_text(jitai, monkeypatch, command):
    monkeypatch.setenv("JITAI_SECRET_KEY", SECRET)
    Path("study.yaml").write_text(set_crisis_line("Call 555 0100 ext #2"))
    result = jitai(command, "study.yaml")

    assert result.status == 1
    assert "study.yaml:4: crisis_line: 'Call 555 0100 ext #2' is ambiguous" in result.err


@pytest.mark.parametrize(
    ("edits", "expected"),
    [
        ({"messages__prompt": "x" * 1481 + "{link}"}, "messages.prompt: has 1601"),
        ({"safety__unsafe__message": "x" * 1590 + "{link}"}, "safety.unsafe.message: has 1710"),
        ({"crisis_line": "x" * 1590}, "crisis_line: gives messages.auto_reply 1631"),
        ({"translations": {"nl": {"Call 0800 123 at any hour.": "x" * 1590}}}, "in language nl"),
        ({"tiers__text__messages": ["🙂" * 801]}, "tiers.text.messages: has 1602"),
        (
            {
                "topics__urge": {"about": ["craving"], "message": "x" * 1590},
                "tiers__text__topics": ["urge"],
                "tiers__text__messages": ["{link}"],
            },
            "topics.urge.message: has 1711",
        ),
    ],
)
def test_the_length_limit_counts_filled_in_placeholders(edits, expected):
    source = edit_protocol_source(PROTOCOL, **edits)
    with pytest.raises(ProtocolError, match=expected):
        load_protocol(source)

    assert load_stored_protocol(source).study == "trial"


def test_a_message_at_the_length_limit_is_accepted():
    text = "x" * 1480 + "{link}"
    assert (
        load_protocol(edit_protocol_source(PROTOCOL, messages__prompt=text)).messages.prompt == text
    )
