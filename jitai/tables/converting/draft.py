"""The intermediate state of a table during conversion, and the log of changes made to it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import pandas as pd

from jitai.core.errors import InputError
from jitai.tables.cells import is_missing

MAX_LISTED_LINES = 12


@dataclass(frozen=True)
class ConversionOptions:
    """The user's options for reading a file. Column names are the file's, in any spelling."""

    participant: str | None = None
    time: str | None = None
    date: str | None = None
    answered: str | None = None
    questionnaire: str | None = None
    timezone: str | None = None
    drop: Sequence[str] | None = None
    day_first: bool | None = None


@dataclass
class ConversionLog:
    """The dropped columns and the line numbers of dropped rows, by reason, and other notes."""

    columns: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    rows: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    notes: list[str] = field(default_factory=list)

    def format_messages(self) -> list[str]:
        """Return one message per reason and note, for display to the user."""
        rows = [
            f"Left out {format_count(len(lines), 'row')} ({reason}): {format_line_numbers(lines)}."
            for reason, lines in self.rows.items()
        ]
        columns = [
            f"Left out {format_count(len(names), 'column')} ({reason}): {', '.join(names)}."
            for reason, names in self.columns.items()
        ]
        return [*rows, *columns, *self.notes]


@dataclass
class TableDraft:
    """A table during conversion. `items` and `prompts` are both indexed by line number.

    Columns move from `items` to `prompts` as their roles are identified. A column of `prompts` is
    named after its role, and `source_columns` maps the role to its name in the file.
    """

    items: pd.DataFrame
    options: ConversionOptions
    log: ConversionLog
    prompts: pd.DataFrame = field(init=False)
    source_columns: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.prompts = pd.DataFrame(index=self.items.index)

    def assign_role(self, role: str, name: str) -> None:
        """Copy the item column `name` to `prompts[role]`, with "" for missing values."""
        self.source_columns[role] = name
        self.prompts[role] = self.items[name].where(mask_non_missing(self.items[name]), "")

    def get_role_column(self, role: str) -> pd.Series:
        """Return the column for `role` under its name in the file, for error messages."""
        return self.prompts[role].rename(self.source_columns.get(role, role))

    def drop_columns(self, names: Iterable[str], reason: str) -> None:
        """Drop those of `names` that are item columns, and log them under `reason`."""
        if present_names := [name for name in names if name in self.items]:
            self.log.columns[reason] += present_names
            self.items = self.items.drop(columns=present_names)

    def drop_rows(self, mask: pd.Series, reason: str) -> None:
        """Drop and log the rows where `mask` is true. Raise InputError if none would remain."""
        if mask.all():
            raise InputError(f"every row would be left out ({reason}).")
        if mask.any():
            lines = mask.index[mask].tolist()
            self.log.rows[reason] += lines
            self.items, self.prompts = self.items.drop(index=lines), self.prompts.drop(index=lines)

    def rename_items(self, names: Mapping[str, str]) -> None:
        """Rename item columns, except where the new name is already in use."""
        for old_name, new_name in names.items():
            if new_name not in self.items:
                self.items = self.items.rename(columns={old_name: new_name})

    def add_note(self, message: str) -> None:
        """Add `message` to the conversion log."""
        self.log.notes.append(message)


def mask_non_missing(column: pd.Series) -> pd.Series:
    """Return a boolean mask of the cells that are not missing."""
    return column.isin([text for text in column.unique() if not is_missing(text)])


def format_count(number: int, noun: str) -> str:
    """Format a count with its noun, such as "1 row" or "1,200 rows"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def format_line_numbers(lines: Iterable[int]) -> str:
    """Format at most `MAX_LISTED_LINES` line numbers, followed by the count of the others."""
    sorted_lines = sorted(lines)
    overflow_suffix = (
        f" and {len(sorted_lines) - MAX_LISTED_LINES:,} more"
        if len(sorted_lines) > MAX_LISTED_LINES
        else ""
    )
    line_list = ", ".join(map(str, sorted_lines[:MAX_LISTED_LINES]))
    return f"line{'' if len(sorted_lines) == 1 else 's'} {line_list}{overflow_suffix}"
