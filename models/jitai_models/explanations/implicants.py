"""The shortest prime implicant: the fewest predictors whose ranges determine a prediction."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from jitai_models.explanations.forest import Forest
from jitai_models.explanations.grid import Box, CellGrid
from jitai_models.explanations.prover import ForestProver, UndecidedError
from jitai_models.state import Array

DEFAULT_EFFORT = 1_500_000
MAX_SUBSETS = 100_000


@dataclass(frozen=True)
class PrimeImplicant:
    """Ranges (low, high], by predictor index, within which `prediction` cannot change.

    That guarantee always holds. `is_shortest` and `is_widest` say whether the set was also proven
    minimal, and the ranges maximal, within the effort budget.
    """

    prediction: bool
    ranges: dict[int, tuple[float, float]]
    is_shortest: bool
    is_widest: bool


def find_shortest_implicant(
    forest: Forest, values: Array, effort: int = DEFAULT_EFFORT
) -> PrimeImplicant:
    """Find the shortest prime implicant for `values`, shape (predictors,).

    `effort` is the budget in Z3 resource units.
    """
    grid = CellGrid(forest, len(values))
    search = _ImplicantSearch(ForestProver(grid, grid.find_cell(values), effort))
    fixed, is_shortest = search.find_shortest_set(search.find_irreducible_set())
    box, is_widest = search.widen_ranges(fixed)
    ranges = {
        index: (
            float(grid.edges[index, box[0, index]]),
            float(grid.edges[index, box[1, index] + 1]),
        )
        for index in fixed
        if (box[:, index] != grid.full_box[:, index]).any()
    }
    return PrimeImplicant(search.prover.prediction, ranges, is_shortest, is_widest)


class _ImplicantSearch:
    def __init__(self, prover: ForestProver) -> None:
        self.prover, self.grid, self.instance_cell = prover, prover.grid, prover.instance_cell
        self.used_predictors: list[int] = np.flatnonzero(self.grid.full_box[1]).tolist()
        self.undecided_count = 0

    def find_irreducible_set(self) -> list[int]:
        """Greedily free predictors, least used first, while the rest remain sufficient."""
        fixed = self.used_predictors
        for predictor in sorted(
            self.used_predictors, key=lambda index: (self.grid.forest.feature == index).sum()
        ):
            reduced = [index for index in fixed if index != predictor]
            fixed = reduced if self._is_sufficient(self._build_box(reduced)) else fixed
        return fixed

    def find_shortest_set(self, irreducible_set: list[int]) -> tuple[list[int], bool]:
        """Search all smaller sets, and return the best with whether it is proven shortest.

        A sufficient set must contain a predictor that each counterexample changed (a hitting set).
        """
        self.undecided_count = 0
        counterexample_masks = self._get_counterexample_masks()
        for subset_count, fixed in enumerate(self._iter_subsets(len(irreducible_set))):
            mask = sum(1 << index for index in fixed)
            if all(mask & counterexample_mask for counterexample_mask in counterexample_masks):
                if self._is_sufficient(self._build_box(fixed)):
                    return fixed, True
                counterexample_masks = self._get_counterexample_masks()
            if self.undecided_count or subset_count > MAX_SUBSETS:
                return irreducible_set, False
        return irreducible_set, True

    def widen_ranges(self, fixed: list[int]) -> tuple[Box, bool]:
        """Widen each bound in turn, and return the box with whether it is proven maximal.

        One pass suffices, because a bound that cannot move stays blocked as the others widen.
        """
        self.undecided_count = 0
        box = self._build_box(fixed)
        for predictor in fixed:
            for side in (0, 1):
                box[side, predictor] = self._find_furthest_bound(box, side, predictor)
        return box, not self.undecided_count

    def _find_furthest_bound(self, box: Box, side: int, predictor: int) -> int:
        direction = 1 if side else -1
        safe, unsafe = box[side, predictor], self.grid.full_box[side, predictor] + direction
        trial = box.copy()
        # Most ranges are unbounded on one side, so try that before bisecting.
        trial[side, predictor] = unsafe - direction
        while abs(unsafe - safe) > 1:
            if self._is_sufficient(trial):
                safe = trial[side, predictor]
            else:
                unsafe = trial[side, predictor]
            trial[side, predictor] = (safe + unsafe) // 2
        return int(safe)

    def _is_sufficient(self, box: Box) -> bool:
        try:
            return self.prover.find_counterexample(box) is None
        except UndecidedError:
            self.undecided_count += 1
            return False

    def _build_box(self, predictors: list[int]) -> Box:
        box = self.grid.full_box.copy()
        box[:, predictors] = self.instance_cell[predictors]
        return box

    def _iter_subsets(self, size_limit: int) -> Iterator[list[int]]:
        for size in range(size_limit):
            yield from map(list, combinations(self.used_predictors, size))

    def _get_counterexample_masks(self) -> set[int]:
        differing = self.prover.counterexamples != self.instance_cell
        return {sum(1 << index for index in np.flatnonzero(row).tolist()) for row in differing}
