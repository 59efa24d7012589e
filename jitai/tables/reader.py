"""Reads delimited text or a workbook into a DataFrame of stripped strings."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

import pandas as pd

from jitai.core.errors import InputError
from jitai.core.text_decoding import decode_text
from jitai.tables.error_messages import format_suggestion, prefix_errors
from jitai.tables.workbook import WORKBOOK_SIGNATURES, Cells, read_sheets

MAX_BYTES = 200_000_000
MAX_HEADER_SEARCH_ROWS = 50  # rows
SEPARATORS = ",;\t|"
ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def normalise_column_name(text: str) -> str:
    """Convert to snake case: 'Scheduled at' and 'ScheduledAt' both become 'scheduled_at'."""
    separated_text = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", text))
    return "_".join(re.findall(r"[^\W_]+", separated_text.lower()))


def read_file(path: Path) -> bytes:
    """Read at most `MAX_BYTES` + 1 bytes from `path`. Raise InputError if it can't be read."""
    try:
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1)  # One extra byte lets `find_table` detect the excess.
    except OSError as error:
        raise InputError(f"{path}: the file can't be read ({error.strerror}).") from None


def read_table(
    data: bytes,
    source: str,
    required_columns: Collection[str],
    aliases: Mapping[str, str] | None = None,
) -> pd.DataFrame:
    """Return every cell as a stripped string, indexed by line number.

    `aliases` maps alternative normalised column names to canonical ones. Raise InputError, prefixed
    with `source`, if the file is malformed or lacks a required column.
    """
    with prefix_errors(source):
        return find_table(data, required_columns, aliases or {}).read_cells(required_columns)


@dataclass(frozen=True)
class LocatedTable:
    """A table's header, and a function that reads all rows of its file or sheet.

    `sheet_name` is set only if the workbook has several non-empty sheets.
    """

    header_line: int
    column_names: list[str]
    read_rows: Callable[[], Iterable[tuple[int, Cells]]]
    sheet_name: str | None = None

    def read_cells(
        self, required_columns: Collection[str], *, allow_short_rows: bool = False
    ) -> pd.DataFrame:
        """Validate the header and return the rows below it, indexed by line number.

        Set `allow_short_rows` for a tool that omits trailing empty cells.
        """
        _check_header(self.header_line, self.column_names, required_columns)
        read_rows = {
            line: read_cells for line, read_cells in self.read_rows() if line > self.header_line
        }
        if not read_rows:
            raise InputError(f"there are no rows under the header on line {self.header_line}.")
        if allow_short_rows:
            read_rows = {
                line: read_cells + ("",) * (len(self.column_names) - len(read_cells))
                for line, read_cells in read_rows.items()
            }
        _check_row_widths(read_rows, self.column_names)
        return _build_frame(read_rows, self.column_names)


def find_table(
    data: bytes, expected_columns: Collection[str], aliases: Mapping[str, str]
) -> LocatedTable:
    """Locate the table whose header row best matches `expected_columns`."""
    if len(data) > MAX_BYTES:
        raise InputError(f"the file is over the limit of {MAX_BYTES // 1_000_000} MB.")
    if data.startswith(WORKBOOK_SIGNATURES):
        return _find_table_in_workbook(data, expected_columns, aliases)
    text = decode_text(data, ENCODINGS)
    if text is None or "\0" in text:
        raise InputError("this is a binary file, or text in an unknown encoding. Save it as CSV.")
    return _find_table_in_text(text.replace("\N{NO-BREAK SPACE}", " "), expected_columns, aliases)


def _parse_rows(text: str, separator: str) -> Iterator[tuple[int, Cells]]:
    """Yield each non-empty row with the number of the line on which it starts."""
    lines = io.StringIO(text, newline=None)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            stripped_cells = tuple(map(str.strip, cells))
            if any(stripped_cells):
                yield line, stripped_cells
            line = reader.line_num + 1
    except csv.Error:
        raise InputError(
            f"line {line}: a quoted cell doesn't end with a quotation mark, or is too long."
        ) from None


def _find_table_in_text(
    text: str, expected_columns: Collection[str], aliases: Mapping[str, str]
) -> LocatedTable:
    """Detect the separator and the header row. A `sep=` line is skipped like any title row."""
    if not text.strip(SEPARATORS + ' "\r\n'):
        raise InputError("the file is empty.")
    candidates = []
    for separator in SEPARATORS:
        with suppress(InputError):  # The wrong separator can make the quoting invalid.
            for line, names in _iter_header_candidates(
                _parse_rows(text[:1_000_000], separator), aliases
            ):
                candidates.append(LocatedTable(line, names, partial(_parse_rows, text, separator)))
    if not candidates:
        raise InputError("no header was found. Check the quotation marks in the first row.")
    return max(candidates, key=lambda table: _score_header(table.column_names, expected_columns))


def _find_table_in_workbook(
    data: bytes, expected_columns: Collection[str], aliases: Mapping[str, str]
) -> LocatedTable:
    """Return the table on the first sheet that has the most expected columns."""
    sheets = {name: rows for name, rows in read_sheets(data).items() if rows}
    if not sheets:
        raise InputError("the workbook is empty.")
    tables = []
    for sheet, rows in sheets.items():
        line, names = max(
            _iter_header_candidates(rows, aliases),
            key=lambda row: _score_header(row[1], expected_columns),
        )
        tables.append(LocatedTable(line, names, rows.copy, sheet if len(sheets) > 1 else None))
    best_table = max(
        tables, key=lambda table: _score_header(table.column_names, expected_columns)[0]
    )
    if (
        len(
            matching_sheets := [
                repr(table.sheet_name)
                for table in tables
                if table.column_names == best_table.column_names
            ]
        )
        > 1
    ):
        raise InputError(
            f"the sheets {' and '.join(matching_sheets)} have the same columns. "
            "Put all rows on one sheet."
        )
    return best_table


def _iter_header_candidates(
    rows: Iterable[tuple[int, Cells]], aliases: Mapping[str, str]
) -> Iterator[tuple[int, list[str]]]:
    for line, cells in islice(rows, MAX_HEADER_SEARCH_ROWS):
        yield line, [aliases.get(name, name) for name in map(normalise_column_name, cells)]


def _score_header(names: list[str], required_columns: Collection[str]) -> tuple[int, int]:
    return len(set(names) & set(required_columns)), sum(name[:1].isalpha() for name in names)


def _check_header(line: int, names: list[str], required_columns: Collection[str]) -> None:
    counts = Counter(filter(None, names))
    for name in required_columns:
        if name not in counts:
            other_names = [other for other in counts if other not in required_columns]
            raise InputError(
                f"line {line}: the column {name!r} is missing. "
                f"{format_suggestion(name, other_names, counts)}"
            )
    for name, count in counts.items():
        if count > 1:
            raise InputError(f"line {line}: {count} columns are read as {name!r}. Keep one.")


def _check_row_widths(rows: Mapping[int, Cells], names: list[str]) -> None:
    """Reject a row whose cell count suggests shifted columns.

    Trailing separators are accepted only if that row width is the most common one.
    """
    last_named_position = max((index for index, name in enumerate(names, 1) if name), default=0)
    modal_width = Counter(map(len, rows.values())).most_common(1)[0][0]
    for line, cells in rows.items():
        if (
            len(cells) < last_named_position
            or len(cells) not in (len(names), modal_width)
            or any(cells[len(names) :])
        ):
            raise InputError(
                f"line {line}: the header has {len(names)} cells and this row has {len(cells)}. "
                "Give each column a cell, and put quotation marks round one with a separator in it."
            )


def _build_frame(rows: Mapping[int, Cells], names: list[str]) -> pd.DataFrame:
    cells = pd.DataFrame(list(rows.values()), index=pd.Index(list(rows), name="line"), dtype=object)
    columns = {}
    for name, (index, column) in zip(names, cells.items(), strict=False):
        if name:
            columns[name] = column
        elif column.any() and not (index == 0 and _is_row_number_column(column)):
            line = column.index[column.astype(bool)][0]
            raise InputError(f"line {line}: {column[line]!r} is in a column that has no name.")
    return pd.DataFrame(columns, index=cells.index, dtype=str)


def _is_row_number_column(column: pd.Series) -> bool:
    """Return whether `column` holds row numbers, which R and pandas write without a header."""
    return column.is_unique and bool(column.str.isdigit().all())
