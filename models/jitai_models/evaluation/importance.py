"""Predictor importance: ranking by the magnitude of the weights, with 95% intervals."""

import math

import numpy as np
import pandas as pd
from scipy.stats import t

from jitai_models.state import Array

TOP_FRACTION = 0.1


def rank_personal_predictors(names: list[str], weights: Array) -> pd.DataFrame:
    """Rank predictors by their mean weight over participants, with a t interval.

    `weights` has shape (participants, folds, names). NaN counts as 0.
    """
    by_participant = pd.DataFrame(np.nan_to_num(weights).mean(axis=1), columns=names)
    return _rank_by_magnitude(by_participant, by_participant.sem())


def rank_pooled_predictors(names: list[str], weights: Array) -> pd.DataFrame:
    """Rank predictors by their mean weight over folds, with a jackknife interval.

    `weights` has shape (folds, names), and each fit leaves out one fold. NaN counts as 0.
    """
    by_fold = pd.DataFrame(np.nan_to_num(weights), columns=names)
    return _rank_by_magnitude(by_fold, by_fold.std(ddof=0) * math.sqrt(len(by_fold) - 1))


def _rank_by_magnitude(samples: pd.DataFrame, standard_error: pd.Series) -> pd.DataFrame:
    estimate, margin = samples.mean(), standard_error * t.ppf(0.975, len(samples) - 1)
    table = pd.DataFrame(
        {"estimate": estimate, "low": estimate - margin, "high": estimate + margin}
    )
    table = table.sort_values(
        "estimate", key=lambda column: column.abs(), ascending=False, kind="stable"
    )
    is_among_largest = np.arange(len(table)) < math.ceil(TOP_FRACTION * len(table))
    is_top = is_among_largest & (table["estimate"] != 0)
    return table.assign(top=is_top.astype(int)).reset_index(names="predictor")
