"""Counterfactual explanations: the smallest change that flips a forest's prediction.

Distance is the L1 norm of the change, in standard deviations of each predictor.
"""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from jitai_models.explanations.forest import Forest
from jitai_models.explanations.grid import Box, CellGrid
from jitai_models.explanations.implicants import DEFAULT_EFFORT
from jitai_models.explanations.prover import ForestProver, UndecidedError
from jitai_models.state import Array

STEPS_PER_SD = 1000
# Caps an outlier's costs so that they fit in the 32 bits that Z3 allows.
MAX_DISTANCE_SDS = 10_000
# A change of category counts as √2 SD, the RMS difference between two people on a z-score.
CATEGORY_DISTANCE_SDS = 2**0.5


@dataclass(frozen=True)
class CounterfactualFlip:
    """New values by predictor index, empty if no flip was found, and their distance.

    `is_smallest` says that minimality was proven, to within 0.001 SD per predictor.
    """

    values: dict[int, float]
    distance: float
    is_smallest: bool


def find_smallest_flip(
    forest: Forest,
    values: Array,
    sds: Array,
    effort: int = DEFAULT_EFFORT,
    categories: Collection[int] = (),
) -> CounterfactualFlip:
    """Find the smallest change to `values` that flips the prediction of `forest`.

    `values` and `sds` have shape (predictors,). `effort` is the budget in Z3 resource units, and
    `categories` holds the indices of the categorical predictors.
    """
    grid = CellGrid(forest, len(values))
    prover = ForestProver(grid, grid.find_cell(values), effort)
    distances = _compute_cell_distances(grid, values, sds, categories)
    costs = [
        np.ceil(np.minimum(distance, MAX_DISTANCE_SDS) * STEPS_PER_SD).astype(int)
        for distance in distances
    ]
    best, is_smallest = _find_cheapest_neighbour(prover.instance_cell, prover, costs), True
    try:
        while (
            cell := prover.search_counterexample(_restrict_to_cheaper_cells(best, prover, costs))
        ) is not None:
            best = _improve_by_local_search(cell, prover, costs)
    except UndecidedError:
        is_smallest = False
    if best is None:
        return CounterfactualFlip({}, np.inf, is_smallest)
    new_values = grid.find_nearest_values(values, best)
    changed_predictors = np.flatnonzero(best != prover.instance_cell).tolist()
    return CounterfactualFlip(
        {predictor: float(new_values[predictor]) for predictor in changed_predictors},
        float(_sum_costs(best, distances)),
        is_smallest,
    )


def _compute_cell_distances(
    grid: CellGrid, values: Array, sds: Array, categories: Collection[int]
) -> list[Array]:
    """Return, per predictor, the distance to each cell. Only the cell of `values` is at 0."""
    cells = np.minimum(np.arange(grid.full_box.max() + 1)[:, None], grid.full_box[1])
    gaps = np.abs(grid.find_nearest_values(values, cells) - values) / np.where(sds > 0, sds, 1)
    gaps[:, list(categories)] = CATEGORY_DISTANCE_SDS
    gaps = np.where(cells == grid.find_cell(values), 0, np.maximum(gaps, np.finfo(float).tiny))
    return [
        gaps[: last_cell + 1, predictor] for predictor, last_cell in enumerate(grid.full_box[1])
    ]


def _sum_costs(cells: Array, costs: list[Array]) -> Array:
    return np.asarray(
        sum(by_cell[cells[..., predictor]] for predictor, by_cell in enumerate(costs))
    )


def _find_cheapest_neighbour(cell: Array, prover: ForestProver, costs: list[Array]) -> Array | None:
    """Return the cheapest flip that differs from `cell` in at most one predictor, if any."""
    moves = np.array(
        [
            (predictor, cell_index)
            for predictor, by_cell in enumerate(costs)
            for cell_index in range(len(by_cell))
        ]
    )
    cells = np.where(np.arange(len(cell)) == moves[:, :1], moves[:, 1:], cell)
    flipping_cells = cells[prover.is_flipped(cells)]
    return (
        flipping_cells[_sum_costs(flipping_cells, costs).argmin()] if len(flipping_cells) else None
    )


def _improve_by_local_search(cell: Array, prover: ForestProver, costs: list[Array]) -> Array:
    while (neighbour := _find_cheapest_neighbour(cell, prover, costs)) is not None:
        if _sum_costs(neighbour, costs) >= _sum_costs(cell, costs):
            break
        cell = neighbour
    return cell


def _restrict_to_cheaper_cells(best: Array | None, prover: ForestProver, costs: list[Array]) -> Box:
    """Restrict `prover` to cells cheaper than `best`, and return their bounding box."""
    if best is None:
        return prover.grid.full_box
    max_cost = int(_sum_costs(best, costs)) - 1
    prover.limit_cost(costs, max_cost)
    return np.array([np.flatnonzero(by_cell <= max_cost)[[0, -1]] for by_cell in costs]).T
