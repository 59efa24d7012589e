"""Evaluation of predicted probabilities as binary classifications, and against clinical scores."""

import numpy as np
from scipy import stats
from statsmodels.regression.linear_model import OLS
from statsmodels.stats.proportion import proportion_confint

from jitai_models.intervals import Estimate
from jitai_models.metrics import get_correctness_by_rate
from jitai_models.state import Array


def compute_confusion_matrix(observed: Array, probability: Array) -> Array:
    """Return 2×2 counts by observed and predicted class. A probability of 0.5 is negative."""
    cells = 2 * observed.astype(int) + (probability > 0.5)
    return np.bincount(cells, minlength=4).reshape(2, 2)


def estimate_classification_rates(observed: Array, probability: Array) -> dict[str, Estimate]:
    """Estimate sensitivity, specificity, accuracy, PPV and NPV at a cut-off of 0.5."""
    return {
        name: estimate_proportion(is_correct)
        for name, is_correct in get_correctness_by_rate(observed, probability > 0.5).items()
    }


def estimate_proportion(successes: Array) -> Estimate:
    """Estimate the mean of binary `successes` with a Wilson interval. An empty array gives NaN."""
    if not len(successes):
        return Estimate(np.nan, np.nan, np.nan, np.nan)
    value = float(successes.mean())
    low, high = proportion_confint(successes.sum(), len(successes), method="wilson")
    se = (value * (1 - value) / len(successes)) ** 0.5
    return Estimate(value, min(float(low), value), max(float(high), value), se)


def run_chi_square_test(counts: Array) -> tuple[float, float]:
    """Return Pearson's statistic and its p-value, or (0, 1) if all predictions are equal."""
    if not counts.sum(axis=0).all():
        return 0.0, 1.0
    test = stats.chi2_contingency(counts, correction=False)
    return float(test.statistic), float(test.pvalue)


def compute_partial_correlation(
    probability: Array, score: Array, controls: Array
) -> tuple[int, float, float]:
    """Return the sample size, partial correlation and p-value of `probability` with `score`.

    `controls` has shape (people, controls) and may have no columns. Incomplete rows are dropped.
    """
    table = np.column_stack([score, probability, controls])
    table = table[~np.isnan(table).any(axis=1)]
    design = np.column_stack([table[:, 1:], np.ones(len(table))])
    # Rank deficiency means that a column is constant, or a linear combination of the others.
    all_columns = np.column_stack([table[:, 0], design])
    if (
        len(table) < all_columns.shape[1]
        or np.linalg.matrix_rank(all_columns) < all_columns.shape[1]
    ):
        return len(table), np.nan, np.nan
    fit = OLS(table[:, 0], design).fit()
    t_statistic = fit.tvalues[0]
    return (
        len(table),
        float(t_statistic / np.sqrt(t_statistic**2 + fit.df_resid)),
        float(fit.pvalues[0]),
    )
