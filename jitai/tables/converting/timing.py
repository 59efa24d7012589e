"""Converts prompt times to local time, removes duplicate prompts, and numbers days and beeps."""

import re
from datetime import datetime
from itertools import batched
from zoneinfo import ZoneInfo, available_timezones

import pandas as pd

from jitai.core.errors import InputError
from jitai.tables.cells import (
    UNIX_TIME_PATTERN,
    convert_unix_times,
    parse_dates,
    parse_datetimes,
    parse_numbers,
)
from jitai.tables.converting.draft import (
    TableDraft,
    format_count,
    format_line_numbers,
    mask_non_missing,
)
from jitai.tables.error_messages import build_cell_error
from jitai.tables.plain import REPORTED_AT_SUFFIX
from jitai.tables.timestamp_parsing import split_timestamp
from jitai.tables.writing import format_iso_timestamp

WHOLE_NUMBER = re.compile(r"\d{1,9}([.,]0{0,2})?")
SYNTHETIC_START_DATE = pd.Timestamp("2001-01-01")
TIME_ROLES = ("scheduled_at", "answered_at")


def synthesise_times(draft: TableDraft) -> None:
    """Generate prompt times that preserve row order, from each row's date or day and its beep."""
    items = draft.items
    beeps = parse_numbers(items["beep"])
    if beeps.isna().all():
        beeps = items.groupby([draft.prompts["participant"], items["day"]]).cumcount() + 1
    if "date" in items and mask_non_missing(items["date"]).any():
        days = pd.to_datetime(
            pd.Series(parse_dates(items["date"], draft.options.day_first), items.index)
        )
        synthetic_parts = "times of day are"
    else:
        day_numbers = parse_numbers(items["day"])
        if (out_of_range_days := items["day"][day_numbers.abs() > 36_500]).any():
            raise build_cell_error(
                out_of_range_days,
                out_of_range_days.iloc[0],
                "is no day in a study. Name the times with --time.",
            )
        days = SYNTHETIC_START_DATE + pd.to_timedelta(day_numbers - 1, "D")
        synthetic_parts = "dates, weekdays and times of day are"
    hours = 9 + 12 * (beeps - beeps.min()) / max(beeps.max() - beeps.min(), 1)
    timestamps = days + pd.to_timedelta(hours, "h").dt.round("s")
    draft.prompts["scheduled_at"] = timestamps.dt.strftime("%Y-%m-%dT%H:%M:%S").fillna("")
    draft.source_columns["scheduled_at"] = "date"
    draft.add_note(
        f"No column with the prompts' times was found, so {synthetic_parts} made up: "
        "beeps lie evenly from 09:00 to 21:00. If the file has one, name it with --time."
    )


def normalise_times(draft: TableDraft) -> None:
    """Rewrite the times as ISO 8601, and add the sort key `at` in Unix seconds."""
    roles = [
        role
        for role in draft.prompts.columns
        if role in TIME_ROLES or role.endswith(REPORTED_AT_SUFFIX)
    ]
    # Parse as one column, so that all share the day/month order and the UTC offset check.
    texts = pd.concat([_expand_unix_times(draft, draft.get_role_column(role)) for role in roles])
    timestamps = _convert_to_local_time(
        draft, texts, parse_datetimes(texts, draft.options.day_first)
    )
    columns = map(list, batched(timestamps, len(draft.prompts), strict=True))
    times_by_role = dict(zip(roles, columns, strict=True))
    scheduled_times = times_by_role["scheduled_at"]
    with_offsets = any(timestamp and timestamp.utcoffset() for timestamp in timestamps)
    draft.prompts["at"] = [
        timestamp.timestamp() if timestamp else None for timestamp in scheduled_times
    ]
    if "answered_at" in times_by_role:
        times_by_role["answered_at"] = _clamp_answer_times(
            draft, scheduled_times, times_by_role["answered_at"]
        )
    for role, column in times_by_role.items():
        draft.prompts[role] = [
            format_iso_timestamp(timestamp, with_offsets) for timestamp in column
        ]


def _expand_unix_times(draft: TableDraft, column: pd.Series) -> pd.Series:
    non_empty_cells = column[column != ""]
    if non_empty_cells.empty or not non_empty_cells.str.fullmatch(UNIX_TIME_PATTERN).all():
        return column
    if draft.options.timezone is None:
        raise InputError(
            f"the column {column.name} holds Unix times, which don't show the local clock. Name "
            "the zone, as in --timezone Europe/Brussels, or --timezone UTC if they are local."
        )
    return convert_unix_times(column)


def _convert_to_local_time(
    draft: TableDraft, texts: pd.Series, timestamps: list[datetime | None]
) -> list[datetime | None]:
    name = draft.options.timezone
    aware_texts = {text for text in texts.unique() if text and split_timestamp(text)[1].tzinfo}
    if name is None:
        if aware_texts and not any(timestamp and timestamp.utcoffset() for timestamp in timestamps):
            draft.add_note(
                "Times are marked as UTC, and were taken as the local clock. "
                "If the participants lived in another zone's time, name it with --timezone."
            )
        return timestamps
    if name not in available_timezones():
        raise InputError(f"--timezone: {name!r} is not a zone, such as Europe/Brussels.")
    zone = ZoneInfo(name)
    return [
        timestamp
        and (timestamp.astimezone(zone) if text in aware_texts else timestamp.replace(tzinfo=zone))
        for text, timestamp in zip(texts, timestamps, strict=True)
    ]


def _clamp_answer_times(
    draft: TableDraft, scheduled_times: list[datetime | None], answered_times: list[datetime | None]
) -> list[datetime | None]:
    """Clamp each answer time to its prompt's time, since a phone's clock can lag the server's."""
    is_early = [
        bool(scheduled_at and answered_at and answered_at < scheduled_at)
        for scheduled_at, answered_at in zip(scheduled_times, answered_times, strict=True)
    ]
    if lines := draft.prompts.index[is_early].tolist():
        answers = format_count(len(lines), "answer")
        draft.add_note(
            f"Moved {answers} from before the prompt to its time: {format_line_numbers(lines)}."
        )
    return [
        scheduled_at if is_clamped else answered_at
        for scheduled_at, answered_at, is_clamped in zip(
            scheduled_times, answered_times, is_early, strict=True
        )
    ]


def deduplicate_prompts(draft: TableDraft, is_answered: pd.Series) -> None:
    """Keep one row per participant and time, preferring the first answered row.

    Raise InputError if over 10% of answered rows share a time with different answers, because those
    rows are probably distinct prompts.
    """
    keys = draft.prompts[["participant", "at"]]
    answers = pd.concat([keys, draft.items], axis="columns", ignore_index=True)[is_answered]
    conflicts = keys.loc[answers.drop_duplicates().index]
    conflicts = conflicts[conflicts.duplicated(keep=False)].sort_values(["participant", "at"])
    if 10 * len(conflicts) > len(answers):
        first, second = conflicts.index[:2]
        raise InputError(
            f"lines {first} and {second} have the same participant and time but other answers, as "
            f"have {len(conflicts) - 2:,} more. A long table has one row for each prompt. "
            "If the date and the time of day are in two columns, "
            "name them with --date and --time."
        )
    answered_first = keys.loc[is_answered.sort_values(ascending=False, kind="stable").index]
    draft.drop_rows(answered_first.duplicated().sort_index(), "another row has the same prompt")


def number_prompts(draft: TableDraft) -> None:
    """Number the days and beeps, keeping the file's numbers if every row has an integer."""
    for name in ("day", "beep", "burst"):
        if name not in draft.items:
            continue
        if all(map(WHOLE_NUMBER.fullmatch, draft.items[name].unique())):
            draft.prompts[name] = draft.items.pop(name)
        else:
            has_values = mask_non_missing(draft.items[name]).any()
            draft.drop_columns([name], "not a whole number in every row" if has_values else "empty")
    prompts = draft.prompts.sort_values("at")
    if "day" not in prompts:
        days = pd.to_datetime(prompts["scheduled_at"].str[:10])
        first_days = days.groupby(prompts["participant"]).transform("min")
        prompts["day"] = ((days - first_days).dt.days + 1).astype(str)
        draft.add_note("Days are counted from each participant's first prompt.")
    if "beep" not in prompts:
        keys = [name for name in ("participant", "burst", "day") if name in prompts]
        prompts["beep"] = (prompts.groupby(keys).cumcount() + 1).astype(str)
        draft.add_note("Beeps are numbered in the order of each day's rows.")
    draft.prompts = prompts.sort_index()
