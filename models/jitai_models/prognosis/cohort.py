"""A prognosis cohort as numeric arrays, one row per person. No encoding is fitted to the rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from jitai_models.state import Array

UNKNOWN_LABEL = "Unknown"


@dataclass(frozen=True)
class PrognosisPredictor:
    """A predictor, which is known from `week` onwards. Week 0 is intake.

    A categorical predictor has `levels`, and its value is an index into them.
    """

    name: str
    levels: tuple[str, ...] = ()
    week: int = 0
    # The name of a column that divides this predictor's values.
    per: str | None = None

    @property
    def labels(self) -> tuple[str, ...]:
        return (*self.levels, UNKNOWN_LABEL) if self.levels else ()

    def read_values(self, people: pd.DataFrame) -> Array:
        """Return the encoded values, shape (people,). An absent column gives all NaN."""
        if self.name not in people:
            return np.full(len(people), np.nan)
        values = self.encode_column(people[self.name])
        if not self.per:
            return values
        divisor = PrognosisPredictor(self.per).read_values(people)
        return np.asarray(values / np.where(divisor > 0, divisor, np.nan))

    def encode_column(self, column: pd.Series) -> Array:
        """Convert `column` to floats, with NaN for missing, infinite or unrecognised values."""
        if self.levels:
            indices = {level: index for index, level in enumerate(self.levels)}
            return normalise_levels(column).map(indices).to_numpy(float, na_value=np.nan)
        values = column.astype("Float64").to_numpy(float, na_value=np.nan)
        return np.where(np.isfinite(values), values, np.nan)


def normalise_levels(column: pd.Series) -> pd.Series:
    """Normalise category labels: 'Male' equals 'male', 2 equals 2.0, and 'unknown' is missing."""
    names = column.astype("str").str.normalize("NFKC").str.strip().str.lower()
    names = names.str.replace(r"^(-?\d+)\.0$", r"\1", regex=True)
    return names.mask(names == UNKNOWN_LABEL.lower())


class OneHotColumns:
    """The model's columns: one per numeric predictor, and one per label of each category."""

    def __init__(self, predictors: Sequence[PrognosisPredictor]) -> None:
        self.predictors = predictors
        widths = [len(predictor.labels) or 1 for predictor in predictors]
        self.predictor_index = np.repeat(np.arange(len(predictors)), widths)
        self.is_label = np.repeat([bool(predictor.levels) for predictor in predictors], widths)
        self.label_index = np.concatenate([np.arange(width) for width in widths])
        self._unknown_index = np.repeat(widths, widths) - 1

    def expand_values(self, values: Array) -> Array:
        """One-hot encode (people, predictors) as (people, columns). Missing numbers stay NaN."""
        repeated = values[:, self.predictor_index]
        has_label = np.where(np.isnan(repeated), self._unknown_index, repeated) == self.label_index
        return np.where(self.is_label, has_label, repeated)

    def sum_by_predictor(self, by_column: Array) -> Array:
        """Sum each predictor's columns along the last axis."""
        return np.asarray(
            np.add.reduceat(by_column, np.flatnonzero(self.label_index == 0), axis=-1)
        )

    @property
    def names(self) -> list[str]:
        return [
            f"{predictor.name}: {label}" if label else predictor.name
            for predictor in self.predictors
            for label in predictor.labels or [""]
        ]


@dataclass(frozen=True)
class PrognosisCohort:
    """The predictors and the outcome of each person."""

    people: tuple[str, ...]
    predictors: tuple[PrognosisPredictor, ...]
    values: Array  # (people, predictors)
    outcome: Array
    outcome_name: str
    # The labels of outcome 0 and 1. Empty for a continuous outcome.
    classes: tuple[str, ...]

    @property
    def is_binary(self) -> bool:
        return bool(self.classes)

    @property
    def names(self) -> list[str]:
        return [predictor.name for predictor in self.predictors]

    @property
    def weeks(self) -> list[int]:
        """The weeks in which at least one predictor becomes known, sorted."""
        return sorted({predictor.week for predictor in self.predictors})

    @cached_property
    def columns(self) -> OneHotColumns:
        return OneHotColumns(self.predictors)

    def select_known_by_week(self, week: int) -> Self:
        """Return the cohort with only the predictors that are known by `week`."""
        return self.select_predictors(
            [index for index, predictor in enumerate(self.predictors) if predictor.week <= week]
        )

    def select_predictors(self, indices: Sequence[int]) -> Self:
        """Return the cohort with only the predictors at `indices`."""
        predictors = tuple(self.predictors[index] for index in indices)
        return replace(self, predictors=predictors, values=self.values[:, indices])
