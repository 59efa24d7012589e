"""The partition of the input space by a forest's thresholds. Each leaf is a box of cells."""

from collections.abc import Iterator

import numpy as np

from jitai_models.explanations.forest import Forest
from jitai_models.state import Array

# Shape (2, predictors): each predictor's first and last cell index, inclusive.
type Box = Array


class CellGrid:
    """The cells of a forest. A cell is an array of interval indices, shape (predictors,)."""

    def __init__(self, forest: Forest, predictor_count: int) -> None:
        self.forest = forest
        self.cuts = [forest.get_thresholds(feature) for feature in range(predictor_count)]
        self.full_box: Box = np.array([[0] * predictor_count, [len(cuts) for cuts in self.cuts]])
        # Cell c of predictor p holds the values above edges[p, c], up to edges[p, c + 1].
        self.edges = np.full((predictor_count, self.full_box.max() + 2), np.inf)
        for edges, cuts in zip(self.edges, self.cuts, strict=True):
            edges[: len(cuts) + 1] = [-np.inf, *cuts]
        trees = [list(self._iter_leaf_boxes(root, self.full_box)) for root in forest.roots.tolist()]
        self.tree_starts = np.cumsum([0] + [len(leaves) for leaves in trees[:-1]])
        self.nodes = np.array([node for leaves in trees for node, _ in leaves])
        self.boxes = np.array([box for leaves in trees for _, box in leaves])

    def find_cell(self, values: Array) -> Array:
        """Return the cell that contains `values`, shape (predictors,)."""
        return np.asarray((self.edges[:, 1:] < values[:, None]).sum(axis=1))

    def predict(self, cells: Array) -> Array:
        """Return the forest's prediction for each of `cells`, shape (cells, predictors)."""
        return self.forest.predict(self.edges[np.arange(len(self.cuts)), cells + 1])

    def find_nearest_values(self, values: Array, cells: Array) -> Array:
        """Return the point within each of `cells` that is closest to `values`."""
        predictor_indices = np.arange(len(self.cuts))
        lower_bounds = np.nextafter(self.edges[predictor_indices, cells], np.inf)
        return np.asarray(np.clip(values, lower_bounds, self.edges[predictor_indices, cells + 1]))

    def find_reachable_leaves(self, box: Box) -> Array:
        """Return whether each leaf overlaps `box`, shape (leaves,)."""
        return np.asarray(((self.boxes[:, 0] <= box[1]) & (self.boxes[:, 1] >= box[0])).all(axis=1))

    def _iter_leaf_boxes(self, node: int, box: Box) -> Iterator[tuple[int, Box]]:
        feature = self.forest.feature[node]
        if feature < 0:
            yield node, box
            return
        cut = self.cuts[feature].searchsorted(self.forest.threshold[node])
        left, right = box.copy(), box.copy()
        left[1, feature] = min(box[1, feature], cut)
        right[0, feature] = max(box[0, feature], cut + 1)
        for child, child_box in zip(
            self.forest.children[node].tolist(), (left, right), strict=True
        ):
            if child_box[0, feature] <= child_box[1, feature]:
                yield from self._iter_leaf_boxes(child, child_box)
