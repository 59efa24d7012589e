"""Writes CSV files that are safe from formula injection when opened in a spreadsheet."""

import io
from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import chain
from pathlib import Path
from typing import IO

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from jitai.core.private_files import write_private_file
from jitai.tables.plain import REPORTED_AT_SUFFIX, PlainTable

STRING_TYPES = (pa.string(), pa.large_string())
FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


def write_batches(
    column_names: Sequence[str],
    batches: Iterable[pa.Table],
    file: IO[bytes],
    separator: str = ",",
    missing_value: str = "",
) -> int:
    """Write a header and `batches` to `file` as CSV, and return the number of data rows."""
    header = pa.table([[name] for name in column_names], column_names)
    row_count = -1
    for batch in chain([header], batches):
        columns = [
            _escape_formulas(column) if column.type in STRING_TYPES else column
            for column in batch.columns
        ]
        # Arrow quotes either all text or none.
        is_quoted = any(
            pc.any(pc.match_substring_regex(column, f'["\r\n{separator}]')).as_py()
            for column in columns
            if column.type in STRING_TYPES
        )
        options = pyarrow.csv.WriteOptions(
            include_header=False,
            delimiter=separator,
            null_string=missing_value,
            quoting_style="needed" if is_quoted else "none",
        )
        pyarrow.csv.write_csv(pa.table(columns, batch.column_names), file, options)
        row_count += len(batch)
    return row_count


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write `table` as a CSV file that only its owner can read."""
    write_private_file(path, format_csv(table))


def format_csv(table: pd.DataFrame) -> str:
    """Return `table` as CSV text, without its index."""
    arrow_table = pa.Table.from_pandas(table, preserve_index=False)
    write_batches(arrow_table.column_names, [arrow_table], file := io.BytesIO())
    return file.getvalue().decode()


def write_plain_table(table: PlainTable, path: Path) -> None:
    """Write `table` as CSV, with only those optional columns that differ from their defaults."""
    prompts = table.prompts
    with_offsets = any(prompt.scheduled_at.utcoffset() for prompt in prompts)
    has_answers = (table.items.notna() & (table.items != "")).any(axis="columns").tolist()
    columns: dict[str, list[object]] = {
        "participant": [prompt.participant for prompt in prompts],
        "scheduled_at": [
            format_iso_timestamp(prompt.scheduled_at, with_offsets) for prompt in prompts
        ],
        "day": [prompt.day for prompt in prompts],
        "beep": [prompt.beep for prompt in prompts],
    }
    if any(prompt.answered_at != prompt.scheduled_at for prompt in prompts):
        times = [prompt.answered_at if prompt.answered else None for prompt in prompts]
        columns["answered_at"] = [
            format_iso_timestamp(timestamp, with_offsets) for timestamp in times
        ]
    if any(prompt.burst != 1 for prompt in prompts):
        columns["burst"] = [prompt.burst for prompt in prompts]
    if any(prompt.support != "none" for prompt in prompts):
        columns["support"] = [prompt.support for prompt in prompts]
    if len(table.versions) > 1:
        columns["protocol_version"] = [prompt.version for prompt in prompts]
    if has_answers != [prompt.answered for prompt in prompts]:
        columns["status"] = ["answered" if prompt.answered else "missed" for prompt in prompts]
    for outcome in dict.fromkeys(
        name for prompt in prompts for name in prompt.episode_report_times
    ):
        times = [prompt.episode_report_times.get(outcome) for prompt in prompts]
        columns[outcome + REPORTED_AT_SUFFIX] = [
            format_iso_timestamp(timestamp, with_offsets) for timestamp in times
        ]
    write_csv(pd.concat([pd.DataFrame(columns), table.items], axis=1), path)


def format_iso_timestamp(timestamp: datetime | None, with_offset: bool) -> str:
    """Format `timestamp` as ISO 8601, or return "" for None."""
    if timestamp is None:
        return ""
    return (timestamp if with_offset else timestamp.replace(tzinfo=None)).isoformat()


def _escape_formulas(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Prefix ' to text that a spreadsheet would evaluate. Numeric columns must not be passed."""
    first_characters = pc.utf8_slice_codeunits(column, 0, 1)
    is_formula = pc.is_in(first_characters, pa.array(FORMULA_PREFIXES, column.type))
    if not pc.any(is_formula).as_py():
        return column
    return pc.if_else(is_formula, pc.utf8_replace_slice(column, 0, 0, "'"), column)
