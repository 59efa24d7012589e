"""Univariate screening and target leakage detection. No prognostic model is fitted from these."""

import warnings

import numpy as np
import pandas as pd
from statsmodels.genmod.families import Binomial
from statsmodels.genmod.generalized_linear_model import GLM
from statsmodels.tools.sm_exceptions import PerfectSeparationWarning

from jitai_models.intervals import estimate_auc
from jitai_models.metrics import compute_auc, count_minority_class
from jitai_models.prognosis.cohort import PrognosisCohort
from jitai_models.state import Array

# An AUC or correlation that a predictor known before the outcome is unlikely to reach.
LEAKAGE_THRESHOLD = 0.95
MIN_PEOPLE_PER_VALUE, MIN_CLASS_COUNT = 5, 5
TERTILES = ("low", "middle", "high")


def find_leaking_predictors(cohort: PrognosisCohort) -> list[str]:
    """Return the predictors that leak the outcome, by magnitude, by value or by missingness."""
    return [
        predictor.name
        for predictor, values in zip(cohort.predictors, cohort.values.T, strict=True)
        if _leaks_outcome(cohort, values, is_category=bool(predictor.levels))
    ]


def _leaks_outcome(cohort: PrognosisCohort, values: Array, *, is_category: bool) -> bool:
    is_known, outcome = ~np.isnan(values), cohort.outcome
    encodings = (
        [(is_known, outcome)]
        if is_category
        else [(is_known, outcome), (values[is_known], outcome[is_known])]
    )
    groups = pd.Series(outcome).groupby(values, dropna=False)
    if groups.ngroups <= min(len(outcome) / MIN_PEOPLE_PER_VALUE, np.inf if is_category else 10):
        # A value that only one or two people have could match their outcomes by chance.
        means = groups.transform("mean").where(groups.transform("size") > 2, outcome.mean())
        if groups.ngroups <= MIN_PEOPLE_PER_VALUE or _has_enough_events(cohort, groups.ngroups):
            encodings.append((means.to_numpy(), outcome))
    if is_category and groups.ngroups <= 3:
        encodings.append((values[is_known], outcome[is_known]))
    return any(
        _measure_association(encoding, target, cohort.is_binary) >= LEAKAGE_THRESHOLD
        for encoding, target in encodings
    )


def _has_enough_events(cohort: PrognosisCohort, group_count: int) -> bool:
    """Require an event per group. With fewer, the group means rank the outcome too well."""
    return not cohort.is_binary or count_minority_class(cohort.outcome) >= group_count


def _measure_association(values: Array, outcome: Array, is_binary: bool) -> float:
    if is_binary:
        has_enough_rows = count_minority_class(outcome) >= MIN_CLASS_COUNT
        return 0.5 + abs(compute_auc(outcome, values) - 0.5) if has_enough_rows else 0.0
    if len(values) < 2 * MIN_CLASS_COUNT or not np.ptp(values * 1.0) or not np.ptp(outcome):
        return 0.0
    pair = pd.DataFrame({"values": values * 1.0, "outcome": outcome})
    return float(max(abs(frame.corr().to_numpy()[0, 1]) for frame in (pair, pair.rank())))


def screen_predictors(cohort: PrognosisCohort) -> pd.DataFrame:
    """Return each column's complete-case AUC, and its informativeness from 0 to 1.

    Informativeness is the minority value's frequency (binary columns) or the coefficient of
    variation (continuous columns), divided by the maximum among columns of the same kind.
    """
    rows = []
    for name, values in zip(
        cohort.columns.names, cohort.columns.expand_values(cohort.values).T, strict=True
    ):
        values, outcome = values[~np.isnan(values)], cohort.outcome[~np.isnan(values)]
        if count_minority_class(outcome) > 1 and np.ptp(values):
            auc_estimate = estimate_auc(outcome, values)
            rows.append(
                (
                    name,
                    auc_estimate.value,
                    auc_estimate.low,
                    auc_estimate.high,
                    *_measure_dispersion(values),
                )
            )
    table = pd.DataFrame(rows, columns=["predictor", "auc", "low", "high", "kind", "spread"])
    dispersion = table.pop("spread")
    return table.assign(
        informativeness=dispersion / dispersion.groupby(table["kind"]).transform("max")
    )


def _measure_dispersion(values: Array) -> tuple[str, float]:
    counts = np.unique(values, return_counts=True)[1]
    if len(counts) == 2:
        return "binary", counts.min() / len(values)
    # The mean absolute value equals the mean if no value is negative, and is never 0.
    return "continuous", values.std(ddof=1) / np.abs(values).mean()


def compare_informativeness_tertiles(table: pd.DataFrame) -> pd.DataFrame:
    """Return each tertile's odds ratio, against the lowest, of a top-quartile AUC.

    `table` is the result of `screen_predictors`.
    """
    strength = (table["auc"] - 0.5).abs()
    tertile = (table["informativeness"].rank(method="first") - 1) * 3 // len(table)
    counts = (strength >= strength.quantile(0.75)).groupby(tertile).agg(["sum", "size"])
    counts = counts.reindex(range(3), fill_value=0).set_axis(["strong", "predictors"], axis=1)
    strong, weak = counts["strong"], counts["predictors"] - counts["strong"]
    odds = np.full((3, 3), np.nan)
    # An empty cell has no finite odds ratio.
    usable = np.flatnonzero((strong > 0) & (weak > 0))
    if len(usable) > 1 and usable[0] == 0:
        design = np.column_stack([np.ones(len(usable)), np.eye(len(usable))[:, 1:]])
        # The model is saturated, with one term per tertile, so statsmodels warns of separation.
        with (
            warnings.catch_warnings(action="ignore", category=PerfectSeparationWarning),
            np.errstate(divide="ignore", invalid="ignore"),
        ):
            fit = GLM(np.column_stack([strong, weak])[usable], design, family=Binomial()).fit()
        odds[usable[1:]] = np.exp(np.column_stack([fit.params, fit.conf_int()]))[1:]
    return counts.assign(tertile=TERTILES, odds_ratio=odds[:, 0], low=odds[:, 1], high=odds[:, 2])
