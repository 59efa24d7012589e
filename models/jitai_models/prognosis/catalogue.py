"""The prognostic models by name, ordered from the simplest to the most complex."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from jitai_models.prognosis import boosting, forests, regressions
from jitai_models.prognosis.fitted import FittedModel
from jitai_models.prognosis.training import TrainingData


@dataclass(frozen=True)
class ModelSpecification:
    """A model's fit function, and the outcomes and operations that it supports."""

    fit: Callable[[TrainingData], FittedModel]
    supports_binary: bool = True
    supports_continuous: bool = True
    # Trees memorise their training rows, which inflates the optimism-corrected bootstrap.
    memorises_rows: bool = False
    is_storable: bool = False


def _fit_top_predictors(predictor_count: int, training: TrainingData) -> FittedModel:
    return regressions.fit_splines(training, boosting.rank_predictors(training)[:predictor_count])


PROGNOSIS_MODELS = {
    "logistic_top1": ModelSpecification(partial(_fit_top_predictors, 1), supports_continuous=False),
    "logistic_top2": ModelSpecification(partial(_fit_top_predictors, 2), supports_continuous=False),
    "logistic_top10": ModelSpecification(
        partial(_fit_top_predictors, 10), supports_continuous=False
    ),
    "logistic": ModelSpecification(
        regressions.fit_regression, supports_continuous=False, is_storable=True
    ),
    "linear": ModelSpecification(
        regressions.fit_regression, supports_binary=False, is_storable=True
    ),
    "lasso": ModelSpecification(regressions.fit_lasso, is_storable=True),
    "elastic_net": ModelSpecification(regressions.fit_elastic_net, is_storable=True),
    "small_forest": ModelSpecification(
        forests.fit_small_forest, supports_continuous=False, memorises_rows=True, is_storable=True
    ),
    "random_forest": ModelSpecification(forests.fit_random_forest, memorises_rows=True),
    "xgboost": ModelSpecification(boosting.fit_xgboost, memorises_rows=True),
}


def fit_model(name: str, training: TrainingData) -> FittedModel:
    """Fit the model `name`, or an intercept-only model if no column is usable."""
    return (
        PROGNOSIS_MODELS[name].fit(training)
        if len(training.kept_columns)
        else regressions.fit_intercept_only(training)
    )
