"""Reads a workbook's cells as the text that an equivalent CSV file would hold."""

import io
import re
import zlib
from datetime import date, datetime, time, timedelta
from functools import cache
from typing import cast
from zipfile import BadZipFile, ZipFile

from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from jitai.core.errors import InputError

WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
MAX_UNPACKED_BYTES = 400_000_000
MAX_EMPTY_CELLS = 5_000_000
FILLED_CELL = re.compile(rb'<(?:\w+:)?c\s[^<>]*?\br="([A-Z]{1,3})(\d{1,9})"[^<>]*(?<!/)>')

type Cells = tuple[str, ...]  # Unlike lists, 500,000 tuples don't slow the garbage collector.


def read_sheets(data: bytes) -> dict[str, list[tuple[int, Cells]]]:
    """Return the non-empty rows of each visible sheet as (row number, cells), by sheet name."""
    try:
        if data.startswith(WORKBOOK_SIGNATURES[0]):
            _enforce_size_limits(data)
        with CalamineWorkbook.from_filelike(io.BytesIO(data)) as workbook:
            sheets = {
                sheet.name: workbook.get_sheet_by_name(sheet.name, load_merged_cells=False)
                for sheet in workbook.sheets_metadata
                if sheet.typ == SheetTypeEnum.WorkSheet
                and sheet.visible == SheetVisibleEnum.Visible
            }
    except CalamineError, BadZipFile, zlib.error, EOFError, RuntimeError:
        raise InputError(
            "this is a zip archive, or an Excel workbook that is damaged or has a password. "
            "Unpack it, or save the sheet as CSV."
        ) from None
    return {name: _read_rows(sheet) for name, sheet in sheets.items()}


def _read_rows(sheet: CalamineSheet) -> list[tuple[int, Cells]]:
    rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    texts = (tuple(map(_format_cell, row)) for row in cast(list[list[object]], rows))
    return [(line, cells) for line, cells in enumerate(texts, 1) if any(cells)]


def _enforce_size_limits(data: bytes) -> None:
    """Raise InputError if the workbook would use too much memory.

    On opening a sheet, calamine allocates every cell up to the last filled row and column.
    """
    with ZipFile(io.BytesIO(data)) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise InputError(
                f"the workbook unpacks to over {MAX_UNPACKED_BYTES / 1e6:g} MB. Save it as CSV."
            )
        for name in archive.namelist():
            width = height = filled_count = 0
            for cell in FILLED_CELL.finditer(archive.read(name)):
                width, height = max(width, _parse_column_number(cell[1])), max(height, int(cell[2]))
                filled_count += 1
            if width * height - filled_count > MAX_EMPTY_CELLS:
                raise InputError(
                    f"a sheet reaches to row {height:,} and column {width:,}, with over "
                    f"{MAX_EMPTY_CELLS:,} empty cells. Delete any stray cell, or save it as CSV."
                )


@cache
def _parse_column_number(column: bytes) -> int:
    """Convert column letters to a number: A is 1, and AA is 27."""
    return 26 * _parse_column_number(column[:-1]) + column[-1] - ord("@") if column else 0


def _format_cell(cell: object) -> str:
    if isinstance(cell, CellError):
        return cell.value
    if isinstance(cell, float):
        return f"{cell:.15g}"  # as many digits as a spreadsheet keeps
    if isinstance(cell, datetime):
        # A time is stored as a fraction of a day, so 09:00 can be read as 08:59:59.999.
        return (cell + timedelta(milliseconds=500)).isoformat(timespec="seconds")
    if isinstance(cell, date | time):
        return cell.isoformat()
    return str(cell).replace("\N{NO-BREAK SPACE}", " ").strip()
