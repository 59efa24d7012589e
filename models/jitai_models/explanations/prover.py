"""Z3 queries for a cell, within a box, whose prediction differs from that of a given instance.

Z3 uses integer weights, so leaf values are rounded in favour of the opposite class and no such cell
is missed. Each candidate is checked against the real forest, and excluded if it is spurious.
"""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
import z3

from jitai_models.explanations.grid import Box, CellGrid
from jitai_models.state import Array

FIXED_POINT_SCALE = 2**16
# Far larger than the rounding error of summing a forest's class probabilities.
ROUNDING_MARGIN = 1e-9
# A single query may use at most this fraction of the effort budget.
MAX_EFFORT_FRACTION_PER_QUERY = 0.2


class UndecidedError(Exception):
    """The effort budget ran out before a proof or a counterexample was found."""


class ForestProver:
    """Finds counterexamples to the forest's prediction for `instance_cell`.

    `effort` is in Z3 resource units, so that results do not depend on the machine's load.
    """

    def __init__(self, grid: CellGrid, instance_cell: Array, effort: int) -> None:
        self.grid, self.instance_cell, self.effort = grid, instance_cell, effort
        self.prediction = bool(grid.predict(instance_cell[None])[0])
        negative, positive = grid.forest.shares[grid.nodes].T
        self.opposing_margins = negative - positive if self.prediction else positive - negative
        self.counterexamples = np.empty((0, len(instance_cell)), int)
        self.effort_spent = 0
        # A Z3 context is not thread-safe, so each prover has its own.
        self.solver = z3.SolverFor("QF_FD", ctx=z3.Context())
        self.solver.set(rlimit=int(effort * MAX_EFFORT_FRACTION_PER_QUERY) + 1)
        self.solver.from_string("".join([*self._encode_cell_order(), *self._encode_trees()]))
        self._get_literal = cache(self._create_literal)

    def find_counterexample(self, box: Box) -> Array | None:
        """Return a cell in `box` with the opposite prediction, or None if none exists.

        Raises:
            UndecidedError: The effort budget ran out.
        """
        is_inside = ((self.counterexamples >= box[0]) & (self.counterexamples <= box[1])).all(
            axis=1
        )
        return (
            self.counterexamples[is_inside.argmax()]
            if is_inside.any()
            else self.search_counterexample(box)
        )

    def search_counterexample(self, box: Box) -> Array | None:
        """Like `find_counterexample`, but skip cached cells and respect any cost limit."""
        reachable_margins = np.where(
            self.grid.find_reachable_leaves(box), self.opposing_margins, -np.inf
        )
        if np.maximum.reduceat(reachable_margins, self.grid.tree_starts).sum() < -ROUNDING_MARGIN:
            return None
        while (cell := self._solve(box)) is not None:
            if self.is_flipped(cell[None])[0]:
                self.counterexamples = np.vstack(
                    [self.counterexamples, cell := self._minimise_counterexample(cell)]
                )
                return cell
            self._exclude_cell(cell)
        return None

    def is_flipped(self, cells: Array) -> Array:
        """Return whether each of `cells` (cells, predictors) has the opposite prediction."""
        return np.asarray(self.grid.predict(cells) != self.prediction)

    def limit_cost(self, costs: Sequence[Array], max_cost: int) -> None:
        """Restrict later searches to cells whose total cost is at most `max_cost`.

        `costs` holds one array per predictor, indexed by cell.
        """
        terms = [
            (
                f"(not {_format_bound_variable(predictor, cell_index)})"
                if cell_index >= self.instance_cell[predictor]
                else _format_bound_variable(predictor, cell_index),
                int(step),
            )
            for predictor, by_cell in enumerate(costs)
            for cell_index, step in enumerate(np.abs(np.diff(by_cell)))
        ]
        self.solver.from_string(_encode_pseudo_boolean("pble", terms, max_cost))

    def _minimise_counterexample(self, cell: Array) -> Array:
        """Greedily reset predictors to the instance's cell while `cell` remains a flip."""
        while len(changed_predictors := np.flatnonzero(cell != self.instance_cell)) > 1:
            candidates = np.where(
                np.arange(len(cell)) == changed_predictors[:, None], self.instance_cell, cell
            )
            if not (is_flip := self.is_flipped(candidates)).any():
                break
            cell = candidates[is_flip.argmax()]
        return cell

    def _solve(self, box: Box) -> Array | None:
        if self.effort_spent >= self.effort:
            raise UndecidedError
        # On a small forest, the argument type checks in Solver.check take longer than solving.
        bounds = [self._get_literal(*bound).as_ast() for bound in self._iter_bounds(box)]
        status = z3.Z3_solver_check_assumptions(
            self.solver.ctx.ref(), self.solver.solver, len(bounds), (z3.Ast * len(bounds))(*bounds)
        )
        self.effort_spent = getattr(self.solver.statistics(), "rlimit count", 0)
        if status == z3.Z3_L_UNDEF:
            raise UndecidedError
        return self._read_cell(self.solver.model(), box) if status == z3.Z3_L_TRUE else None

    def _read_cell(self, model: z3.ModelRef, box: Box) -> Array:
        cell: Array = box[0].copy()
        for predictor, (first, last) in enumerate(box.T.tolist()):
            while first < last:
                middle = (first + last) // 2
                value = model.eval(
                    self._get_literal(predictor, middle, True), model_completion=True
                )
                if z3.Z3_get_bool_value(model.ctx.ref(), value.as_ast()) == z3.Z3_L_TRUE:
                    last = middle
                else:
                    first = middle + 1
            cell[predictor] = first
        return cell

    def _exclude_cell(self, cell: Array) -> None:
        """Exclude every cell that reaches the same leaves as `cell`."""
        boxes = self.grid.boxes[self.grid.find_reachable_leaves(np.array([cell, cell]))]
        equivalent_box = np.array([boxes[:, 0].max(axis=0), boxes[:, 1].min(axis=0)])
        self.solver.from_string(f"(assert (not {self._encode_box(equivalent_box)}))")

    def _iter_bounds(self, box: Box) -> Iterator[tuple[int, int, bool]]:
        """Yield (predictor, cell, is_upper_bound). A lower bound lies just above its cell."""
        for predictor, (first, last) in enumerate(box.T.tolist()):
            if first > 0:
                yield predictor, first - 1, False
            if last < len(self.grid.cuts[predictor]):
                yield predictor, last, True

    def _create_literal(self, predictor: int, cell: int, is_upper_bound: bool) -> z3.BoolRef:
        variable = z3.Bool(_format_bound_variable(predictor, cell), self.solver.ctx)
        return variable if is_upper_bound else z3.Not(variable)

    def _encode_box(self, box: Box) -> str:
        bounds = (
            _format_bound_variable(predictor, cell_index)
            if is_upper_bound
            else f"(not {_format_bound_variable(predictor, cell_index)})"
            for predictor, cell_index, is_upper_bound in self._iter_bounds(box)
        )
        return f"(and true {' '.join(bounds)})"

    def _encode_cell_order(self) -> Iterator[str]:
        for predictor, cuts in enumerate(self.grid.cuts):
            for cell_index in range(len(cuts)):
                variable = _format_bound_variable(predictor, cell_index)
                yield f"(declare-const {variable} Bool)"
                if cell_index:
                    lower_variable = _format_bound_variable(predictor, cell_index - 1)
                    yield f"(assert (=> {lower_variable} {variable}))"

    def _encode_trees(self) -> Iterator[str]:
        """Yield the order encoding of each tree's leaves, sorted by opposing margin.

        A leaf's literal says that the tree reaches this leaf or one with a larger margin. Unlike
        one indicator per leaf, this lets Z3 bound the total before any leaf is determined.
        """
        weights = np.ceil((self.opposing_margins + ROUNDING_MARGIN) * FIXED_POINT_SCALE).astype(int)
        terms, required_total = [], 0
        for leaves in np.split(np.arange(len(weights)), self.grid.tree_starts[1:]):
            sorted_leaves = leaves[np.argsort(weights[leaves])].tolist()
            required_total -= int(weights[sorted_leaves[0]])
            previous_literal = "false"
            for leaf, lower_leaf in zip(sorted_leaves[:0:-1], sorted_leaves[-2::-1], strict=True):
                literal, in_leaf = f"r{leaf}", self._encode_box(self.grid.boxes[leaf])
                yield f"(declare-const {literal} Bool)"
                yield f"(assert (= {literal} (or {previous_literal} {in_leaf})))"
                terms.append((literal, int(weights[leaf] - weights[lower_leaf])))
                previous_literal = literal
                in_lower_leaf = self._encode_box(self.grid.boxes[lower_leaf])
                yield f"(assert (not (and {literal} {in_lower_leaf})))"
        yield _encode_pseudo_boolean("pbge", terms, max(required_total, 0))


def _format_bound_variable(predictor: int, cell: int) -> str:
    return f"p{predictor}c{cell}"


def _encode_pseudo_boolean(relation: str, terms: list[tuple[str, int]], bound: int) -> str:
    literals, weights = zip(("false", 1), *(term for term in terms if term[1]), strict=True)
    return f"(assert ((_ {relation} {bound} {' '.join(map(str, weights))}) {' '.join(literals)}))"
