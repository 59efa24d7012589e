"""The proximal Newton step: minimisation of a quadratic model of the loss plus the penalty."""

import numpy as np

from jitai_models.elastic_net.arrays import Floats
from jitai_models.elastic_net.kernels import run_coordinate_descent
from jitai_models.elastic_net.loss import LossEvaluation
from jitai_models.elastic_net.penalty import ElasticNetPenalty

MAX_ROUNDS = 5


def minimise_quadratic(
    hessians: Floats, evaluation: LossEvaluation, penalty: ElasticNetPenalty, tolerance: Floats
) -> tuple[Floats, Floats]:
    """Return each fold's minimiser (folds, terms) and a lower bound (folds,) on the decrease.

    Coordinate descent is usually fastest, but converges slowly with collinear columns. A fold in
    which it stalls gets a direct solve on its non-zero terms, and then resumes descent.
    """
    target = evaluation.coef.copy()
    shift = np.zeros(target.shape, dtype=hessians.dtype)
    pending = np.ones(len(target), dtype=bool)
    for _ in range(MAX_ROUNDS):
        run_coordinate_descent(
            hessians, evaluation.gradient, penalty.l1, penalty.l2, tolerance, target, shift, pending
        )
        if not pending.any():
            break
        for fold in np.flatnonzero(pending):
            gradient = evaluation.gradient[fold] + shift[fold]
            _solve_active_set(
                hessians[fold], gradient, penalty.l1[fold], penalty.l2[fold], target[fold]
            )
            shift[fold] = hessians[fold] @ (target[fold] - evaluation.coef[fold])
    delta = target - evaluation.coef
    return target, np.vecdot(delta, shift + penalty.l2 * delta) / 2


def _solve_active_set(
    hessian: Floats, gradient: Floats, l1: Floats, l2: Floats, coef: Floats
) -> None:
    """Minimise over `coef` (terms,) in place with fixed signs, dropping terms that reach zero."""
    gradient = gradient + l1 * np.sign(coef) + l2 * coef
    hessian = hessian + np.diag(l2)
    while len(active := np.flatnonzero(coef)):
        delta = -np.linalg.solve(hessian[active][:, active], gradient[active])
        overshoot = np.where(l1[active] > 0, -delta / coef[active], 0.0)
        excess = overshoot.max(initial=1.0)
        coef[active] += delta / excess
        if excess == 1:
            return
        coef[active[overshoot.argmax()]] = 0
        gradient *= 1 - 1 / excess
