"""Selection of a model or a week, and correction of the winner's scores for selection bias.

The highest of several noisy scores is biased upwards (the winner's curse). The selection is
therefore repeated on scores perturbed by their own sampling error, to estimate how much of that
error ends up in the winner's score. This parametric bootstrap needs no refits.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

from jitai_models.intervals import Estimate
from jitai_models.prognosis.catalogue import PROGNOSIS_MODELS
from jitai_models.prognosis.cohort import PrognosisCohort
from jitai_models.prognosis.performance import (
    CHANCE_LEVELS,
    METRIC_BOUNDS,
    MetricEstimates,
    compute_replicate_scores,
    get_primary_metric,
)
from jitai_models.prognosis.resampling import SplitResult
from jitai_models.state import Array

SIGNIFICANCE_LEVEL = 0.05
DRAW_COUNT = 500
# In standard errors. A small value keeps the selection like the real one, but a tiny one is noisy.
PERTURBATION_SCALE = 0.5


@dataclass(frozen=True)
class ModelSelection[Key]:
    """The selected candidate, and the estimated optimism of its scores."""

    winner: Key
    candidate_count: int
    optimism: Array  # by metric, in the order of `MetricEstimates`


def select_by_one_standard_error(estimates: Mapping[str, Estimate]) -> str:
    """Return the simplest model that is within one standard error of the best."""
    best = max(estimates.values(), key=lambda estimate: estimate.value)
    within_one_se = [
        name for name, estimate in estimates.items() if estimate.value >= best.value - best.se
    ]
    return min(within_one_se, key=list(PROGNOSIS_MODELS).index)


def select_earliest_week(aucs: Mapping[int, Estimate], min_auc: float) -> int:
    """Return the first week whose AUC is above chance and reaches `min_auc`, or else the last."""
    qualifying_weeks = (
        week
        for week, auc in aucs.items()
        if auc.low > CHANCE_LEVELS["auc"] and auc.value >= min_auc
    )
    return min(qualifying_weeks, default=max(aucs))


def select_candidate[Key](
    cohort: PrognosisCohort,
    results: Mapping[Key, Sequence[SplitResult]],
    performances: Mapping[Key, MetricEstimates],
    rule: Callable[[Mapping[Key, Estimate]], Key],
) -> ModelSelection[Key]:
    """Select a candidate by `rule`, and estimate the optimism of its scores.

    All candidates must have been evaluated on the same splits.
    """
    metric = get_primary_metric(cohort)
    scores = {key: performance[metric] for key, performance in performances.items()}
    winner = rule(scores)
    errors = {
        key: _draw_sampling_errors(cohort, results[key], performances[key]) for key in performances
    }
    metric_index, winner_errors = list(performances[winner]).index(metric), []
    for draw in range(2 * DRAW_COUNT):
        perturbed = {
            key: estimate.shift(PERTURBATION_SCALE * errors[key][draw, metric_index])
            for key, estimate in scores.items()
        }
        winner_errors.append(errors[rule(perturbed)][draw])
    # Rescale to a full standard error. The added noise blurs the selection, which hypot corrects.
    optimism = (
        np.mean(winner_errors, axis=0).round(12)
        / PERTURBATION_SCALE
        * np.hypot(1, PERTURBATION_SCALE)
    )
    # The correction never improves a score.
    is_gain = np.isin(list(performances[winner]), list(CHANCE_LEVELS))
    return ModelSelection(
        winner, len(performances), np.where((optimism > 0) == is_gain, optimism, 0)
    )


def correct_for_selection(
    performance: MetricEstimates, split_count: int, optimism: Array, candidate_count: int
) -> MetricEstimates:
    """Subtract `optimism`, and widen the intervals by Bonferroni's rule for all candidates."""
    if candidate_count == 1:
        return performance
    critical_value = stats.t.ppf(
        1 - SIGNIFICANCE_LEVEL / candidate_count / 2, split_count - 1 or np.inf
    )
    corrected = {}
    for (metric, estimate), bias in zip(performance.items(), optimism.tolist(), strict=True):
        widened = Estimate.from_standard_error(estimate.value, estimate.se, critical_value)
        value = float(np.clip(estimate.value - bias, widened.low, widened.high))
        corrected[metric] = Estimate(value, widened.low, widened.high, estimate.se).clip(
            *METRIC_BOUNDS[metric]
        )
    return corrected


def _draw_sampling_errors(
    cohort: PrognosisCohort, results: Sequence[SplitResult], performance: MetricEstimates
) -> Array:
    """Draw sampling errors, shape (draws, metrics). The fixed seed pairs the candidates' draws."""
    scores = compute_replicate_scores(cohort, results)
    centred = scores - scores.mean(axis=0)
    norms = np.linalg.norm(centred, axis=0)
    draws = np.random.default_rng(0).normal(size=(DRAW_COUNT, len(scores))) @ centred
    draws *= [estimate.se for estimate in performance.values()] / np.where(norms > 0, norms, 1)
    # Antithetic draws make the correction exactly 0 for a candidate that always wins.
    return np.vstack([draws, -draws])
