"""The solver's two numba kernels. They allocate no arrays, which keeps compilation short."""

import math

from numba import njit

from jitai_models.elastic_net.arrays import Floats, Indices, Mask

# This many sweeps cost about as much as a direct solve.
MAX_SWEEPS = 100

# Reassociation allows vectorised sums. Infinities and NaN keep their IEEE semantics.
FAST_MATH = {"reassoc", "contract", "arcp"}


@njit(cache=True, nogil=True, fastmath=FAST_MATH, error_model="numpy")
def run_coordinate_descent(
    hessians: Floats,
    gradient: Floats,
    l1: Floats,
    l2: Floats,
    tolerance: Floats,
    coef: Floats,
    shift: Floats,
    pending: Mask,
) -> None:
    """Minimise each fold's penalised quadratic model by coordinate descent.

    `hessians` has shape (folds, terms, terms), `tolerance` and `pending` (folds,), and the rest
    (folds, terms). The last three are updated in place: `coef` holds the solution, `shift` the
    Hessian times the change in `coef`, and `pending` is cleared for each fold that converges.
    """
    n_folds, n_terms = coef.shape
    for fold in range(n_folds):
        for _ in range(MAX_SWEEPS):
            if not pending[fold]:
                break
            progress = 0.0
            for term in range(n_terms):
                old_coef = coef[fold, term]
                curvature = hessians[fold, term, term]
                unpenalised_target = curvature * old_coef - gradient[fold, term] - shift[fold, term]
                excess = abs(unpenalised_target) - l1[fold, term]
                penalised_curvature = curvature + l2[fold, term]
                new_coef = (
                    math.copysign(excess, unpenalised_target) / penalised_curvature
                    if excess > 0
                    else 0.0
                )
                if new_coef == old_coef:
                    continue
                coef[fold, term] = new_coef
                progress += penalised_curvature * (new_coef - old_coef) ** 2
                delta = shift.dtype.type(new_coef - old_coef)
                for other_term in range(n_terms):
                    shift[fold, other_term] += delta * hessians[fold, term, other_term]
            pending[fold] = progress > tolerance[fold]


@njit(cache=True, nogil=True, fastmath=FAST_MATH)
def add_margins(
    design: Floats, coef: Floats, rows: Indices, folds: Indices, margins: Floats
) -> None:
    """Add `design[rows[i]] @ coef[folds[i]]` to `margins[i]`, without gathering either."""
    for pair in range(len(rows)):
        row, fold = rows[pair], folds[pair]
        total = 0.0
        for term in range(design.shape[1]):
            total += design[row, term] * coef[fold, term]
        margins[pair] += total
