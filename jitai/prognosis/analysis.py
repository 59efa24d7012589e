"""The results of a prognosis run, and the performance of the model that it selects."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from jitai.prognosis.recipes import HOLDOUT, Recipe
from jitai_models.intervals import Estimate
from jitai_models.prognosis import boosting, resampling
from jitai_models.prognosis.cohort import PrognosisCohort
from jitai_models.prognosis.performance import (
    CHANCE_LEVELS,
    MetricEstimates,
    compute_rank_test_p,
    get_primary_metric,
)
from jitai_models.prognosis.resampling import ResultsByModel
from jitai_models.prognosis.selection import (
    SIGNIFICANCE_LEVEL,
    ModelSelection,
    correct_for_selection,
    select_by_one_standard_error,
    select_candidate,
)
from jitai_models.prognosis.stored import Prognosis
from jitai_models.state import Array


@dataclass(frozen=True)
class ScreeningResult:
    """The XGBoost fit on the 75% training split. `ranking` holds predictor indices, best first."""

    tried_hyperparameters: list[boosting.Hyperparameters]
    training_rows: Array
    shap: Array  # (rows, predictors)
    ranking: Array


@dataclass(frozen=True)
class WeekSearchResult:
    """The search for the earliest predictive week: each week's AUC, and the selected week."""

    aucs: dict[int, Estimate]
    selection: ModelSelection[int]


@dataclass(frozen=True)
class SelectedModel:
    """The selected model, with `performance` corrected for selection bias.

    `candidate_count` is the number of (model, week) pairs that it was selected from.
    """

    model: str
    candidate_count: int
    performance: MetricEstimates
    is_above_chance: bool


@dataclass
class PrognosisAnalysis:
    """The results of `run_prognosis`.

    `flagged` lists the predictors suspected of outcome leakage, and `filtered_out` those removed as
    nearly constant or highly correlated.
    """

    cohort: PrognosisCohort
    recipe: Recipe
    search: WeekSearchResult | None
    flagged: list[str]
    filtered_out: list[str]
    # `results` and `performance` are keyed by resampling method, then by model.
    results: dict[str, ResultsByModel] = field(default_factory=dict)
    performance: dict[str, dict[str, MetricEstimates]] = field(default_factory=dict)
    permutation_p: dict[str, float] = field(default_factory=dict)
    screening: ScreeningResult | None = None
    # The model fitted to the whole cohort, or None if no model is serialisable.
    prognosis: Prognosis | None = None

    @property
    def scores(self) -> dict[str, Estimate]:
        """Each model's AUC or R² under the selection resampling, not corrected for selection."""
        performance_by_model = self.performance[self.recipe.selection_resampling]
        return {
            model: estimates[get_primary_metric(self.cohort)]
            for model, estimates in performance_by_model.items()
        }

    @cached_property
    def selected_model(self) -> SelectedModel:
        """The model selected from all of the recipe's models."""
        return self.select_model(self.recipe.models)

    def select_model(self, models: Sequence[str]) -> SelectedModel:
        """Select one of `models` by the one-standard-error rule, and correct for the selection."""
        results, performance_by_model = (
            self.results[self.recipe.selection_resampling],
            self.performance[self.recipe.selection_resampling],
        )
        candidates = {model: performance_by_model[model] for model in models}
        selection = select_candidate(self.cohort, results, candidates, select_by_one_standard_error)
        model, candidate_count, optimism = (
            selection.winner,
            selection.candidate_count,
            selection.optimism,
        )
        if self.search:
            week_selection = self.search.selection
            candidate_count, optimism = (
                candidate_count * week_selection.candidate_count,
                optimism + week_selection.optimism,
            )
        estimates = correct_for_selection(
            performance_by_model[model], len(results[model]), optimism, candidate_count
        )
        return SelectedModel(
            model,
            candidate_count,
            estimates,
            self._is_above_chance(model, estimates, candidate_count),
        )

    def get_out_of_fold_predictions(self, model: str) -> Array:
        """Return each person's out-of-fold prediction, or NaN if they were never held out."""
        return resampling.average_out_of_fold(self.results[self.recipe.selection_resampling][model])

    def build_performance_table(self) -> pd.DataFrame:
        """Return one row per model, resampling method and metric, with its 95% interval."""
        rows = [
            (model, resampling_name, metric, estimate.value, estimate.low, estimate.high)
            for resampling_name, by_model in self.performance.items()
            for model, estimates in by_model.items()
            for metric, estimate in estimates.items()
        ]
        selected, selection_resampling = self.selected_model, self.recipe.selection_resampling
        rows += [
            (
                selected.model,
                selection_resampling,
                f"{metric}_after_choice",
                estimate.value,
                estimate.low,
                estimate.high,
            )
            for metric, estimate in selected.performance.items()
            if selected.candidate_count > 1
        ]
        rows += [
            (model, "permutation", "p_value", p_value, np.nan, np.nan)
            for model, p_value in self.permutation_p.items()
        ]
        columns = ["model", "resampling", "metric", "estimate", "low", "high"]
        return pd.DataFrame(rows, columns=columns)

    def _is_above_chance(
        self, model: str, estimates: MetricEstimates, candidate_count: int
    ) -> bool:
        metric = get_primary_metric(self.cohort)
        is_interval_above_chance = estimates[metric].low > CHANCE_LEVELS[metric]
        if model in self.permutation_p:
            # The permutation test is sufficient only if it included every candidate.
            test_covers_all_candidates = candidate_count <= len(self.permutation_p)
            return self.permutation_p[model] <= SIGNIFICANCE_LEVEL and (
                test_covers_all_candidates or is_interval_above_chance
            )
        if (
            is_interval_above_chance
            and self.cohort.is_binary
            and self.recipe.selection_resampling == HOLDOUT
        ):
            # DeLong's interval is too narrow in small samples, and has zero width at an AUC of 1.
            (holdout_result,) = self.results[HOLDOUT][model]
            return (
                compute_rank_test_p(self.cohort, holdout_result)
                <= SIGNIFICANCE_LEVEL / candidate_count
            )
        return is_interval_above_chance
