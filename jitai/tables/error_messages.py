"""Builds error messages that name a table's file, line and column."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

import pandas as pd

from jitai.core.errors import InputError


@contextmanager
def prefix_errors(source: str) -> Iterator[None]:
    """Prefix the message of any InputError raised in the block with the file name `source`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}") from None


def build_cell_error(column: pd.Series, text: str, cause: str) -> InputError:
    """Build an error that names the line and column of the first cell equal to `text`."""
    line = column.index[column == text].min()
    location = f"line {line}" if column.name is None else f"line {line}, column {column.name}"
    cell_description = repr(text[:60]) if text else "the empty cell"
    return InputError(f"{location}: {cell_description} {cause}")


def format_suggestion(
    name: str,
    candidates: Iterable[str],
    choices: Iterable[str] = (),
    list_prefix: str = "The columns are",
) -> str:
    """Suggest the candidate closest to `name`, or list `choices` (by default, the candidates)."""
    names = list(candidates)
    if matches := get_close_matches(name, names, n=1):
        return f"Did you mean {matches[0]!r}?"
    return f"{list_prefix}: {', '.join(choices or names)[:300] or 'none'}."
