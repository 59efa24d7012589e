"""Exact explanations of a forest, beside enumerating every cell where that can be done."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
from sklearn.ensemble import RandomForestClassifier

from benchmarks.harness import BenchmarkContext, require, time_call
from benchmarks.results import BenchmarkResult, format_number
from jitai_models.explanations.flips import find_smallest_flip
from jitai_models.explanations.forest import Forest
from jitai_models.explanations.implicants import find_shortest_implicant
from jitai_models.state import Array

INSTANCE_COUNT, ENUMERATED_COUNT = 20, 3


def measure_explanations(bench: BenchmarkContext) -> Iterator[BenchmarkResult]:
    yield _measure_forest(
        bench.scale_size(INSTANCE_COUNT), trees=13, depth=3, predictors=5, target=100
    )
    yield _measure_forest(
        bench.scale_size(INSTANCE_COUNT), trees=100, depth=4, predictors=15, target=2000
    )


def _measure_forest(
    count: int, trees: int, depth: int, predictors: int, target: int
) -> BenchmarkResult:
    model, rows = _fit_forest(trees, depth, predictors)
    forest, instances = Forest.from_sklearn(model), rows[:count]
    find_shortest_implicant(forest, rows[-1])  # Loads the solver.
    implicants, times = _time_each(partial(find_shortest_implicant, forest), instances)
    flips, flip_times = _time_each(
        partial(find_smallest_flip, forest, sds=rows.std(axis=0)), instances
    )
    detail = (
        f"median {format_number(np.median(times))} ms; of {count},"
        f" {sum(implicant.is_shortest for implicant in implicants)} proven shortest and"
        f" {sum(implicant.is_widest for implicant in implicants)} widest. A flip takes"
        f" {format_number(np.median(flip_times))} ms,"
        f" {sum(flip.is_smallest for flip in flips)} proven smallest"
    )
    if predictors <= 5:
        min_sizes, enumeration_times = _time_each(
            partial(_find_min_size_by_enumeration, model, forest), instances[:ENUMERATED_COUNT]
        )
        require(
            min_sizes == [len(implicant.ranges) for implicant in implicants[:ENUMERATED_COUNT]],
            "the lengths differ",
        )
        detail += f". Enumerating every cell takes {format_number(np.median(enumeration_times))} ms"
    description = (
        f"Explaining {trees} trees of depth {depth} on {predictors} predictors, the slowest"
    )
    return BenchmarkResult(
        f"explanation_{trees}_trees_ms", description, max(times), "ms", detail, max_target=target
    )


def _time_each(explain: Callable[[Array], Any], rows: Array) -> tuple[list[Any], list[float]]:
    """Return the result for each of `rows`, and each one's duration in milliseconds."""
    results: list[Any] = []
    times = [time_call(lambda row=row: results.append(explain(row))).wall for row in rows]
    return results, [1000 * seconds for seconds in times]


def _fit_forest(trees: int, depth: int, predictors: int) -> tuple[Any, Array]:
    """Fit a forest with the paper's sample size, and an accuracy near its 81%."""
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(419, predictors))
    outcome = rows @ np.linspace(1.5, 0.2, predictors) + rng.logistic(size=419) > 0.5
    model = RandomForestClassifier(trees, max_depth=depth, random_state=0)
    return model.fit(rows, outcome), rows


def _find_min_size_by_enumeration(model: Any, forest: Forest, instance: Array) -> int:
    indices = range(len(instance))
    axes = [np.append(forest.get_thresholds(index), 1e9) for index in indices]
    cells = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
    classes = model.predict(cells.reshape(-1, len(instance))).reshape(cells.shape[:-1])
    instance_cell = [axes[index].searchsorted(instance[index]) for index in indices]
    return next(
        size
        for size in range(len(instance) + 1)
        for fixed in combinations(indices, size)
        if np.ptp(
            classes[
                tuple(instance_cell[index] if index in fixed else slice(None) for index in indices)
            ]
            * 1
        )
        == 0
    )
