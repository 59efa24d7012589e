"""Parses one date or timestamp. A ValueError's message completes a sentence about the value.

General parsers silently fill in missing parts, swap day and month when one order fails, and ignore
unknown time zones. They are therefore used only for dates that have a month name.
"""

import re
from collections.abc import Iterable
from datetime import date, time, timedelta, timezone
from functools import lru_cache

import pandas as pd

TIME_OF_DAY_PATTERN = re.compile(
    r"[T\s](?:at\s)?"
    r"(?P<hour>\d\d?)[:.](?P<minute>\d\d)(?:[:.](?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?"
    r"(?:\s*(?P<meridiem>[ap])\.?m\.?)?\s*(?P<zone>[a-z]{0,5}\s?(?:[-+][\d:]+)?)$",
    re.IGNORECASE,
)
UTC_OFFSET_PATTERN = re.compile(r"(?:UTC|GMT)?\s?([-+])([01]?\d):?([0-5]\d)?")
OFFSET_HOURS_BY_ZONE = {
    "Z": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "BST": 1,
    "CET": 1, "CEST": 2, "EET": 2, "EEST": 3,
    "EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7,
    "JST": 9, "KST": 9, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13,
}  # fmt: skip
YEAR_FIRST_PATTERN = re.compile(r"(\d{4})[-/.] ?(\d\d?)[-/.] ?(\d\d?)|((?:19|20)\d\d)(\d\d)(\d\d)")
YEAR_LAST_PATTERN = re.compile(r"(\d\d?)[-/.] ?(\d\d?)[-/.] ?(\d{4}|\d\d)")
MONTH_NAME_PATTERN = re.compile("jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec", re.IGNORECASE)
INVALID_TIMESTAMP_MESSAGE = (
    "isn't a date or time that can be read. Write it as 2025-03-27 or 2025-03-27 14:30."
)


def split_timestamp(text: str) -> tuple[str, time]:
    """Return the unparsed date and the parsed time of day, which defaults to midnight."""
    match = TIME_OF_DAY_PATTERN.search(text)
    if match is None:
        return text, time()
    return text[: match.start()].rstrip(", "), _parse_time_of_day(match)


def _parse_time_of_day(match: re.Match[str]) -> time:
    hour, minute, second, fraction, meridiem, zone = match.groups("")
    hours = int(hour)
    if meridiem and hours <= 12:
        hours = hours % 12 + (12 if meridiem in "pP" else 0)
    offset = _parse_timezone(zone.upper()) if zone else None
    try:
        return time(hours, int(minute), int(second or 0), int(fraction[:6].ljust(6, "0")), offset)
    except ValueError:
        raise ValueError("has a time of day that doesn't exist.") from None


@lru_cache
def _parse_timezone(text: str) -> timezone:
    if text in OFFSET_HOURS_BY_ZONE:
        return timezone(timedelta(hours=OFFSET_HOURS_BY_ZONE[text]))
    if match := UTC_OFFSET_PATTERN.fullmatch(text):
        sign, hours, minutes = match.groups("0")
        return timezone(timedelta(hours=int(sign + hours), minutes=int(sign + minutes)))
    raise ValueError("has an unknown or ambiguous time zone. Write an offset, such as +05:30.")


def infer_day_first(date_texts: Iterable[str]) -> bool | None:
    """Return whether the day precedes the month in the first unambiguous date, or None."""
    for text in date_texts:
        if match := YEAR_LAST_PATTERN.fullmatch(text):
            first, second = int(match[1]), int(match[2])
            maybe_year_first = len(match[3]) == 2 and "-" in text  # 25-03-27
            if first <= 12 < second:
                return False
            if second <= 12 < first and not maybe_year_first:
                return True
    return None


def parse_date(text: str, day_first: bool | None) -> date:
    """Parse a date. Raise ValueError if it is invalid, or is ambiguous and `day_first` is None."""
    if match := YEAR_LAST_PATTERN.fullmatch(text):
        return _parse_year_last_date(match, day_first)
    if match := YEAR_FIRST_PATTERN.fullmatch(text):
        year, month, day = (int(part) for part in match.groups() if part)
        return _build_date(year, month, day, "is a date that doesn't exist.")
    return _parse_month_name_date(text)


def _parse_year_last_date(match: re.Match[str], day_first: bool | None) -> date:
    first, second, year = map(int, match.groups())
    if day_first is None and first != second:
        raise ValueError(
            "doesn't show which number is the day and which the month. "
            "Pass --day-first or --month-first, or write dates as 2025-03-27."
        )
    if year < 100:
        year += 2000 if year < 69 else 1900
    if day_first:
        return _build_date(year, second, first, "isn't a date when the day comes first.")
    return _build_date(year, first, second, "isn't a date when the month comes first.")


def _build_date(year: int, month: int, day: int, cause: str) -> date:
    if not 1900 <= year < 2200:
        raise ValueError("has a year outside 1900 to 2199.")
    try:
        return date(year, month, day)
    except ValueError:
        raise ValueError(cause) from None


def _parse_month_name_date(text: str) -> date:
    if not MONTH_NAME_PATTERN.search(text) or len(re.findall(r"\d+", text)) != 2:
        raise ValueError(INVALID_TIMESTAMP_MESSAGE)
    try:
        timestamp = pd.Timestamp(text)
    except ValueError:
        raise ValueError(INVALID_TIMESTAMP_MESSAGE) from None
    return _build_date(timestamp.year, timestamp.month, timestamp.day, INVALID_TIMESTAMP_MESSAGE)


def is_timestamp(text: str) -> bool:
    """Return whether `text` has the format of a date, a time of day, or both."""
    day = TIME_OF_DAY_PATTERN.sub("", f" {text}" if ":" in text else text).strip(" ,")
    has_month_name = MONTH_NAME_PATTERN.search(day) and re.fullmatch(
        r"\D{0,25}(\d+\D{0,12}){2}", day
    )
    return bool(
        not day
        or YEAR_FIRST_PATTERN.fullmatch(day)
        or YEAR_LAST_PATTERN.fullmatch(day)
        or has_month_name
    )
