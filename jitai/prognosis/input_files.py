"""Read files with one row per person, and join them into one frame of numbers and text."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from jitai.core.errors import InputError
from jitai.tables import cells
from jitai.tables.error_messages import build_cell_error, prefix_errors
from jitai.tables.reader import read_table

ID_COLUMN_NAMES = (
    *("id", "participant", "participant_id", "subject", "subject_id", "subjectid"),
    *("patient", "patient_id", "patientid", "person", "person_id", "record_id", "measure_volume"),
)
# A column is numeric if more than this proportion of its distinct values are numbers. Its other
# values are then reported as typing errors.
NUMERIC_PROPORTION_THRESHOLD = 0.8


@dataclass(frozen=True)
class PrognosisDataset:
    """The joined input of a prognosis run, with notes for the report."""

    frame: pd.DataFrame  # Indexed by person ID.
    # The columns that are not from the labels file. They are the default predictors.
    predictor_columns: list[str]
    notes: list[str]


def read_dataset(
    table: Path,
    outcome: str,
    *,
    id_column: str | None = None,
    labels: Path | None = None,
    joined: Sequence[Path] = (),
    ignored: Collection[str] = (),
) -> PrognosisDataset:
    """Read `table`, and join the `joined` and `labels` files to it.

    Files are joined on `id_column`, else on a conventional ID column, else on their first column.
    The `ignored` columns are left as text.
    """
    is_single_file = not labels and not joined
    required = [outcome, *([id_column] if id_column else [])]
    frame = _read_file(
        table,
        required if is_single_file else [],
        id_column,
        ignored,
        requires_id=not is_single_file,
    )
    notes: list[str] = []
    for path in joined:
        frame = _join_file(frame, _read_file(path, [], id_column, ignored), path, notes)
    predictor_columns = list(frame.columns)
    if labels:
        label_frame = _read_file(labels, required, id_column, ignored)
        frame = _join_file(frame.drop(columns=outcome, errors="ignore"), label_frame, labels, notes)
    return PrognosisDataset(frame, predictor_columns, notes)


def _read_file(
    path: Path,
    required: list[str],
    id_column: str | None,
    ignored: Collection[str],
    *,
    requires_id: bool = True,
) -> pd.DataFrame:
    raw_frame = read_table(path.read_bytes(), path.name, required)
    id_name = next((name for name in (id_column, *ID_COLUMN_NAMES) if name in raw_frame), None)
    id_name = id_name or (raw_frame.columns[0] if requires_id else None)
    with prefix_errors(path.name):
        ids = (
            _parse_ids(raw_frame.pop(id_name))
            if id_name
            else [str(row + 1) for row in range(len(raw_frame))]
        )
        decimal_marks = {
            cells.detect_decimal_mark(column.unique()) for _, column in raw_frame.items()
        }
        columns = {
            name: column
            if name in ignored
            else _convert_column(column, has_decimal_commas="," in decimal_marks)
            for name, column in raw_frame.items()
        }
    return pd.DataFrame(columns, index=raw_frame.index).set_axis(pd.Index(ids, name=id_name))


def _parse_ids(column: pd.Series) -> list[str]:
    if (column == "").any():
        raise build_cell_error(column, "", "should say who the row is about.")
    if column.iloc[-1].lower() in ("total", "sum", "mean", "average"):
        raise build_cell_error(column, column.iloc[-1], "isn't a person. Delete that row.")
    if len(duplicates := column[column.duplicated()]):
        cause = f"is also on line {duplicates.index[0]}. A prognosis takes one row per person."
        raise build_cell_error(column, duplicates.iloc[0], cause)
    return column.tolist()


def _convert_column(column: pd.Series, *, has_decimal_commas: bool) -> pd.Series:
    texts = [text for text in column.unique().tolist() if not cells.is_missing(text)]
    lowercase_texts = {text.lower() for text in texts}
    if lowercase_texts & cells.BOOLEAN_VALUES.keys() and lowercase_texts <= {
        *cells.BOOLEAN_VALUES,
        "0",
        "1",
    }:
        return cells.parse_numbers(column).map({0.0: "no", 1.0: "yes"})
    if (
        not texts
        or np.mean([cells.is_number(text) for text in texts]) > NUMERIC_PROPORTION_THRESHOLD
    ):
        return cells.parse_numbers(column, table_has_decimal_commas=has_decimal_commas)
    return column.where(column.isin(texts))


def _join_file(
    frame: pd.DataFrame, other_frame: pd.DataFrame, path: Path, notes: list[str]
) -> pd.DataFrame:
    is_matched = frame.index.isin(other_frame.index)
    if not is_matched.any():
        raise InputError(
            f"{path.name}: nobody in its column {other_frame.index.name!r} is in the table's "
            f"column {frame.index.name!r}. Name the column to join on with --id."
        )
    if not is_matched.all():
        notes.append(f"{(~is_matched).sum()} people in the table have no row in {path.name}.")
    # Each of FreeSurfer's tables repeats the whole-brain volumes.
    return frame.join(other_frame.drop(columns=frame.columns, errors="ignore"))
