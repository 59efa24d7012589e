"""Prompt planning: counts, windows and gaps hold across time zones and daylight saving time."""

import time as system_time
from datetime import UTC, date, datetime, time, timedelta
from itertools import groupby, pairwise
from statistics import mean
from zoneinfo import ZoneInfo

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from jitai_schedulers.planning import (
    BurstDays,
    DailyWindow,
    FixedTimes,
    ScheduleError,
    SemiRandomTimes,
    SetWeeks,
    plan_prompts,
)

MINUTE, HOUR, DAY, WEEK = (timedelta(**{unit: 1}) for unit in ("minutes", "hours", "days", "weeks"))
BRUSSELS = ZoneInfo("Europe/Brussels")
SPRING, AUTUMN = date(2025, 3, 30), date(2025, 10, 26)
ONE_DAY = BurstDays(1, DAY)
DAYTIME = SemiRandomTimes(8, DailyWindow.parse("09:00-22:30"), 30 * MINUTE)

# Days on which the clocks change: by half an hour, by two hours, at midnight, for Ramadan.
DST_TRANSITIONS = {
    "Europe/Brussels": [SPRING, AUTUMN],
    "America/New_York": [date(2025, 3, 9), date(2025, 11, 2)],
    "Australia/Lord_Howe": [date(2025, 4, 6), date(2025, 10, 5)],
    "America/Santiago": [date(2025, 4, 6), date(2025, 9, 7)],
    "America/Havana": [date(2025, 3, 9), date(2025, 11, 2)],
    "America/Nuuk": [SPRING, AUTUMN],
    "Antarctica/Troll": [SPRING, AUTUMN],
    "Africa/Casablanca": [date(2025, 2, 23), date(2025, 4, 6)],
    "Pacific/Chatham": [date(2025, 4, 6), date(2025, 9, 28)],
    "Asia/Kathmandu": [SPRING],
    "Pacific/Kiritimati": [SPRING],
}
dst_transitions = st.sampled_from(
    [(ZoneInfo(zone), day) for zone in DST_TRANSITIONS for day in DST_TRANSITIONS[zone]]
)
# Clocks change at night, so half of the times are drawn there.
clock_times = st.builds(
    time, st.sampled_from([23, 0, 1, 2, 3]) | st.integers(0, 23), st.sampled_from([0, 10, 30, 45])
)


@st.composite
def semi_random_times(draw):
    start = draw(clock_times)
    window = DailyWindow(start, draw(clock_times.filter(lambda end: end != start)))
    count = draw(st.integers(1, min(12, window.length // MINUTE)))
    max_gap_minutes = min((window.length - MINUTE) // max(count - 1, 1), DAY // count) // MINUTE
    return SemiRandomTimes(
        count, window, MINUTE * draw(st.integers(1, max_gap_minutes) | st.just(max_gap_minutes))
    )


def group_by_date(prompts):
    return {day: list(group) for day, group in groupby(prompts, lambda prompt: prompt.date)}


def format_wall_times(prompts, zone=BRUSSELS):
    return [
        prompt.scheduled_at.astimezone(zone).replace(tzinfo=None).isoformat() for prompt in prompts
    ]


@settings(max_examples=600)
@given(semi_random_times(), dst_transitions, st.integers())
def test_count_window_and_gap_hold_through_clock_changes(times, transition, seed):
    zone, day = transition
    try:
        prompts = plan_prompts(BurstDays(1, 5 * DAY), times, day - 2 * DAY, zone, seed)
    except ScheduleError:
        # Only a schedule with less slack than the largest clock change may be rejected.
        assert times.window.length - (times.count - 1) * times.min_gap <= 2 * HOUR or (
            DAY - times.count * times.min_gap <= 2 * HOUR
            or DAY - times.window.length <= times.min_gap + 2 * HOUR
        )
        return
    assert [(prompt.day, prompt.beep) for prompt in prompts] == [
        (number, beep) for number in range(1, 6) for beep in range(1, times.count + 1)
    ]
    assert all(
        later.scheduled_at - earlier.scheduled_at >= times.min_gap
        for earlier, later in pairwise(prompts)
    )
    for prompt in prompts:
        opens_at = datetime.combine(prompt.date, times.window.start)
        wall_time = prompt.scheduled_at.astimezone(zone).replace(tzinfo=None)
        assert opens_at <= wall_time < opens_at + times.window.length
        assert (prompt.scheduled_at.tzinfo, prompt.scheduled_at.microsecond) == (UTC, 0)


@given(semi_random_times(), st.integers())
def test_each_equal_block_of_the_window_holds_one_prompt(times, seed):
    assume(DAY - times.window.length >= times.min_gap)
    opens_at = datetime.combine(SPRING, times.window.start, UTC)
    prompts = plan_prompts(ONE_DAY, times, SPRING, ZoneInfo("UTC"), seed)
    blocks = [
        (prompt.scheduled_at - opens_at) * times.count // times.window.length for prompt in prompts
    ]
    assert blocks == list(range(times.count))


@given(st.sets(clock_times, min_size=1, max_size=6), dst_transitions)
def test_fixed_times_keep_their_number_and_gap_through_clock_changes(times, transition):
    zone, day = transition
    fixed = FixedTimes(tuple(times), 10 * MINUTE)
    prompts = plan_prompts(BurstDays(1, 5 * DAY), fixed, day - 2 * DAY, zone, 0)
    assert len(prompts) == 5 * len(times)
    assert all(
        later.scheduled_at - earlier.scheduled_at >= 10 * MINUTE
        for earlier, later in pairwise(prompts)
    )
    for regular_day in (prompts[: len(times)], prompts[-len(times) :]):
        assert [prompt.scheduled_at.astimezone(zone).time() for prompt in regular_day] == sorted(
            times
        )


@given(
    st.integers(1, 5),
    st.integers(7, 25),
    st.integers(0, 40),
    st.frozensets(st.integers(0, 6), min_size=1),
    st.dates(date(2026, 1, 1), date(2030, 1, 1)),
)
def test_bursts_prompt_on_exactly_their_weekdays(count, length, gap, weekdays, start):
    prompts = plan_prompts(
        BurstDays(count, length * DAY, gap * DAY, weekdays), DAYTIME, start, BRUSSELS, 1
    )
    calendar = [start + DAY * offset for offset in range(400)]
    first, *_ = allowed = [day for day in calendar if day.weekday() in weekdays]
    burst_positions = {day: divmod((day - first).days, length + gap) for day in allowed}
    assert [(prompt.date, prompt.burst, prompt.day) for prompt in prompts if prompt.beep == 1] == [
        (day, burst + 1, (day - first).days + 1)
        for day, (burst, offset) in burst_positions.items()
        if burst < count and offset < length
    ]


def test_the_first_burst_waits_for_its_starting_weekday():
    friday = date(2027, 1, 1)
    days = BurstDays(1, WEEK, weekdays=frozenset({3, 4, 5}), starts_on=3)
    assert plan_prompts(days, DAYTIME, friday, BRUSSELS, 1)[0].date == date(2027, 1, 7)


def test_follow_ups_fall_whole_weeks_after_the_start():
    prompts = plan_prompts(SetWeeks((24, 12)), FixedTimes((time(10),), MINUTE), SPRING, BRUSSELS, 1)
    assert [(prompt.burst, prompt.day, prompt.date) for prompt in prompts] == [
        (1, 1, SPRING + 12 * WEEK),
        (2, 85, SPRING + 24 * WEEK),
    ]


def test_a_skipped_time_fires_at_the_transition_and_keeps_the_gap():
    times = FixedTimes((time(2, 30), time(3)), 30 * MINUTE)
    assert format_wall_times(plan_prompts(ONE_DAY, times, SPRING, BRUSSELS, 1)) == [
        "2025-03-30T03:00:00",
        "2025-03-30T03:30:00",
    ]


def test_a_repeated_time_fires_once_at_its_first_occurrence():
    (prompt,) = plan_prompts(ONE_DAY, FixedTimes((time(2, 30),), MINUTE), AUTUMN, BRUSSELS, 1)
    assert prompt.scheduled_at == datetime(2025, 10, 26, 0, 30, tzinfo=UTC)


def test_a_window_shortened_by_dst_is_rejected_with_its_date():
    times = SemiRandomTimes(8, DailyWindow.parse("00:00-04:00"), 30 * MINUTE)
    assert len(plan_prompts(ONE_DAY, times, SPRING - DAY, BRUSSELS, 1)) == 8
    with pytest.raises(ScheduleError, match="on 2025-03-30, when the clocks change"):
        plan_prompts(ONE_DAY, times, SPRING, BRUSSELS, 1)


def test_a_window_that_leaves_no_gap_before_the_next_day_is_rejected():
    with pytest.raises(ScheduleError, match="no room"):
        SemiRandomTimes(5, DailyWindow.parse("00:00-23:00"), 5 * HOUR).validate()


def test_times_are_spread_over_their_blocks():
    prompts = plan_prompts(BurstDays(1, 1000 * DAY), DAYTIME, SPRING, ZoneInfo("UTC"), 1)
    for beep in range(8):
        block_fractions = [
            (prompt.scheduled_at - datetime.combine(prompt.date, time(9), UTC)) / (13.5 * HOUR) * 8
            - beep
            for prompt in prompts[beep::8]
        ]
        assert min(block_fractions) < 0.02
        assert max(block_fractions) > 0.98
        assert mean(block_fractions) == pytest.approx(0.5, abs=0.06)


def test_the_seed_determines_the_times():
    first, repeated, other = (
        plan_prompts(ONE_DAY, DAYTIME, SPRING, BRUSSELS, seed) for seed in (1, 1, 2)
    )
    assert first == repeated
    assert not {prompt.scheduled_at for prompt in first} & {prompt.scheduled_at for prompt in other}


def test_another_zone_keeps_the_times_on_the_wall_clock():
    tokyo, year = ZoneInfo("Asia/Tokyo"), BurstDays(1, 365 * DAY)
    original, relocated = (
        plan_prompts(year, DAYTIME, SPRING, zone, 1) for zone in (BRUSSELS, tokyo)
    )
    assert format_wall_times(original) == format_wall_times(relocated, tokyo)


def test_changing_some_days_moves_no_other_day():
    daily = group_by_date(plan_prompts(BurstDays(1, 2 * WEEK), DAYTIME, SPRING, BRUSSELS, 1))
    sundays = BurstDays(1, 2 * WEEK, weekdays=frozenset({6}))
    weekly = group_by_date(plan_prompts(sundays, DAYTIME, SPRING, BRUSSELS, 1))
    assert weekly == {day: daily[day] for day in (SPRING, SPRING + WEEK)}


@pytest.mark.skipif(not hasattr(system_time, "tzset"), reason="the host's zone can't be switched")
def test_the_plan_is_independent_of_the_host_time_zone(monkeypatch):
    plans = []
    for host in ("UTC0", "FAR-14"):
        with monkeypatch.context() as patch:
            patch.setenv("TZ", host)
            system_time.tzset()
            plans.append(plan_prompts(BurstDays(1, WEEK), DAYTIME, SPRING - DAY, BRUSSELS, 1))
        system_time.tzset()
    assert plans[0] == plans[1]


def test_a_window_may_cross_midnight_and_excludes_its_end():
    night = DailyWindow.parse("22:30 – 8:00")
    assert str(night) == "22:30-08:00"
    assert all(map(night.contains, [time(22, 30), time(0), time(7, 59, 59)]))
    assert not any(map(night.contains, [time(8), time(12), time(22, 29, 59)]))
    assert DailyWindow.parse("18:00-24:00").contains(time(23, 59))


@pytest.mark.parametrize("text", ["", "09:00", "9-22", "09:00-25:00", "09:00-09:00", "9am-5pm"])
def test_a_malformed_window_is_rejected(text):
    with pytest.raises(ValueError, match="window"):
        DailyWindow.parse(text)
