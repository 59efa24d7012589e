"""A cohort's labelled pairs as arrays, and their assignment to stratified folds."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from jitai_models.state import Array


@dataclass(frozen=True)
class LabelledPairs:
    """Responses, each with the outcome at the next prompt. Arrays are (pairs,) unless noted."""

    names: list[str]
    row: Array
    participant: Array
    features: Array  # (pairs, names), NaN where missing
    support: Array  # (pairs, kinds of support), 1 where it was delivered
    observed: Array

    def __len__(self) -> int:
        return len(self.row)

    def select_rows(self, mask: Array) -> Self:
        """Return the pairs selected by `mask`."""
        return replace(
            self,
            row=self.row[mask],
            participant=self.participant[mask],
            features=self.features[mask],
            support=self.support[mask],
            observed=self.observed[mask],
        )


def assign_stratified_folds(
    observed: Array, participant: Array, fold_count: int, seed: int
) -> Array:
    """Return each pair's 0-based fold, stratified by outcome within and across participants."""
    permutation = np.random.default_rng(seed).permutation(len(observed))
    fold = np.empty(len(observed), int)
    fold[np.lexsort((permutation, participant, observed))] = np.arange(len(observed)) % fold_count
    return fold
