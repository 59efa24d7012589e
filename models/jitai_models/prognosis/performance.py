"""Performance estimates with confidence intervals, from resampled predictions."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from joblib import Parallel, delayed
from scipy import stats

from jitai_models import metrics
from jitai_models.evaluation.parallel import ProgressWrapper
from jitai_models.intervals import Estimate, estimate_auc, estimate_brier_score, estimate_mean
from jitai_models.prognosis.cohort import PrognosisCohort
from jitai_models.prognosis.resampling import SplitResult, evaluate_split, make_repeated_folds
from jitai_models.prognosis.training import TrainingOptions
from jitai_models.state import Array

PERMUTATION_FOLD_COUNT = 5
HELD_OUT_REPLICATES = 100
CHANCE_LEVELS = {"auc": 0.5, "r2": 0.0}
METRIC_BOUNDS = {
    "auc": (0, 1),
    "brier": (0, 1),
    "mse": (0, np.inf),
    "rmse": (0, np.inf),
    "r2": (-np.inf, 1),
}
type MetricEstimates = dict[str, Estimate]


def get_primary_metric(cohort: PrognosisCohort) -> str:
    """Return the metric by which models are compared: AUC, or R² for a continuous outcome."""
    return "auc" if cohort.is_binary else "r2"


def estimate_cross_validated(
    cohort: PrognosisCohort, results: Sequence[SplitResult], level: float = 0.95
) -> MetricEstimates:
    """Estimate the mean over folds, with Nadeau and Bengio's corrected t interval.

    The correction widens the interval because folds share training rows.
    """
    test_train_ratio = np.mean([len(result.test) / len(result.train) for result in results])
    critical_value = stats.t.ppf((1 + level) / 2, len(results) - 1)

    def estimate_corrected_mean(scores: Array) -> Estimate:
        se = np.sqrt((1 / len(scores) + test_train_ratio) * scores.var(ddof=1))
        return Estimate.from_standard_error(scores.mean(), se, critical_value)

    return _summarise_scores(
        cohort,
        [_score_rows(cohort, result, result.test) for result in results],
        estimate_corrected_mean,
    )


def estimate_out_of_bag(cohort: PrognosisCohort, results: Sequence[SplitResult]) -> MetricEstimates:
    """Estimate the mean out-of-bag score over bootstrap samples, with a percentile interval."""
    return _summarise_scores(
        cohort,
        [_score_rows(cohort, result, result.test) for result in results],
        _estimate_by_percentiles,
    )


def estimate_optimism_corrected(
    cohort: PrognosisCohort, results: Sequence[SplitResult], full_result: SplitResult
) -> MetricEstimates:
    """Estimate performance by Harrell's optimism-corrected bootstrap.

    It is the apparent score of `full_result`, minus how much better each bootstrap fit scores on
    its own sample than on the whole cohort.
    """
    apparent = _score_rows(cohort, full_result, full_result.train)
    corrected = [
        apparent
        - (
            _score_rows(cohort, result, result.train)
            - _score_rows(cohort, result, full_result.train)
        )
        for result in results
    ]
    return _summarise_scores(cohort, corrected, _estimate_by_percentiles)


def estimate_holdout(cohort: PrognosisCohort, result: SplitResult) -> MetricEstimates:
    """Estimate performance on the test rows of a single split."""
    observed, predicted = cohort.outcome[result.test], result.predicted[result.test]
    error = estimate_brier_score(observed, predicted)
    if cohort.is_binary:
        return {"auc": estimate_auc(observed, predicted), "brier": error}
    r2 = estimate_mean(_compute_r2_terms(cohort, observed, predicted))
    return {"rmse": _convert_mse_to_rmse(error), "r2": r2.clip(*METRIC_BOUNDS["r2"])}


def compute_rank_test_p(cohort: PrognosisCohort, result: SplitResult) -> float:
    """Return the two-sided Mann-Whitney p-value of the held-out AUC, exact in small samples."""
    is_event, predicted = cohort.outcome[result.test] == 1, result.predicted[result.test]
    return float(stats.mannwhitneyu(predicted[is_event], predicted[~is_event]).pvalue)


def compute_replicate_scores(cohort: PrognosisCohort, results: Sequence[SplitResult]) -> Array:
    """Return scores (replicates, metrics) of the folds, or of bootstraps of a single holdout."""
    if len(results) > 1:
        return np.array([_score_rows(cohort, result, result.test) for result in results])
    (holdout_result,), rng = results, np.random.default_rng(0)
    is_event = cohort.is_binary & (cohort.outcome[holdout_result.test] == 1)
    strata = holdout_result.test[is_event], holdout_result.test[~is_event]
    samples = np.hstack([rng.choice(rows, (HELD_OUT_REPLICATES, len(rows))) for rows in strata])
    return np.array([_score_rows(cohort, holdout_result, rows) for rows in samples])


def run_permutation_test(
    cohort: PrognosisCohort,
    models: Sequence[str],
    method: TrainingOptions,
    permutation_count: int,
    progress: ProgressWrapper,
) -> dict[str, float]:
    """Return each model's permutation p-value, adjusted by the maximum statistic.

    It is the fraction of outcome permutations in which the best of `models` scores at least as
    well.
    """
    rng = np.random.default_rng(method.seed)
    outcomes = [
        cohort.outcome,
        *(rng.permutation(cohort.outcome) for _ in range(permutation_count)),
    ]
    cohorts = (replace(cohort, outcome=outcome) for outcome in progress(outcomes))
    scores = np.array(
        Parallel()(
            delayed(_cross_validate_models)(permuted, models, method) for permuted in cohorts
        )
    )
    is_at_least_as_good = scores.max(axis=1, keepdims=True) >= scores[0] - 1e-12
    return dict(zip(models, is_at_least_as_good.mean(axis=0).tolist(), strict=True))


def _cross_validate_models(
    cohort: PrognosisCohort, models: Sequence[str], method: TrainingOptions
) -> list[float]:
    by_fold = [
        evaluate_split(cohort, split, models, method, importance=False)
        for split in make_repeated_folds(cohort, 1, method.seed, PERMUTATION_FOLD_COUNT)
    ]
    performances = (
        estimate_cross_validated(cohort, [fold[model] for fold in by_fold]) for model in models
    )
    return [performance[get_primary_metric(cohort)].value for performance in performances]


def _score_rows(cohort: PrognosisCohort, result: SplitResult, rows: Array) -> Array:
    """Return AUC and Brier score, or MSE and R², on `rows`. AUC is never pooled across fits."""
    observed, predicted = cohort.outcome[rows], result.predicted[rows]
    error = np.mean((observed - predicted) ** 2)
    if cohort.is_binary:
        return np.array([metrics.compute_auc(observed, predicted), error])
    return np.array([error, _compute_r2_terms(cohort, observed, predicted).mean()])


def _compute_r2_terms(cohort: PrognosisCohort, observed: Array, predicted: Array) -> Array:
    """Return each person's term of R², using the cohort's variance since folds are small."""
    gain = (observed - cohort.outcome.mean()) ** 2 - (observed - predicted) ** 2
    return np.asarray(gain / cohort.outcome.var())


def _summarise_scores(
    cohort: PrognosisCohort, scores: Sequence[Array], estimate_metric: Callable[[Array], Estimate]
) -> MetricEstimates:
    names = ("auc", "brier") if cohort.is_binary else ("mse", "r2")
    estimates = {
        name: estimate_metric(column).clip(*METRIC_BOUNDS[name])
        for name, column in zip(names, np.transpose(scores), strict=True)
    }
    return (
        estimates
        if cohort.is_binary
        else {"rmse": _convert_mse_to_rmse(estimates["mse"]), "r2": estimates["r2"]}
    )


def _estimate_by_percentiles(scores: Array) -> Estimate:
    low, high = np.quantile(scores, [0.025, 0.975]).tolist()
    return Estimate(float(scores.mean()), low, high, float(scores.std(ddof=1)))


def _convert_mse_to_rmse(error: Estimate) -> Estimate:
    value, low, high = np.sqrt([error.value, error.low, error.high]).tolist()
    return Estimate(value, low, high, error.se / (2 * value) if value else 0.0)
