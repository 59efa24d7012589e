"""Reads a file that must already be a plain table, without the conversion that commands apply."""

from pathlib import Path

from jitai.tables.plain import REQUIRED_COLUMNS, PlainTable, parse_plain_table
from jitai.tables.reader import read_file, read_table


def read_plain_table(path: Path, day_first: bool | None = None) -> PlainTable:
    """Read and validate the plain table at `path`."""
    return parse_plain_table(
        read_table(read_file(path), str(path), REQUIRED_COLUMNS), str(path), day_first
    )
