"""Parses text columns as numbers, datetimes or dates. Errors take their line from the index."""

import math
import re
from collections.abc import Iterable
from datetime import UTC, date, datetime
from functools import cache

import pandas as pd

from jitai.protocol.columns import MISSING_VALUE_TOKENS
from jitai.tables.error_messages import build_cell_error
from jitai.tables.timestamp_parsing import infer_day_first, parse_date, split_timestamp

BOOLEAN_VALUES = {"yes": 1.0, "y": 1.0, "true": 1.0, "no": 0.0, "n": 0.0, "false": 0.0}
# The number pattern for each decimal mark, with optional thousands separators.
NUMBER_PATTERNS = {
    mark: re.compile(
        rf"[-+−]?(([1-9]\d{{0,2}}([{group}'’\s]\d{{3}})+|\d+)([{mark}]\d*)?|[{mark}]\d+)"
        r"([eE][-+]?\d+)?"
    )
    for mark, group in [(".", ","), (",", ".")]
}
UNIX_TIME_PATTERN = re.compile(
    r"(1\d{9})(?:\d{3})?(?:[.,]\d*)?"
)  # seconds or milliseconds, 2001 to 2033
FLOAT_TRANSLATION_TABLES = {
    ".": str.maketrans("−", "-", ",'’"),
    ",": str.maketrans("−,", "-.", ".'’"),
}


def is_missing(text: str) -> bool:
    """Return whether `text` is empty or a missing-value token such as NA."""
    return text.lower() in MISSING_VALUE_TOKENS


def is_number(text: str) -> bool:
    """Return whether `text` is a number with either decimal mark."""
    return bool(NUMBER_PATTERNS["."].fullmatch(text) or NUMBER_PATTERNS[","].fullmatch(text))


def detect_decimal_mark(texts: Iterable[str]) -> str | None:
    """Return the decimal mark of the first unambiguous value (1,25 is; 1,250 is not), if any."""
    for text in texts:
        marks = [mark for mark, pattern in NUMBER_PATTERNS.items() if pattern.fullmatch(text)]
        if len(marks) == 1:
            return marks[0]
    return None


def parse_numbers(column: pd.Series, *, table_has_decimal_commas: bool = False) -> pd.Series:
    """Parse `column` as floats, with NaN for missing values and 1 and 0 for yes and no.

    Raise InputError for an invalid or ambiguous number. If other columns have decimal commas
    (`table_has_decimal_commas`), 1.250 is ambiguous as well as 1,250.
    """
    codes, distinct_values = pd.factorize(column)
    texts = distinct_values.tolist()
    mark = detect_decimal_mark(texts)
    if mark is None:
        _reject_ambiguous_numbers(column, texts, ",." if table_has_decimal_commas else ",")
    values = pd.Series([_parse_number(column, text, mark or ".") for text in texts], dtype=float)
    return pd.Series(values.to_numpy()[codes], index=column.index, name=column.name)


def _reject_ambiguous_numbers(column: pd.Series, texts: list[str], ambiguous_marks: str) -> None:
    for text in texts:
        if any(mark in text for mark in ambiguous_marks) and is_number(text):
            cause = (
                "could have decimals or a thousands separator. "
                "Save the column without thousands separators, or with more or fewer decimals."
            )
            raise build_cell_error(column, text, cause)


def _parse_number(column: pd.Series, text: str, mark: str) -> float:
    if NUMBER_PATTERNS[mark].fullmatch(text):
        value = float("".join(text.translate(FLOAT_TRANSLATION_TABLES[mark]).split()))
        if math.isinf(value):
            raise build_cell_error(column, text, "is infinite.")
        return value
    if is_missing(text):
        return math.nan
    if text.lower() in BOOLEAN_VALUES:
        return BOOLEAN_VALUES[text.lower()]
    if is_number(text):
        raise build_cell_error(
            column, text, f"doesn't use {mark!r} for decimals, as other rows do."
        )
    raise build_cell_error(
        column, text, "isn't a finite number. Correct it, or leave the cell empty."
    )


def parse_datetimes(column: pd.Series, day_first: bool | None) -> list[datetime | None]:
    """Parse `column` as aware datetimes, with None for missing values.

    A value keeps its UTC offset; local times without one are labelled UTC. If `day_first` is None,
    the order of day and month is inferred. Raise InputError for an invalid or ambiguous value.
    """
    datetimes_by_text = _parse_distinct_datetimes(column, day_first)
    naive_texts = [
        text for text, timestamp in datetimes_by_text.items() if timestamp.tzinfo is None
    ]
    if naive_texts and any(timestamp.utcoffset() for timestamp in datetimes_by_text.values()):
        cause = "has no UTC offset, but other times have. Give one to all or to none."
        raise build_cell_error(column, naive_texts[0], cause)
    datetimes_by_text.update(
        (text, datetimes_by_text[text].replace(tzinfo=UTC)) for text in naive_texts
    )
    return [datetimes_by_text.get(text) for text in column.tolist()]


def convert_unix_times(column: pd.Series) -> pd.Series:
    """Convert Unix times to ISO 8601 in UTC, in whole seconds. Other cells are unchanged."""

    def convert_cell(text: str) -> str:
        match = UNIX_TIME_PATTERN.fullmatch(text)
        return f"{datetime.fromtimestamp(int(match[1]), UTC):%Y-%m-%dT%H:%M:%SZ}" if match else text

    return column.map(convert_cell)


def parse_dates(column: pd.Series, day_first: bool | None) -> list[date | None]:
    """Parse `column` as dates, with None for missing values. See `parse_datetimes`."""
    datetimes_by_text = {
        text: timestamp.date()
        for text, timestamp in _parse_distinct_datetimes(column, day_first).items()
    }
    return [datetimes_by_text.get(text) for text in column.tolist()]


def _parse_distinct_datetimes(column: pd.Series, day_first: bool | None) -> dict[str, datetime]:
    """Parse each distinct non-missing value. The result is naive if the text has no UTC offset."""
    parse_date_cached = cache(parse_date)  # a long table has few distinct days
    text = ""
    try:
        parts = {}
        for text in column.unique().tolist():
            if not is_missing(text):
                parts[text] = split_timestamp(text)
        if day_first is None:
            day_first = infer_day_first(dict.fromkeys(day for day, _ in parts.values()))
        datetimes_by_text = {}
        for text, (day, time_of_day) in parts.items():
            datetimes_by_text[text] = datetime.combine(
                parse_date_cached(day, day_first), time_of_day
            )
    except ValueError as error:
        raise build_cell_error(column, text, str(error)) from None
    return datetimes_by_text
