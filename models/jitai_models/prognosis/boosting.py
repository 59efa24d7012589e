"""XGBoost with hyperparameters tuned on the Brier score, and its SHAP values."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import xgboost
from joblib import Parallel, delayed
from scipy.stats import qmc

from jitai_models.prognosis.cohort import OneHotColumns
from jitai_models.prognosis.training import Split, TrainingData
from jitai_models.state import Array

MAX_TREES, EARLY_STOPPING_ROUNDS = 500, 15
# The ranges are searched on a log scale. Class weights are omitted: they miscalibrate risks.
HYPERPARAMETER_RANGES = {
    "max_depth": (1, 6),
    "learning_rate": (0.02, 0.3),
    "colsample_bynode": (0.2, 1.0),
    "subsample": (0.5, 1.0),
    "min_child_weight": (0.5, 10.0),
}
type Hyperparameters = dict[str, Any]


@dataclass(frozen=True)
class BoostedModel:
    """A fitted XGBoost model, with the results of its hyperparameter search."""

    booster: xgboost.Booster
    kept_columns: Array
    columns: OneHotColumns
    # Every candidate, best first, with its `trees` and cross-validated `brier`.
    search_results: list[Hyperparameters]

    def predict(self, x: Array) -> Array:
        return np.asarray(self.booster.inplace_predict(x[:, self.kept_columns]), float)

    def compute_shap_values(self, x: Array) -> Array:
        """Return SHAP values in logits, shape (people, predictors), summed over category labels."""
        rows = xgboost.DMatrix(x[:, self.kept_columns], nthread=1)
        by_column = np.zeros(x.shape)
        by_column[:, self.kept_columns] = self.booster.predict(rows, pred_contribs=True)[:, :-1]
        return self.columns.sum_by_predictor(by_column)


# Cached, because the spline models request the same fit to rank predictors.
@lru_cache(maxsize=1)
def fit_xgboost(training: TrainingData) -> BoostedModel:
    """Tune hyperparameters by cross-validation, then fit the best on all training rows."""
    x, y = training.x[:, training.kept_columns], training.y
    fixed_parameters = {
        "objective": "binary:logistic" if training.is_binary else "reg:squarederror",
        "eval_metric": "rmse",  # the root of the Brier score
        "max_bin": 64,
        "nthread": 1,
        "seed": training.seed,
    }
    candidates = sample_hyperparameters(training.options.candidate_count, training.seed)
    scores = Parallel()(
        delayed(_cross_validate)(fixed_parameters | candidate, x, y, training.folds)
        for candidate in candidates
    )
    best_index, *other_indices = np.argsort([score["brier"] for score in scores], kind="stable")
    rows = xgboost.DMatrix(x, y, weight=training.weights, nthread=1)
    booster = xgboost.train(
        fixed_parameters | candidates[best_index], rows, scores[best_index]["trees"]
    )
    search_results = [candidates[index] | scores[index] for index in (best_index, *other_indices)]
    return BoostedModel(booster, training.kept_columns, training.columns, search_results)


def rank_predictors(training: TrainingData) -> Array:
    """Return the indices of the usable predictors, by decreasing mean absolute SHAP value."""
    order = np.argsort(
        -np.abs(fit_xgboost(training).compute_shap_values(training.x)).mean(axis=0), kind="stable"
    )
    return order[np.isin(order, training.columns.predictor_index[training.kept_columns])]


def sample_hyperparameters(count: int, seed: int) -> list[Hyperparameters]:
    """Return `count` points of a space-filling Latin hypercube. A single point is the centre."""
    optimization = "random-cd" if count > 2 else None
    sampler = qmc.LatinHypercube(
        len(HYPERPARAMETER_RANGES), scramble=False, optimization=optimization, rng=seed
    )
    values = np.exp(
        qmc.scale(sampler.random(count), *np.log(list(HYPERPARAMETER_RANGES.values())).T)
    )
    candidates = [dict(zip(HYPERPARAMETER_RANGES, row, strict=True)) for row in values.tolist()]
    return [candidate | {"max_depth": round(candidate["max_depth"])} for candidate in candidates]


def _cross_validate(
    parameters: Hyperparameters, x: Array, y: Array, folds: list[Split]
) -> Hyperparameters:
    history = xgboost.cv(
        parameters,
        xgboost.DMatrix(x, y, nthread=1),
        MAX_TREES,
        folds=folds,
        early_stopping_rounds=EARLY_STOPPING_ROUNDS,
    )
    mean, sd = (np.asarray(history[f"test-rmse-{statistic}"]) for statistic in ("mean", "std"))
    brier = mean**2 + sd**2
    return {"trees": int(brier.argmin()) + 1, "brier": float(brier.min())}
