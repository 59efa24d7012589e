"""A standard random forest, and a forest that is small enough to be explained exactly."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

from jitai_models.explanations.forest import Forest
from jitai_models.prognosis.fitted import SmallForest
from jitai_models.prognosis.training import TrainingData
from jitai_models.state import Array

TREE_COUNT = 200
SMALL_TREE_COUNT, SMALL_MAX_DEPTH, SMALL_MAX_PREDICTORS = 13, 3, 5
RANKING_TREE_COUNT = 50


@dataclass(frozen=True)
class LargeForest:
    """A fitted scikit-learn forest, with the indices of the columns that it uses."""

    estimator: Any
    kept_columns: Array

    def predict(self, x: Array) -> Array:
        if is_classifier(self.estimator):
            return np.asarray(self.estimator.predict_proba(x[:, self.kept_columns])[:, 1])
        return np.asarray(self.estimator.predict(x[:, self.kept_columns]))


def fit_random_forest(training: TrainingData) -> LargeForest:
    """Fit a random forest with the defaults of R's randomForest, except for the tree count."""
    model = (
        RandomForestClassifier(TREE_COUNT)
        if training.is_binary
        else RandomForestRegressor(TREE_COUNT, max_features=1 / 3, min_samples_leaf=5)
    )
    model.set_params(random_state=training.seed, n_jobs=1)
    model.fit(training.x[:, training.kept_columns], training.y, sample_weight=training.weights)
    return LargeForest(model, training.kept_columns)


def fit_small_forest(training: TrainingData) -> SmallForest:
    """Fit a shallow forest on the few predictors with the highest impurity importance."""
    selected = np.unique(training.columns.predictor_index[training.kept_columns])
    if len(selected) > SMALL_MAX_PREDICTORS:
        ranking_forest = _fit_shallow_forest(
            training, _build_projection(training, selected), RANKING_TREE_COUNT
        )
        selected = selected[
            np.argsort(-ranking_forest.feature_importances_, kind="stable")[:SMALL_MAX_PREDICTORS]
        ]
    projection = _build_projection(training, selected)
    forest = Forest.from_sklearn(_fit_shallow_forest(training, projection, SMALL_TREE_COUNT))
    # Split halfway between ranks, so that every cell of a category contains one of its labels.
    categories = np.flatnonzero(projection[training.columns.is_label].any(axis=0))
    is_category_split = np.isin(forest.feature, categories)
    threshold = np.where(is_category_split, np.floor(forest.threshold) + 0.5, forest.threshold)
    return SmallForest(replace(forest, threshold=threshold), selected, projection)


def _fit_shallow_forest(
    training: TrainingData, projection: Array, tree_count: int
) -> RandomForestClassifier:
    model = RandomForestClassifier(
        tree_count, max_depth=SMALL_MAX_DEPTH, random_state=training.seed, n_jobs=1
    )
    return model.fit(training.x @ projection, training.y, sample_weight=training.weights)


def _build_projection(training: TrainingData, selected: Array) -> Array:
    projection: Array = (training.columns.predictor_index[:, None] == selected).astype(float)
    for index in range(len(selected)):
        labels = np.flatnonzero(projection[:, index] * training.columns.is_label)
        if len(labels):
            projection[labels, index] = _rank_labels(training.x[:, labels], training.y)
    return projection


def _rank_labels(has_label: Array, outcome: Array) -> Array:
    """Rank labels by outcome rate. An unobserved label gets the most frequent label's rank."""
    counts = has_label.sum(axis=0)
    # One pseudo-observation at the mean keeps a rare label from being ranked at an extreme.
    rates = (outcome @ has_label + outcome.mean()) / (counts + 1)
    return np.unique(np.where(counts, rates, rates[counts.argmax()]), return_inverse=True)[1]
