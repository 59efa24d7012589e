"""Detects columns that must not become predictors: identifiers, timestamps and free text."""

import re

import pandas as pd

from jitai.tables.cells import UNIX_TIME_PATTERN, is_missing, is_number
from jitai.tables.timestamp_parsing import is_timestamp

MAX_CATEGORY_COUNT = 40
# With fewer values than this, all can be distinct or increasing by chance.
MIN_VALUE_COUNT = 16
IDENTIFIER_NAME_PATTERN = re.compile(
    r"(.+_)?(id|uuid|guid|email|ip_address)|(full_|first_|last_)?name|phone_number"
    r"|row|row_number|index|obsno|counter"
)


def find_non_predictor_columns(items: pd.DataFrame) -> dict[str, str]:
    """Return the exclusion reason by column name. The cells may be text or parsed numbers."""
    reasons = {name: _get_exclusion_reason(name, items[name]) for name in items.columns}
    return {name: reason for name, reason in reasons.items() if reason}


def split_options(cell: str) -> list[str]:
    """Split a comma-separated cell into case-folded options."""
    return [option.strip().casefold() for option in cell.split(",")]


def _get_exclusion_reason(name: str, column: pd.Series) -> str | None:
    counts = {
        text: count
        for value, count in column.value_counts(sort=False).items()
        if not is_missing(text := f"{value:.15g}" if isinstance(value, float) else str(value))
    }
    total = sum(counts.values())
    if IDENTIFIER_NAME_PATTERN.fullmatch(name) or _is_row_counter(counts, len(column)):
        return "an identifier"
    if all(map(is_number, counts)):
        is_time = total and all(
            UNIX_TIME_PATTERN.fullmatch(text) or is_timestamp(text) for text in counts
        )
        return "a date or time" if is_time else None
    if 2 * sum(count for text, count in counts.items() if is_timestamp(text)) > total:
        return "a date or time"
    if 2 * sum(count for text, count in counts.items() if is_number(text)) >= total:
        return None  # A numeric column with invalid cells, which `parse_numbers` reports.
    return "free text" if _is_free_text(counts, total) else None


def _is_row_counter(counts: dict[str, int], row_count: int) -> bool:
    """Return whether every row has a distinct integer, from a range with few gaps."""
    if len(counts) < max(row_count, MIN_VALUE_COUNT) or not all(
        text.isdecimal() for text in counts
    ):
        return False
    numbers = [float(text) for text in counts]
    return max(numbers) - min(numbers) < 2 * row_count


def _is_free_text(counts: dict[str, int], total: int) -> bool:
    options = {option for text in counts for option in split_options(text)}
    has_sentences = sum(len(option.split()) for option in options) >= 3 * len(options)
    is_mostly_unique = 2 * len(options) > total
    return len(options) > MAX_CATEGORY_COUNT or (
        is_mostly_unique and (has_sentences or len(options) > MIN_VALUE_COUNT)
    )
