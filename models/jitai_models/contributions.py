"""Aggregation of per-predictor logit contributions into the top contributors shown to staff."""

import numpy as np

from jitai_models.predictors import PredictorIndex
from jitai_models.state import Array

MAX_CONTRIBUTORS = 8
# In logit units: a change of 1% in the odds.
MIN_CONTRIBUTION = 0.01


def get_top_contributions(
    logit_contributions: Array, predictors: PredictorIndex
) -> dict[str, float]:
    """Sum `logit_contributions` by contributor and return the largest in magnitude first.

    `logit_contributions` has shape (predictors,), or is a prefix of such an array.
    """
    contributors, contributor_indices = predictors.get_contributors()
    sums = np.bincount(contributor_indices[: len(logit_contributions)], logit_contributions)
    top_indices = (-np.abs(sums)).argsort(kind="stable")[:MAX_CONTRIBUTORS]
    top_sums = zip(top_indices.tolist(), sums[top_indices].tolist(), strict=True)
    return {
        contributors[index]: contribution
        for index, contribution in top_sums
        if abs(contribution) >= MIN_CONTRIBUTION
    }
