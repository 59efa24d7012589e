"""The logistic loss of all folds at once, on their training rows and on their held-out rows."""

from dataclasses import dataclass

import numpy as np

from jitai_models.elastic_net.arrays import Floats, Indices
from jitai_models.elastic_net.design import StandardisedDesign
from jitai_models.elastic_net.kernels import add_margins

# Beyond this a probability is 0 or 1 to within rounding, and its exponential might overflow.
MAX_MARGIN = 36.0
# cv.glmnet keeps held-out probabilities between 1e-5 and 1 - 1e-5.
MAX_HELD_OUT_MARGIN = float(np.log(1e5 - 1))
# The relative increase of a Hessian's diagonal, in machine epsilons. It keeps the Hessian of
# collinear columns positive semidefinite despite rounding.
DAMPING = 32


@dataclass(frozen=True)
class LossEvaluation:
    """Coefficients, with the gradient, margins and curvature of the loss at them."""

    coef: Floats  # (folds, terms)
    gradient: Floats  # (folds, terms)
    margins: Floats  # (folds, rows)
    curvature: Floats  # (folds, rows), weighted


class TrainingLoss:
    """Mean log loss under `weights` (folds, rows), which are 0 outside a fold's training rows."""

    def __init__(
        self, design: StandardisedDesign, weights: Floats, dtype: type[np.floating]
    ) -> None:
        self.signed = design.signed.astype(dtype, copy=False)
        self.offset = design.offset.astype(dtype, copy=False)
        self.weights = weights.astype(dtype, copy=False)

    def evaluate(self, coef: Floats) -> LossEvaluation:
        """Evaluate the margins and derivatives at `coef`, shape (folds, terms)."""
        margins = coef.astype(self.signed.dtype) @ self.signed.T
        margins += self.offset
        odds = np.exp(margins.clip(-MAX_MARGIN, MAX_MARGIN))
        error_probability = 1 / (1 + odds)
        residual = self.weights * error_probability
        gradient = -(residual @ self.signed).astype(np.float64)
        odds *= error_probability
        residual *= odds
        return LossEvaluation(coef, gradient, margins, curvature=residual)

    def compute_value(self, evaluation: LossEvaluation) -> Floats:
        """Return the loss of each fold, shape (folds,)."""
        abs_margins = np.minimum(np.abs(evaluation.margins), MAX_MARGIN)
        losses = np.log1p(np.exp(-abs_margins)) - np.minimum(evaluation.margins, 0)
        return np.asarray(np.vecdot(self.weights, losses))

    def compute_hessian(self, curvature: Floats) -> Floats:
        """Return the Hessian (terms, terms) for one fold's `curvature` (rows,)."""
        scaled = self.signed * np.sqrt(curvature)[:, None]
        hessian: Floats = scaled.T @ scaled
        hessian.flat[:: len(hessian) + 1] *= 1 + DAMPING * np.finfo(hessian.dtype).eps
        return hessian


class HeldOutDeviance:
    """Mean deviance over every fold's held-out rows, given as one index array per fold.

    It shares the training loss's copy of the design, which is already in the CPU cache.
    """

    def __init__(self, loss: TrainingLoss, weight: Floats, held_out: list[Indices]) -> None:
        rows = np.concatenate(held_out)
        folds = np.repeat(np.arange(len(held_out)), [len(test) for test in held_out])
        # Sorting by row makes access to the design sequential.
        order = np.argsort(rows, kind="stable")
        self.rows, self.folds = rows[order], folds[order]
        self.signed = loss.signed
        self.offset = loss.offset[self.rows].astype(np.float64)
        self.weight = weight[self.rows] / weight[self.rows].sum()

    def __call__(self, coef: Floats) -> float:
        margins = self.offset.copy()
        add_margins(self.signed, coef, self.rows, self.folds, margins)
        margins = margins.clip(-MAX_HELD_OUT_MARGIN, MAX_HELD_OUT_MARGIN)
        return 2 * float(self.weight @ np.log1p(np.exp(-margins)))
