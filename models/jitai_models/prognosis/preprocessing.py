"""Imputation and column filters, fitted on training rows alone."""

import warnings
from dataclasses import dataclass

import numpy as np
from scipy.stats import rankdata
from sklearn.exceptions import ConvergenceWarning

from jitai_models.prognosis.cohort import OneHotColumns
from jitai_models.prognosis.fitted import Imputation
from jitai_models.state import Array

# scikit-learn 1.9 requires the first import, and 1.10 warns that it is no longer needed.
with warnings.catch_warnings(action="ignore", category=UserWarning):
    from sklearn.experimental import enable_iterative_imputer  # noqa: F401
    from sklearn.impute import IterativeImputer

IMPUTATION_ROUNDS = 4
# Each chained equation samples this many inputs, weighted by their correlation with its target.
IMPUTATION_INPUT_COUNT = 15
MAX_CORRELATION = 0.90
# caret's rule for near-zero variance.
FREQUENCY_RATIO, DISTINCT_FRACTION = 95 / 5, 0.10


@dataclass(frozen=True)
class Preprocessing:
    """Preprocessing options.

    `chained` imputes by chained equations instead of medians. `filtered` drops columns that have
    near-zero variance or are highly correlated.
    """

    chained: bool = True
    filtered: bool = True

    def fit_imputation(self, x: Array, seed: int) -> Imputation:
        """Fit an imputation to `x`, shape (people, columns), with NaN where missing."""
        observed = np.where(np.isnan(x).all(axis=0), 0.0, x)
        medians = Imputation.from_constants(np.nanmedian(observed, axis=0))
        return _fit_chained_imputation(observed, medians, seed) if self.chained else medians

    def select_columns(self, x: Array, columns: OneHotColumns) -> Array:
        """Return the indices of the columns to model.

        Each category's most frequent label is its reference level, and is dropped.
        """
        is_usable = _find_varying_columns(x)
        for predictor in np.unique(columns.predictor_index[columns.is_label]):
            label_columns = np.flatnonzero(columns.predictor_index == predictor)
            is_usable[label_columns[x[:, label_columns].sum(axis=0).argmax()]] = False
        kept_columns = np.flatnonzero(is_usable)
        if not self.filtered:
            return kept_columns
        kept_columns = kept_columns[
            [not _has_near_zero_variance(x[:, column]) for column in kept_columns]
        ]
        return (
            kept_columns[_select_uncorrelated_columns(x[:, kept_columns])]
            if len(kept_columns) > 1
            else kept_columns
        )


def _find_varying_columns(x: Array) -> Array:
    """Test both range and SD: a constant can have SD > 0 by rounding, and an SD can underflow."""
    return np.asarray((np.nanmax(x, axis=0) > np.nanmin(x, axis=0)) & (np.nanstd(x, axis=0) > 0))


def _fit_chained_imputation(x: Array, medians: Imputation, seed: int) -> Imputation:
    """Fit scikit-learn's chained equations, and rewrite them as weights on unscaled columns."""
    varying = np.flatnonzero(_find_varying_columns(x))
    if len(varying) < 2 or not np.isnan(x[:, varying]).any():
        return medians
    mean, sd = np.nanmean(x[:, varying], axis=0), np.nanstd(x[:, varying], axis=0)
    imputer = IterativeImputer(
        max_iter=IMPUTATION_ROUNDS,
        initial_strategy="median",
        n_nearest_features=IMPUTATION_INPUT_COUNT,
        skip_complete=True,
        random_state=seed,
    )
    # The number of rounds is fixed, as it is in mice.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        steps = imputer.fit((x[:, varying] - mean) / sd).imputation_sequence_
    weights, intercepts = np.zeros((len(steps), x.shape[1])), np.zeros(len(steps))
    for step, (target, inputs, fit) in enumerate(steps):
        slopes = fit.coef_ * sd[target] / sd[inputs]
        weights[step, varying[inputs]] = slopes
        intercepts[step] = mean[target] + sd[target] * fit.intercept_ - slopes @ mean[inputs]
    return Imputation(medians.start, varying[[step[0] for step in steps]], weights, intercepts)


def _has_near_zero_variance(column: Array) -> bool:
    counts = np.sort(np.unique(column, return_counts=True)[1])
    is_imbalanced = counts[-1] / counts[-2] > FREQUENCY_RATIO
    return bool(is_imbalanced and len(counts) <= DISTINCT_FRACTION * len(column))


def _select_uncorrelated_columns(x: Array) -> Array:
    """Of each highly correlated pair, drop the column with the higher mean correlation.

    Both Pearson's and Spearman's must be high, because one outlying row inflates every Pearson's.
    """
    correlations = np.abs(
        [np.corrcoef(matrix, rowvar=False) for matrix in (x, rankdata(x, axis=0))]
    ).min(0)
    selected: list[int] = []
    for column in np.argsort(correlations.mean(axis=0).round(12), kind="stable").tolist():
        if not (correlations[column, selected] > MAX_CORRELATION).any():
            selected.append(column)
    return np.sort(selected)
