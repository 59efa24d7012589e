"""Converts a cell of a plain table to a raw answer."""

from itertools import combinations

from jitai.protocol import Item
from jitai.tables.cells import BOOLEAN_VALUES
from jitai.tables.reader import normalise_column_name


def convert_cell_to_answer(item: Item, cell: str | float) -> object:
    """Convert `cell` to the raw answer that `validate_answers` expects for `item`."""
    if item.type == "yes_no" and cell in (0, 1):
        return bool(cell)
    if item.type not in ("single_choice", "multiple_choice"):
        return cell
    text = cell if isinstance(cell, str) else _restore_option_text(item, cell)
    if item.type == "single_choice":
        return _resolve_option_name(item, text)
    return [_resolve_option_name(item, option.strip()) for option in text.split(",")]


def _restore_option_text(item: Item, number: float) -> str:
    """Recover the text of a choice that was parsed as a number.

    This affects options named 1, 2, 3 or yes and no, and the selection 1,3, which parses as 1.3.
    """
    numeric_options = [option for option in item.options if option.isdecimal()]
    spellings = {
        **{BOOLEAN_VALUES[option]: option for option in item.options if option in BOOLEAN_VALUES},
        **{
            float(f"{first}.{second}"): f"{first},{second}"
            for first, second in combinations(numeric_options, 2)
        },
        **{float(option): option for option in numeric_options},
    }
    return spellings.get(number, f"{number:g}")


def _resolve_option_name(item: Item, text: str) -> str:
    """Return the name of the option whose name or label is `text`. Other tools export labels."""
    if text in item.options:
        return text
    names_by_label = {normalise_column_name(label): name for name, label in item.options.items()}
    normalised_text = normalise_column_name(text)
    return (
        normalised_text
        if normalised_text in item.options
        else names_by_label.get(normalised_text, text)
    )
