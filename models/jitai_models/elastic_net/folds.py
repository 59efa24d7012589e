"""Cross-validation splits, and their representation as row weights."""

from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import check_cv
from sklearn.utils import check_random_state

from jitai_models.elastic_net.arrays import Floats, Indices
from jitai_models.elastic_net.design import StandardisedDesign

type Split = tuple[Indices, Indices]


def make_splits(cv: Any, X: Floats, design: StandardisedDesign, random_state: Any) -> list[Split]:
    """Return (training, held-out) row indices for a fold count, a splitter or an iterable."""
    if isinstance(cv, Integral):
        return _make_stratified_splits(int(cv), design, check_random_state(random_state))
    rows = np.arange(len(X))
    raw_splits = check_cv(cv).split(X, design.events.astype(int))
    splits = [(rows[train], rows[test]) for train, test in raw_splits]
    if not all(design.weight[train].any() for train, _ in splits):
        raise ValueError("Every split in cv needs training rows with a positive weight.")
    if not any(design.weight[test].any() for _, test in splits):
        raise ValueError("cv holds out no rows with a positive weight.")
    return splits


def _make_stratified_splits(
    n_folds: int, design: StandardisedDesign, rng: np.random.RandomState
) -> list[Split]:
    """Assign each class round-robin. Unlike StratifiedKFold, this accepts any class size."""
    shuffled = rng.permutation(np.flatnonzero(design.weight))
    rows = shuffled[np.argsort(design.events[shuffled], kind="stable")]
    folds = np.arange(len(rows)) % n_folds
    return [(rows[folds != fold], rows[folds == fold]) for fold in range(min(n_folds, len(rows)))]


def compute_training_weights(design: StandardisedDesign, splits: list[Split]) -> Floats:
    """Return row weights (folds, rows) that sum to 1 over each fold's training rows."""
    counts = np.array([np.bincount(train, minlength=len(design.weight)) for train, _ in splits])
    weights = counts * design.weight
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def can_cross_validate(design: StandardisedDesign, splits: list[Split]) -> bool:
    """Return whether each class is held out from some fold that trains on both classes.

    If not, as with a single event, the held-out loss would favour overfitting.
    """

    def get_classes(rows: Indices) -> set[bool]:
        return set(np.unique(design.events[rows[design.weight[rows] > 0]]).tolist())

    held_out_classes = [get_classes(test) for train, test in splits if len(get_classes(train)) == 2]
    return len(set().union(*held_out_classes)) == 2
