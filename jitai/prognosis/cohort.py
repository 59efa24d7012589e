"""Validate a frame with one row per person, and build the cohort that the models are fitted on."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from jitai.core.errors import InputError
from jitai.tables.cells import BOOLEAN_VALUES, is_number
from jitai.tables.error_messages import format_suggestion
from jitai_models.metrics import count_minority_class
from jitai_models.prognosis.cohort import PrognosisCohort, PrognosisPredictor, normalise_levels

MIN_COHORT_SIZE, MIN_CLASS_SIZE = 20, 5
MAX_LEVELS = 50
# Trees compute in single precision, and the square of a value must not overflow it.
MAX_ABSOLUTE_VALUE = 1e18
# An outlier is further from the median than this multiple of the 5th to 95th percentile range.
OUTLIER_RANGE_MULTIPLE = 10
MAX_LISTED_NAMES = 8
WEEK_NAME_PATTERN = re.compile(r"(?:^|_)(?:week|wk)_?(\d{1,3})(?:_|$)")


@dataclass(frozen=True)
class Roles:
    """The role of each column. If `predictors` is None, all other columns are predictors."""

    outcome: str
    predictors: Sequence[str] | None = None
    dropped: Sequence[str] = ()
    categorical: Sequence[str] = ()
    # The week from which each predictor is known. The default is the week in its name, else 0.
    weeks: Mapping[str, int] = field(default_factory=dict)
    positive: str | None = None
    missing_as_failure: bool = False
    scale_by: str | None = None
    unscaled: Sequence[str] = ()


def make_cohort(frame: pd.DataFrame, roles: Roles) -> tuple[PrognosisCohort, list[str]]:
    """Return the cohort, and notes on excluded data and outliers.

    The frame's index identifies the people. Raise InputError if the frame cannot be modelled.
    """
    referenced_columns = [
        *(roles.predictors or ()),
        *roles.dropped,
        *roles.categorical,
        *roles.weeks,
    ]
    require_columns(
        frame,
        [roles.outcome, *referenced_columns, *roles.unscaled, *filter(None, [roles.scale_by])],
    )
    notes: list[str] = []
    outcome, classes = _encode_outcome(frame[roles.outcome], roles, notes)
    frame = frame[outcome.notna().to_numpy()]
    _check_size(outcome := outcome.dropna(), classes)
    predictors = _select_predictors(frame, roles, notes)
    if roles.scale_by:
        _check_divisor(frame[roles.scale_by])
    values = [predictor.read_values(frame) for predictor in predictors]
    for predictor, column in zip(predictors, values, strict=True):
        _check_magnitude(predictor.name, column)
    people, observed = tuple(map(str, frame.index)), outcome.to_numpy(float)
    table = np.column_stack(values)
    cohort = PrognosisCohort(people, tuple(predictors), table, observed, roles.outcome, classes)
    return cohort, notes + _describe_outliers(cohort)


def require_columns(frame: pd.DataFrame, names: Iterable[str]) -> None:
    """Raise InputError if `frame` lacks any of the columns in `names`."""
    for name in names:
        if name not in frame:
            raise InputError(
                f"There is no column {name!r}. {format_suggestion(name, frame.columns)}"
            )


def to_numeric_frame(frame: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """Return the named columns as floats. Two text values become 0 and 1, in alphabetical order."""
    require_columns(frame, names)
    table = pd.DataFrame(index=frame.index)
    for name in names:
        levels = () if is_numeric_dtype(frame[name]) else _list_levels(frame[name])
        if len(levels) > 2:
            raise InputError(f"The column {name!r} must hold numbers, or one of two words.")
        table[name] = PrognosisPredictor(name, levels).encode_column(frame[name])
    return table


def _encode_outcome(
    column: pd.Series, roles: Roles, notes: list[str]
) -> tuple[pd.Series, tuple[str, ...]]:
    levels = _list_levels(column)
    if len(levels) > 2:
        outcome, classes = (
            _encode_continuous_outcome(column, levels, roles, notes),
            tuple[str, ...](),
        )
    else:
        classes = _order_classes(roles, levels)
        outcome = pd.Series(
            PrognosisPredictor(roles.outcome, classes).encode_column(column), name=roles.outcome
        )
    if missing_count := outcome.isna().sum():
        handling = (
            f"count as failures ({classes[0]})" if roles.missing_as_failure else "are left out"
        )
        notes.append(f"{missing_count} people without an outcome {handling}.")
    return outcome.fillna(0) if roles.missing_as_failure else outcome, classes


def _order_classes(roles: Roles, levels: tuple[str, ...]) -> tuple[str, ...]:
    """Return the two classes of a binary outcome, with the positive class last."""
    if len(levels) == 1 and roles.missing_as_failure and _find_level(roles.positive or "", levels):
        return ("missing", *levels)
    if len(levels) < 2:
        description = f"only one class, {levels[0]!r}" if levels else "no values"
        raise InputError(
            f"The outcome {roles.outcome!r} has {description}: there is nothing to predict."
        )
    if roles.missing_as_failure and not roles.positive and _find_level("yes", levels) != levels[1]:
        raise InputError(
            f"Which is the success, {levels[0]!r} or {levels[1]!r}? Name it with --positive, so "
            "that a missing outcome counts as the other."
        )
    positive = _find_level(roles.positive, levels) if roles.positive else levels[1]
    if not positive:
        raise InputError(
            f"The outcome {roles.outcome!r} is never {roles.positive!r}. "
            f"Its values are {levels[0]!r} and {levels[1]!r}."
        )
    return tuple(sorted(levels, key=lambda level: level == positive))


def _find_level(value: str, levels: tuple[str, ...]) -> str | None:
    """Return the level that `value` denotes, if any. For example, TRUE and 1 both denote yes."""
    truth_values = BOOLEAN_VALUES | {"0": 0.0, "1": 1.0}
    name = normalise_levels(pd.Series([value.strip()])).iloc[0]
    matching_levels = (
        level for level in levels if truth_values.get(level, level) == truth_values.get(name, name)
    )
    return next(matching_levels, None)


def _encode_continuous_outcome(
    column: pd.Series, levels: tuple[str, ...], roles: Roles, notes: list[str]
) -> pd.Series:
    message_prefix = f"The outcome {roles.outcome!r} has {len(levels)} values"
    if not is_numeric_dtype(column):
        examples = ", ".join(repr(level[:30]) for level in levels[:5])
        raise InputError(f"{message_prefix}, such as {examples}. It must have two, or be a number.")
    if roles.positive or roles.missing_as_failure:
        raise InputError(f"{message_prefix}, so none of them is a success or a failure.")
    if len(levels) <= 5:
        notes.append(f"{message_prefix} ({', '.join(levels)}), and is treated as continuous.")
    values = PrognosisPredictor(roles.outcome).encode_column(column)
    _check_magnitude(roles.outcome, values)
    return pd.Series(values, name=roles.outcome)


def _check_size(outcome: pd.Series, classes: tuple[str, ...]) -> None:
    if len(outcome) < MIN_COHORT_SIZE:
        raise InputError(
            f"Too few rows: {len(outcome)} people have an outcome, "
            f"and a prognosis needs at least {MIN_COHORT_SIZE}."
        )
    if classes and (minority_count := count_minority_class(outcome.to_numpy())) < MIN_CLASS_SIZE:
        raise InputError(
            f"Too few rows in one class: {outcome.name!r} is {classes[int(outcome.mean() < 0.5)]!r}"
            f" for {minority_count}, and a prognosis needs at least {MIN_CLASS_SIZE} in each."
        )


def _select_predictors(
    frame: pd.DataFrame, roles: Roles, notes: list[str]
) -> list[PrognosisPredictor]:
    excluded_columns = {roles.outcome, roles.scale_by, *roles.dropped}
    candidates = frame.columns if roles.predictors is None else dict.fromkeys(roles.predictors)
    predictors, excluded_by_reason = [], dict[str, list[str]]()
    for name in (name for name in candidates if name not in excluded_columns):
        is_numeric = is_numeric_dtype(frame[name]) and name not in roles.categorical
        week_match = WEEK_NAME_PATTERN.search(name)
        week = roles.weeks.get(name, int(week_match[1]) if week_match else 0)
        divisor = roles.scale_by if is_numeric and name not in roles.unscaled else None
        predictor = PrognosisPredictor(
            name, () if is_numeric else _list_levels(frame[name]), week, divisor
        )
        if reason := _get_exclusion_reason(predictor, frame[name], is_numeric=is_numeric):
            excluded_by_reason.setdefault(reason, []).append(name)
        else:
            predictors.append(predictor)
    reasons = [
        f"Left out as {reason}: {_format_name_list(names)}."
        for reason, names in excluded_by_reason.items()
    ]
    if not predictors:
        raise InputError(" ".join(["There is no usable predictor.", *reasons]))
    notes += reasons
    mixed_type_names = [
        predictor.name for predictor in predictors if len({*map(is_number, predictor.levels)}) > 1
    ]
    if mixed_type_names:
        notes.append(
            f"Taken as categories, as they mix numbers and words: {', '.join(mixed_type_names)}."
        )
    return predictors


def _format_name_list(names: list[str]) -> str:
    suffix = f" and {len(names) - MAX_LISTED_NAMES} more" if len(names) > MAX_LISTED_NAMES else ""
    return ", ".join(names[:MAX_LISTED_NAMES]) + suffix


def _get_exclusion_reason(
    predictor: PrognosisPredictor, column: pd.Series, *, is_numeric: bool
) -> str | None:
    if not (distinct_count := column.nunique() if is_numeric else len(predictor.levels)):
        return "empty"
    # A single text value beside empty cells is a checkbox, and is not constant.
    if distinct_count == 1 and (is_numeric or column.notna().all()):
        return "the same for everyone"
    if not is_numeric and distinct_count > min(MAX_LEVELS, len(column) / 2):
        return "codes or free text"
    if (
        is_numeric
        and distinct_count == len(column)
        and (np.diff(predictor.encode_column(column)) == 1).all()
    ):
        return "row numbers"
    return None


def _list_levels(column: pd.Series) -> tuple[str, ...]:
    sorted_values = (
        column.sort_values() if is_numeric_dtype(column) else normalise_levels(column).sort_values()
    )
    return tuple(normalise_levels(sorted_values).dropna().unique())


def _check_divisor(column: pd.Series) -> None:
    if not is_numeric_dtype(column) or (column <= 0).any() or column.isna().all():
        raise InputError(f"To scale by {column.name!r}, it must hold numbers above 0.")


def _describe_outliers(cohort: PrognosisCohort) -> list[str]:
    """Describe outlying rows. A code such as 999, or a failed scan, distorts a column's scale."""
    table = pd.DataFrame(cohort.values, cohort.people, cohort.names)
    table = table[[predictor.name for predictor in cohort.predictors if not predictor.levels]]
    central_range = (table.quantile(0.95) - table.quantile(0.05)).replace(0, np.nan)
    is_outlier = (table - table.median()).abs() > OUTLIER_RANGE_MULTIPLE * central_range
    outlier_ids = (
        is_outlier.sum(axis=1).loc[lambda count: count > 0].nlargest(MAX_LISTED_NAMES).index
    )
    return [
        f"Check person {person_id}, who is far from the rest in "
        f"{_format_name_list([*is_outlier.columns[is_outlier.loc[person_id]]])}."
        for person_id in outlier_ids
    ]


def _check_magnitude(name: str, values: np.ndarray) -> None:
    if (np.abs(values) > MAX_ABSOLUTE_VALUE).any():
        raise InputError(
            f"The column {name!r} has a number beyond {MAX_ABSOLUTE_VALUE:g}. Rescale it."
        )
