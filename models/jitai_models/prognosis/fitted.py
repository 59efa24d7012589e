"""Fitted prognostic models as plain arrays, which predict without scikit-learn.

The field names of these dataclasses are keys in stored prognosis files.
"""

from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np
from scipy.special import expit

from jitai_models.explanations.forest import Forest
from jitai_models.state import Array


class FittedModel(Protocol):
    """The interface of a fitted prognostic model."""

    def predict(self, x: Array) -> Array:
        """Return probabilities or continuous outcomes for imputed `x`, shape (people, columns)."""


@dataclass(frozen=True)
class Imputation:
    """Chained imputation: missing cells start at `start`, then each step predicts one column."""

    start: Array  # (columns,)
    targets: Array  # (steps,)
    weights: Array  # (steps, columns)
    intercepts: Array  # (steps,)

    @classmethod
    def from_constants(cls, start: Array) -> Self:
        """Build an imputation that only fills each column with its value in `start`."""
        return cls(start, np.zeros(0, int), np.zeros((0, len(start))), np.zeros(0))

    def impute(self, x: Array) -> Array:
        """Return a copy of `x`, shape (people, columns), with every NaN imputed."""
        is_missing = np.isnan(x)
        filled = np.where(is_missing, self.start, x)
        for target, weights, intercept in zip(
            self.targets, self.weights, self.intercepts, strict=True
        ):
            rows = is_missing[:, target]
            filled[rows, target] = filled[rows] @ weights + intercept
        return filled


@dataclass(frozen=True)
class LinearModel:
    """A linear regression on unscaled columns."""

    slopes: Array  # (columns,), in their own units
    intercept: float

    def compute_score(self, x: Array) -> Array:
        """Return the linear predictor for `x`, shape (..., columns)."""
        return np.asarray(x @ self.slopes + self.intercept)

    def predict(self, x: Array) -> Array:
        return self.compute_score(x)

    @property
    def decision_boundary(self) -> float:
        """The score at which the predicted probability is 0.5."""
        return 0.5


class LogisticModel(LinearModel):
    """A logistic regression, whose score is the logit."""

    def predict(self, x: Array) -> Array:
        return np.asarray(expit(self.compute_score(x)))

    @property
    def decision_boundary(self) -> float:
        return 0.0


class LinearProbabilityModel(LinearModel):
    """A least-squares fit to a binary outcome, with predictions clipped to [0, 1]."""

    def predict(self, x: Array) -> Array:
        # Without rounding, the last bit of an intercept-only model's 0.5 leaks the held-out label.
        return np.asarray(np.clip(self.compute_score(x), 0, 1).round(12))


@dataclass(frozen=True)
class SmallForest:
    """A forest on a few predictors. A category is one input: its labels' rank by outcome."""

    forest: Forest
    chosen: Array  # (few,), predictor indices
    projection: Array  # (columns, few): 1 for a number, the rank for a label

    def project_inputs(self, x: Array) -> Array:
        """Project `x`, shape (..., columns), onto the forest's inputs, shape (..., few)."""
        return np.asarray(x @ self.projection)

    def predict(self, x: Array) -> Array:
        return self.forest.predict_probability(self.project_inputs(x))
