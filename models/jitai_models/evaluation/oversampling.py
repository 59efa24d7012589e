"""SMOTE and ROSE-style oversampling, for sensitivity analysis. Live models never use them."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
lazy from imblearn.over_sampling import SMOTE, RandomOverSampler

from jitai_models.metrics import count_minority_class
from jitai_models.state import Array

OversamplingMethod = Literal["smote", "rose"]
OVERSAMPLING_METHODS: tuple[OversamplingMethod, ...] = ("smote", "rose")
SMOTE_NEIGHBOURS = 5


@dataclass(frozen=True)
class TrainingSet:
    """Original rows followed by any synthetic rows, with the inner cross-validation splits."""

    columns: Array
    observed: Array
    weight: Array
    splits: list[tuple[Array, Array]]


def build_training_set(columns: Array, observed: Array, fold: Array) -> TrainingSet:
    """Build an unweighted training set with one split for each distinct value of `fold`."""
    splits = [
        (np.flatnonzero(fold != fold_index), np.flatnonzero(fold == fold_index))
        for fold_index in np.unique(fold)
    ]
    return TrainingSet(columns, observed, np.ones(len(observed)), splits)


def oversample(original: TrainingSet, method: OversamplingMethod, seed: int) -> TrainingSet:
    """Add synthetic rows to each inner fold, generated from its training rows alone.

    Oversampling once would leak near copies of held-out rows into training, which favours the
    weakest penalty. The final fit sees the synthetic rows of all folds, which balance the classes
    `folds - 1` times over. Each therefore has weight `1 / (folds - 1)`, and is listed `folds - 1`
    times in its own fold.
    """
    repeat_count = len(original.splits) - 1
    columns, observed, splits = [original.columns], [original.observed], []
    for training_rows, held_out_rows in original.splits:
        start = sum(map(len, observed))
        new_columns, new_observed = _generate_synthetic_rows(
            original.columns[training_rows], original.observed[training_rows], method, seed
        )
        columns.append(new_columns)
        observed.append(new_observed)
        synthetic_rows = np.repeat(start + np.arange(len(new_observed)), repeat_count)
        splits.append(
            (
                np.append(training_rows, synthetic_rows),
                _balance_classes(held_out_rows, original.observed),
            )
        )
    weight = np.append(original.weight, np.full(sum(map(len, observed[1:])), 1 / repeat_count))
    return TrainingSet(np.vstack(columns), np.concatenate(observed), weight, splits)


def _generate_synthetic_rows(
    columns: Array, observed: Array, method: OversamplingMethod, seed: int
) -> tuple[Array, Array]:
    neighbour_count = min(SMOTE_NEIGHBOURS, count_minority_class(observed) - 1)
    if neighbour_count < 1:
        return columns[:0], observed[:0]
    if method == "smote":
        sampler = SMOTE(k_neighbors=neighbour_count, random_state=seed)
    else:
        sampler = RandomOverSampler(shrinkage=1.0, random_state=seed)
    all_columns, all_observed = sampler.fit_resample(columns, observed)
    return all_columns[len(observed) :], all_observed[len(observed) :]


def _balance_classes(held_out_rows: Array, observed: Array) -> Array:
    """Repeat the minority class's rows, so that testing has the class balance of training."""
    counts = np.bincount(observed, minlength=2)
    repeats = np.round(counts.max() / counts).astype(int)
    return np.repeat(held_out_rows, repeats[observed[held_out_rows]])
