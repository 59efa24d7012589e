"""A UTC offset is rejected as a time zone, and no zone with the opposite sign is suggested."""

from pathlib import Path

import pytest

from jitai.core.errors import InputError
from jitai.store import Participant
from jitai.study.participants.lifecycle import change_participant
from jitai_schedulers.zones import parse_zone_name
from tests.support.harness import PROTOCOL

OFFSETS = [
    *("GMT+1", "gmt -5", "GMT1", "UTC+1", "UTC 2", "utc1", "UTC\u221203:00", "+01:00", "-0500"),
    *("1", "CET-1", "Etc/GMT+01", "Etc/UTC+1", "GMT+5:30", "(UTC+01:00) Brussels"),
]


@pytest.mark.parametrize("offset", OFFSETS)
def test_an_offset_is_rejected_with_a_specific_error(offset):
    with pytest.raises(ValueError, match=r"is a UTC offset.*Europe/Brussels"):
        parse_zone_name(offset)


@pytest.mark.parametrize("text", ["GMT", "Etc/GMT+", "Etc/GMT+l", "Greenwich"])
def test_no_fixed_offset_zone_is_suggested(text):
    with pytest.raises(ValueError, match="is not a time zone") as error:
        parse_zone_name(text)
    assert "mean Etc/" not in str(error.value)


def test_enrolment_changes_and_the_schedule_command_reject_an_offset(study, jitai):
    with pytest.raises(InputError, match="is a UTC offset"):
        study.enrol_participant("p2", timezone="GMT+1")
    with pytest.raises(InputError, match="is a UTC offset"):
        change_participant(study.context, study.id, "p1", {"timezone": "GMT+1"})

    Path("study.yaml").write_text(PROTOCOL)
    result = jitai("schedule", "study.yaml", "--start", "2026-01-08", "--timezone", "GMT+1")
    assert (result.status, "is a UTC offset" in result.err) == (1, True)


def test_a_stored_fixed_offset_zone_can_be_saved_again_and_gets_prompts(study):
    study.enrol_participant("p2", timezone="Etc/GMT-1")
    change_participant(study.context, study.id, "p2", {"timezone": "Etc/GMT-1"})

    assert study.advance_to_next_prompt()
    assert (study.now.hour, study.list_rows(Participant)[1].timezone) == (8, "Etc/GMT-1")
