"""Inverse probability weighting for proximal outcomes that are missing at random."""

import numpy as np
from sklearn.linear_model import LogisticRegression

from jitai_models.state import Array
from jitai_models.trials.estimators import standardise_columns


def compute_response_weights(responded: Array, treatment: Array, covariates: Array) -> Array:
    """Return inverse response probabilities, from a logistic regression within each arm.

    `covariates` has shape (points, terms). The other arguments and the result have shape (points,).
    """
    weights = np.ones(len(responded))
    for arm in (treatment == 0, treatment == 1):
        if not responded[arm].all():
            weights[arm] = 1 / _estimate_response_probability(responded[arm], covariates[arm])
    return weights


def _estimate_response_probability(responded: Array, covariates: Array) -> Array:
    if not covariates.shape[1]:
        return np.full(len(responded), responded.mean())
    scaled = standardise_columns(covariates)
    # The weak penalty only keeps the coefficients finite under perfect separation.
    model = LogisticRegression(C=100, solver="newton-cholesky").fit(scaled, responded)
    return np.asarray(model.predict_proba(scaled)[:, 1])
