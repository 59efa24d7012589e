"""Matches a table's columns to a protocol's items, outcomes and measurements."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import pandas as pd

from jitai.analysis.replay.encoding import convert_cells
from jitai.core.errors import InputError
from jitai.protocol import Item, Protocol
from jitai.tables.conditions import is_condition, parse_table_condition
from jitai.tables.error_messages import format_suggestion
from jitai.tables.plain import PlainTable
from jitai.tables.reader import normalise_column_name

# Answers that cover a smaller fraction of an item's range probably use another scale.
MIN_RANGE_COVERAGE = 0.2


def apply_column_mappings(
    table: PlainTable, protocol: Protocol, mappings: Sequence[str]
) -> PlainTable:
    """Apply `--map` options: NAME=COLUMN renames a column, and NAME=CONDITION derives one."""
    known_names = [*protocol.items, *protocol.outcomes, *protocol.measurements]
    columns, renamed_columns = {}, set()
    for text in mappings:
        name, _, source = (part.strip() for part in text.partition("="))
        if not source:
            raise InputError(
                f"--map '{text}': write the protocol's name, =, and the file's column."
            )
        if name not in known_names:
            hint = format_suggestion(name, known_names, list_prefix="It has")
            raise InputError(f"--map: the protocol has no item or outcome '{name}'. {hint}")
        if name in columns:
            raise InputError(f"--map: '{name}' is given twice.")
        if is_condition(source, list(table.items.columns)):
            columns[name] = _evaluate_condition(table, source)
        else:
            columns[name] = _get_column(table, source)
            renamed_columns.add(normalise_column_name(source))
    return replace(table, items=table.items.drop(columns=list(renamed_columns)).assign(**columns))


def _evaluate_condition(table: PlainTable, text: str) -> pd.Series:
    rows = [convert_cells(cells) for cells in table.items.to_dict("records")]
    condition = parse_table_condition(text, rows, "--map")
    return pd.Series([condition.evaluate(row) for row in rows], dtype=float)


def _get_column(table: PlainTable, name: str) -> pd.Series:
    if normalise_column_name(name) not in table.items:
        hint = format_suggestion(normalise_column_name(name), table.items.columns)
        raise InputError(f"--map: {table.source} has no column '{name}'. {hint}")
    return table.items[normalise_column_name(name)]


def describe_match(table: PlainTable, protocol: Protocol) -> Iterator[str]:
    """Yield lines that list the matched, missing and unused columns, and any warnings.

    Only questionnaires with an outcome are considered, because only they feed the models.
    """
    items = {
        name: item
        for outcome in protocol.outcomes.values()
        for name, item in protocol.get_items(outcome.questionnaire).items()
        if item.type not in ("text", "information")
    }
    expected_names = [*items, *protocol.measurements]
    usable_names = [*expected_names, *protocol.outcomes]
    names_by_heading = {
        "Matched to the protocol": [name for name in usable_names if name in table.items],
        "Not in the file, so missing": [name for name in expected_names if name not in table.items],
        "Not used, as no item or outcome has the name (see --map)": [
            name for name in table.items.columns if name not in usable_names
        ],
    }
    yield from (
        f"{heading}: {', '.join(names)}." for heading, names in names_by_heading.items() if names
    )
    for name, item in items.items():
        if name in table.items:
            yield from _iter_item_warnings(name, item, table, protocol)


def _iter_item_warnings(
    name: str, item: Item, table: PlainTable, protocol: Protocol
) -> Iterator[str]:
    dependencies = item.show_if.names if item.show_if else ()
    if missing_names := sorted(
        dependency
        for dependency in dependencies
        if dependency in protocol.items and dependency not in table.items
    ):
        yield (
            f"Warning: {name} counts only if {item.show_if}, and the file has no "
            f'{" or ".join(missing_names)}. Derive it, as in --map "{missing_names[0]}={name} > 0".'
        )
    column = table.items[name]
    if item.type in ("likert", "slider") and column.dtype == float and column.nunique() > 2:
        low, high = column.min(), column.max()
        if high - low < MIN_RANGE_COVERAGE * ((item.max or 0) - (item.min or 0)):
            yield (
                f"Warning: {name} runs from {low:g} to {high:g} in the file, and from {item.min} "
                f"to {item.max} in the protocol. If the scales differ, rescale the column."
            )
