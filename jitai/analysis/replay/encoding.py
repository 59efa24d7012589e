"""Encodes a table's cells as values for conditions and as numeric inputs for models."""

import math
from collections.abc import Mapping
from typing import Any

from jitai.core.errors import InputError
from jitai.protocol import (
    AnswerError,
    Protocol,
    encode_predictors,
    resolve_values,
    validate_answers,
)
from jitai.tables.answers import convert_cell_to_answer
from jitai.tables.conditions import MultipleChoiceCell
from jitai.tables.plain import PlainTable, TablePrompt
from jitai.tables.predictors import MAX_CATEGORY_COUNT, split_options

# The values that conditions see, and the numbers that models see.
type EncodedRow = tuple[dict[str, Any], dict[str, float]]


def convert_cells(cells: Mapping[Any, Any]) -> dict[str, Any]:
    """Convert a row's cells to the values that conditions see. An empty cell becomes None."""
    return {
        name: None
        if _is_empty(cell)
        else MultipleChoiceCell(cell)
        if isinstance(cell, str)
        else cell
        for name, cell in cells.items()
    }


class ColumnEncoder:
    """Encodes rows without a protocol.

    Numbers pass through. Text is one-hot encoded with the categories seen so far, so that later
    rows cannot leak into earlier predictions.
    """

    def __init__(self, table: PlainTable) -> None:
        self._excluded_columns = table.non_predictor_reasons
        self._categories: dict[str, list[str]] = {}

    def encode_row(self, prompt: TablePrompt, cells: Mapping[Any, Any]) -> EncodedRow:
        """Encode one row. Rows must be passed in the order in which they were answered."""
        values = convert_cells(cells)
        answers: dict[str, float] = {}
        for name, value in values.items():
            if value is not None and name not in self._excluded_columns:
                answers |= (
                    self._encode_one_hot(name, value) if isinstance(value, str) else {name: value}
                )
        return values, answers

    def _encode_one_hot(self, name: str, cell: str) -> dict[str, float]:
        selected_options = split_options(cell)
        categories = list(dict.fromkeys(self._categories.get(name, []) + selected_options))[
            :MAX_CATEGORY_COUNT
        ]
        self._categories[name] = categories
        return {f"{name}={option}": float(option in selected_options) for option in categories}


class ProtocolEncoder:
    """Encodes rows as a live study would encode answers to `questionnaire`.

    A row is encoded under its own protocol version, if that is in `versions`.
    """

    def __init__(
        self,
        table: PlainTable,
        protocol: Protocol,
        questionnaire: str,
        versions: Mapping[str, Protocol],
    ) -> None:
        self._source, self._protocol, self._questionnaire = table.source, protocol, questionnaire
        for name in protocol.measurements.keys() & set(table.items.select_dtypes(exclude=float)):
            raise InputError(f"{table.source}: the measurement {name} must hold numbers, not text.")
        self._versions = versions

    def encode_row(self, prompt: TablePrompt, cells: Mapping[Any, Any]) -> EncodedRow:
        """Encode one row. Raise `InputError` if the protocol does not allow an answer."""
        protocol = self._versions.get(prompt.version, self._protocol)
        raw_answers = {
            name: convert_cell_to_answer(item, cells[name])
            for name, item in protocol.get_items(self._questionnaire).items()
            if name in cells and not _is_empty(cells[name])
        }
        try:
            answers = validate_answers(protocol, self._questionnaire, raw_answers, partial=True)
        except AnswerError as error:
            raise InputError(
                f"{self._source}:{prompt.line}: {error}\nThe protocol doesn't allow this answer. "
                "Recode the column, or leave it out with --drop."
            ) from None
        values = resolve_values(protocol, self._questionnaire, answers)
        return values, encode_predictors(protocol, self._questionnaire, values)


def _is_empty(cell: str | float) -> bool:
    return not cell if isinstance(cell, str) else math.isnan(cell)
