"""A binary random forest as plain arrays, with predictions bit-identical to scikit-learn's."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from jitai_models.state import Array


@dataclass(frozen=True)
class Forest:
    """The nodes of all trees in shared arrays. A value at or below a threshold goes left."""

    roots: Array  # (trees,)
    feature: Array  # (nodes,), negative at a leaf
    threshold: Array  # (nodes,)
    children: Array  # (nodes, 2); both children of a leaf are the leaf itself
    shares: Array  # (nodes, 2): the probabilities of the negative and positive class

    @classmethod
    def from_sklearn(cls, fitted: Any, *, vote: bool = False) -> Self:
        """Convert a fitted scikit-learn forest classifier.

        With `vote`, each tree casts a hard vote for one class instead of contributing
        probabilities.
        """
        trees = [estimator.tree_ for estimator in fitted.estimators_]
        roots = np.cumsum([0] + [tree.node_count for tree in trees[:-1]])
        feature = np.concatenate([tree.feature for tree in trees])
        children = np.concatenate(
            [
                np.column_stack([tree.children_left, tree.children_right]) + root
                for tree, root in zip(trees, roots, strict=True)
            ]
        )
        children[feature < 0] = np.flatnonzero(feature < 0)[:, None]
        shares = np.concatenate([tree.value[:, 0] for tree in trees])
        threshold = _convert_thresholds_to_float64(
            np.concatenate([tree.threshold for tree in trees])
        )
        shares = np.eye(2)[shares.argmax(axis=1)] if vote else shares
        return cls(roots, feature, threshold, children, shares)

    def find_leaves(self, rows: Array) -> Array:
        """Return the leaf that each row reaches in each tree, shape (rows, trees)."""
        nodes = np.tile(self.roots, (len(rows), 1))
        row = np.arange(len(rows))[:, None]
        while ((feature := self.feature[nodes]) >= 0).any():
            goes_right = rows[row, np.maximum(feature, 0)] > self.threshold[nodes]
            nodes = self.children[nodes, goes_right.astype(int)]
        return nodes

    def predict_probability(self, rows: Array) -> Array:
        """Return the probability of the positive class for `rows`, shape (rows, predictors)."""
        return self._average_class_probabilities(rows)[:, 1]

    def predict(self, rows: Array) -> Array:
        """Return whether each row is classified as positive. A tie is negative."""
        negative, positive = self._average_class_probabilities(rows).T
        return np.asarray(positive > negative)

    def get_thresholds(self, feature: int) -> Array:
        """Return the distinct thresholds on `feature`, sorted. Predictions change only at these."""
        return np.unique(self.threshold[self.feature == feature])

    def _average_class_probabilities(self, rows: Array) -> Array:
        # Sum in tree order, as scikit-learn does: another order can round a tie differently.
        totals = np.cumsum(self.shares[self.find_leaves(rows)], axis=1)[:, -1]
        return np.asarray(totals / len(self.roots))


def _convert_thresholds_to_float64(thresholds: Array) -> Array:
    """Return the largest doubles that are at or below `thresholds` once rounded to float32."""
    nearest = thresholds.astype(np.float32)
    below = np.where(nearest > thresholds, np.nextafter(nearest, np.float32(-np.inf)), nearest)
    halfway = (below.astype(float) + np.nextafter(below, np.float32(np.inf))) / 2
    rounds_down = halfway.astype(np.float32) == below
    return np.asarray(np.where(rounds_down, halfway, np.nextafter(halfway, -np.inf)))
