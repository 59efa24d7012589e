"""Infers which item columns are numeric and which are text, and parses them."""

import re
from collections import Counter
from collections.abc import Collection

import pandas as pd

from jitai.tables.cells import (
    BOOLEAN_VALUES,
    detect_decimal_mark,
    is_missing,
    is_number,
    parse_numbers,
)

CHOICE_CODES = re.compile(r"\d\d?(,\d\d?){2,}")  # 1,3,4
INFINITY_TOKENS = {"inf", "+inf", "-inf", "infinity", "-infinity"}


def parse_item_columns(cells: pd.DataFrame, text_columns: Collection[str] = ()) -> pd.DataFrame:
    """Parse numeric columns as floats, with NaN for missing values.

    Other columns, and those in `text_columns`, stay strings, with "" for missing values.
    """
    counts = {name: _count_answers(cells[name]) for name in cells.columns}
    numeric_columns = {
        name for name in counts if name not in text_columns and _is_numeric(counts[name])
    }
    has_decimal_commas = any(detect_decimal_mark(counts[name]) == "," for name in numeric_columns)
    columns = {
        name: parse_numbers(cells[name], table_has_decimal_commas=has_decimal_commas)
        if name in numeric_columns
        else cells[name].where(cells[name].isin(counts[name]), "")
        for name in counts
    }
    return pd.DataFrame(columns, index=cells.index)


def _count_answers(column: pd.Series) -> dict[str, int]:
    counts = Counter(column.astype(object).tolist())
    return {text: count for text, count in counts.items() if not is_missing(text)}


def _is_numeric(counts: dict[str, int]) -> bool:
    """Return whether at least half of the values are numbers, or all others are yes or no.

    Yes and no don't count towards the half, because a yes/no/maybe item would then be rejected.
    """
    non_numeric_values = [
        text for text in counts if not is_number(text) and text.lower() not in INFINITY_TOKENS
    ]
    if all(value.lower() in BOOLEAN_VALUES for value in non_numeric_values):
        return True
    if any(CHOICE_CODES.fullmatch(value) for value in non_numeric_values):
        return False
    return 2 * sum(counts[value] for value in non_numeric_values) <= sum(counts.values())
