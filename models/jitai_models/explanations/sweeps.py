"""Monotonicity and partial dependence, from sweeping one predictor through all of its cells."""

from dataclasses import dataclass

import numpy as np

from jitai_models.explanations.forest import Forest
from jitai_models.state import Array


@dataclass(frozen=True)
class Monotonicity:
    """The fractions of rows whose prediction only rises, only falls, stays, or does both."""

    rises: float
    falls: float
    stays: float
    mixed: float


@dataclass(frozen=True)
class PartialDependence:
    """The fraction of rows predicted positive if all had the same value of one predictor."""

    cuts: Array
    positive_rates: Array  # (cuts + 1,); the extremes are the best and worst case

    def get_positive_rate(self, value: float) -> float:
        """Return the fraction of rows predicted positive at `value`."""
        return float(self.positive_rates[self.cuts.searchsorted(value)])


def compute_monotonicity(forest: Forest, rows: Array, predictor: int) -> Monotonicity:
    """Classify how the prediction for each of `rows` changes as `predictor` increases."""
    steps = np.diff(_sweep_predictor(forest, rows, predictor).astype(int), axis=0)
    has_rise, has_fall = (steps > 0).any(axis=0), (steps < 0).any(axis=0)
    kinds = (has_rise & ~has_fall, has_fall & ~has_rise, ~has_rise & ~has_fall, has_rise & has_fall)
    return Monotonicity(*(float(kind.mean()) for kind in kinds))


def compute_partial_dependence(forest: Forest, rows: Array, predictor: int) -> PartialDependence:
    """Return the partial dependence on `predictor`, over `rows` (rows, predictors)."""
    return PartialDependence(
        forest.get_thresholds(predictor), _sweep_predictor(forest, rows, predictor).mean(axis=1)
    )


def _sweep_predictor(forest: Forest, rows: Array, predictor: int) -> Array:
    """Return the predictions with `predictor` set to each of its cells, shape (cells, rows)."""
    is_swept = np.arange(rows.shape[1]) == predictor
    values = [*forest.get_thresholds(predictor), np.inf]
    return np.array([forest.predict(np.where(is_swept, value, rows)) for value in values])
