"""Standardisation of the data for the solver, and conversion of coefficients to original units."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from jitai_models.elastic_net.arrays import Floats, Mask

# A column is constant if its range is at most this fraction of its magnitude (rounding error).
CONSTANT_TOLERANCE = 1e-13


@dataclass(frozen=True)
class StandardisedDesign:
    """The design matrix. Its terms are an intercept and the standardised non-constant columns.

    Rows without an event are negated, so that `signed @ coef + offset` is the margin: the logit of
    the observed class.
    """

    signed: Floats  # (rows, terms)
    offset: Floats  # (rows,), negated likewise
    events: Mask  # (rows,)
    weight: Floats  # (rows,), sums to 1
    varying: Mask  # (columns,)
    centre: Floats  # (terms - 1,)
    scale: Floats  # (terms - 1,)

    @classmethod
    def build(cls, X: Floats, events: Mask, weight: Floats, offset: Floats) -> Self:
        """Standardise `X`, shape (rows, columns). The other arguments have shape (rows,)."""
        weight = weight / weight.sum()
        weighted_rows = X if weight.all() else X[weight > 0]
        low, high = weighted_rows.min(axis=0), weighted_rows.max(axis=0)
        magnitude = np.maximum(np.abs(low), np.abs(high))
        varying = high - low > CONSTANT_TOLERANCE * magnitude
        columns = X[:, varying]
        # A zero-weight row may hold any value, and 0 times an overflowed value is NaN.
        columns[weight == 0] = low[varying]
        # Dividing by the magnitude first keeps the squares from overflowing or underflowing.
        columns /= magnitude[varying]
        centre = weight @ columns
        columns -= centre
        scale = np.sqrt(weight @ columns**2)
        sign = np.where(events, 1.0, -1.0)
        signed = np.ones((len(X), 1 + len(scale)))
        np.divide(columns, scale, out=signed[:, 1:])
        signed *= sign[:, None]
        centre, scale = centre * magnitude[varying], scale * magnitude[varying]
        return cls(signed, offset * sign, events, weight, varying, centre, scale)

    def compute_fold_sds(self, weights: Floats) -> Floats:
        """Return column SDs (folds, terms - 1) under `weights` (folds, rows), 0 if constant."""
        columns = self.signed[:, 1:] * self.signed[:, :1]
        mean, mean_square = weights @ columns, weights @ columns**2
        variance = mean_square - mean**2
        return np.sqrt(np.where(variance > 1e-10 * mean_square, variance, 0.0))

    def unscale_coefficients(self, coef: Floats) -> tuple[float, Floats]:
        """Convert `coef` (terms,) to an intercept and slopes (columns,) in the units of `X`."""
        slopes = np.zeros(len(self.varying))
        slopes[self.varying] = coef[1:] / self.scale
        return float(coef[0] - slopes[self.varying] @ self.centre), slopes
