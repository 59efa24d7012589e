"""Linear, logistic, penalised and spline regressions."""

import warnings
from dataclasses import dataclass

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import ElasticNetCV, LinearRegression, LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from jitai_models import LogisticElasticNetCV
from jitai_models.prognosis.fitted import LinearModel, LinearProbabilityModel, LogisticModel
from jitai_models.prognosis.training import TrainingData
from jitai_models.state import Array

L1_RATIOS = (0.05, 0.25, 0.5, 0.75, 1.0)
PENALTY_COUNT = 30
# Harrell's quantiles for five, four and three knots.
KNOT_QUANTILES = ((0.05, 0.275, 0.5, 0.725, 0.95), (0.05, 0.35, 0.65, 0.95), (0.1, 0.5, 0.9))


def fit_intercept_only(training: TrainingData) -> LinearModel:
    """Fit a model that predicts the weighted training mean for everyone."""
    model_class = LinearProbabilityModel if training.is_binary else LinearModel
    mean = float(np.average(training.y, weights=training.weights))
    return model_class(np.zeros(training.x.shape[1]), mean)


def fit_regression(training: TrainingData) -> LinearModel:
    """Fit a logistic regression to a binary outcome, or a linear one to a continuous outcome."""
    model_class, model = (
        (LogisticModel, _create_logistic_regression())
        if training.is_binary
        else (LinearModel, LinearRegression())
    )
    model.fit(training.z_scores, training.y, sample_weight=training.weights)
    return training.unscale_model(model_class, model.coef_, model.intercept_)


def fit_elastic_net(training: TrainingData) -> LinearModel:
    """Fit a cross-validated elastic net: logistic if the outcome is binary, else linear."""
    if not training.is_binary:
        return _fit_penalised_least_squares(training, L1_RATIOS)
    model = LogisticElasticNetCV(l1_ratios=L1_RATIOS, n_lambdas=PENALTY_COUNT, cv=training.folds)
    model.fit(training.z_scores, training.y, sample_weight=training.weights)
    return training.unscale_model(LogisticModel, model.coef_, model.intercept_)


def fit_lasso(training: TrainingData) -> LinearModel:
    """Fit a cross-validated least-squares lasso, also for a binary outcome."""
    return _fit_penalised_least_squares(training, (1.0,))


def _create_logistic_regression() -> LogisticRegression:
    # The default weak ridge penalty keeps the fit finite under perfect separation.
    return LogisticRegression(max_iter=1000)


def _fit_penalised_least_squares(
    training: TrainingData, l1_ratios: tuple[float, ...]
) -> LinearModel:
    model = ElasticNetCV(
        l1_ratio=list(l1_ratios), alphas=PENALTY_COUNT, eps=0.01, tol=1e-3, cv=training.folds
    )
    # Scale the outcome, or its units would shift the balance between the L1 and L2 penalties.
    outcome_sd = training.y.std() or 1.0
    # The weakest penalties may not converge on a wide table, but tuning rejects them anyway.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model.fit(training.z_scores, training.y / outcome_sd, sample_weight=training.weights)
    # At the strongest penalty, rounding can leave a slope of 1e-17, which would rank people.
    slopes = model.coef_.round(10) * outcome_sd
    model_class = LinearProbabilityModel if training.is_binary else LinearModel
    return training.unscale_model(model_class, slopes, model.intercept_ * outcome_sd)


@dataclass(frozen=True)
class SplineModel:
    """A logistic regression on restricted cubic splines."""

    knots: dict[int, Array]  # by column; a column without knots enters linearly
    logistic: Pipeline

    def build_basis(self, x: Array) -> Array:
        """Return the spline basis of `x`, shape (people, columns), for the modelled columns."""
        return np.hstack(
            [build_spline_basis(x[:, column], knots) for column, knots in self.knots.items()]
        )

    def predict(self, x: Array) -> Array:
        return np.asarray(self.logistic.predict_proba(self.build_basis(x))[:, 1])


def fit_splines(training: TrainingData, predictors: Array) -> SplineModel:
    """Fit a spline logistic regression on the predictors at the indices `predictors`."""
    columns = training.kept_columns[
        np.isin(training.columns.predictor_index[training.kept_columns], predictors)
    ]
    knots = {column: select_knots(training.x[:, column]) for column in columns.tolist()}
    model = SplineModel(knots, make_pipeline(StandardScaler(), _create_logistic_regression()))
    model.logistic.fit(model.build_basis(training.x), training.y)
    return model


def select_knots(values: Array) -> Array:
    """Return five, four, three or no knots: distinct, and fewer than the distinct `values`."""
    for quantiles in KNOT_QUANTILES:
        knots = np.unique(np.quantile(values, quantiles))
        if len(knots) == len(quantiles) < len(np.unique(values)):
            return knots
    return np.zeros(0)


def build_spline_basis(values: Array, knots: Array) -> Array:
    """Return the restricted cubic spline basis, which is linear beyond the outer knots."""
    if not len(knots):
        return values[:, None]
    cubes = np.maximum(values[:, None] - knots, 0) ** 3
    ramps = (cubes[:, :-1] - cubes[:, -1:]) / (knots[-1] - knots[:-1])
    return np.column_stack([values, ramps[:, :-1] - ramps[:, -1:]])
