"""Explanation of one person's binary prognosis, in the predictors' original names and units."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import Bounds, LinearConstraint, milp

from jitai_models.explanations.flips import CATEGORY_DISTANCE_SDS, find_smallest_flip
from jitai_models.explanations.implicants import find_shortest_implicant
from jitai_models.intervals import Estimate
from jitai_models.prognosis.classification import estimate_classification_rates, estimate_proportion
from jitai_models.prognosis.fitted import LinearModel, SmallForest
from jitai_models.prognosis.stored import Prognosis
from jitai_models.state import Array

NEIGHBOUR_COUNT = 30
# A linear model's flip goes this far past the decision boundary, so that rounding cannot undo it.
BOUNDARY_MARGIN = 1e-9
# HiGHS treats a constraint as satisfied if it is violated by less than this.
SOLVER_TOLERANCE = 1e-6


@dataclass(frozen=True)
class PredictorReading:
    """A predictor's value after imputation. A categorical predictor has a label and no z-score."""

    value: float | str
    z: float | None
    imputed: bool


@dataclass(frozen=True)
class PredictorRange:
    """The interval (`low`, `high`], or for a categorical predictor any of `labels`."""

    low: float
    high: float
    labels: tuple[str, ...] = ()


@dataclass(frozen=True)
class NeighbourSummary:
    """The outcome rate and out-of-fold accuracy among the nearest neighbours in the cohort."""

    people: int
    rate: Estimate
    accuracy: Estimate


@dataclass(frozen=True)
class PrognosisExplanation:
    """One person's prediction, with its counterfactual and model-specific details."""

    probability: float
    prediction: bool
    readings: dict[str, PredictorReading]
    similar: NeighbourSummary
    # The new values that flip the prediction; empty if none was found.
    flip: dict[str, float | str]
    flip_is_smallest: bool
    # A forest's prime implicant. None for a linear model.
    ranges: dict[str, PredictorRange] | None = None
    shortest: bool = False
    widest: bool = False
    # The fraction of a forest's trees whose individual vote matches the prediction.
    agreement: float | None = None
    # A linear model's terms, relative to the cohort mean. None for a forest.
    contributions: dict[str, float] | None = None


def explain(prognosis: Prognosis, person: Mapping[str, Any]) -> PrognosisExplanation:
    """Explain the prediction for `person`, a mapping from column name to value.

    Ranges and flips treat imputed values as fixed: they are not imputed again.

    Raises:
        ValueError: The prognosis has a continuous outcome.
    """
    return explain_values(prognosis, prognosis.encode_people(pd.DataFrame([person]))[0])


def explain_values(prognosis: Prognosis, values: Array) -> PrognosisExplanation:
    """Like `explain`, for encoded `values` of shape (predictors,)."""
    if not prognosis.card.classes:
        raise ValueError("Only a yes-or-no prediction can be explained.")
    x, model = prognosis.prepare_values(values[None])[0], prognosis.model
    details = (
        _explain_forest(prognosis, model, x)
        if isinstance(model, SmallForest)
        else _explain_linear_model(prognosis, model, x)
    )
    return PrognosisExplanation(
        probability=float(model.predict(x[None])[0]),
        readings=dict(_build_reading(prognosis, index, values, x) for index in prognosis.used),
        similar=_summarise_neighbours(prognosis, x),
        **details,
    )


def get_label_ranks(prognosis: Prognosis, model: SmallForest, index: int) -> dict[str, int]:
    """Return each label's value for the forest input at `index`, in increasing order.

    Ties list the most frequent label first. The result is empty for a numeric predictor.
    """
    labels = prognosis.card.predictors[model.chosen[index]].labels
    is_predictor_column = prognosis.columns.predictor_index == model.chosen[index]
    ranks = model.projection[is_predictor_column, index]
    order = np.lexsort([-prognosis.reference.mean[is_predictor_column], ranks])
    return {labels[label_index]: int(ranks[label_index]) for label_index in order} if labels else {}


def _build_reading(
    prognosis: Prognosis, index: int, values: Array, x: Array
) -> tuple[str, PredictorReading]:
    predictor = prognosis.card.predictors[index]
    is_predictor_column = prognosis.columns.predictor_index == index
    is_imputed = bool(np.isnan(values[index]))
    if predictor.levels:
        return predictor.name, PredictorReading(
            predictor.labels[x[is_predictor_column].argmax()], None, is_imputed
        )
    z_score = (
        x[is_predictor_column] - prognosis.reference.mean[is_predictor_column]
    ) / prognosis.reference.sd[is_predictor_column]
    return predictor.name, PredictorReading(
        x[is_predictor_column].item(), z_score.item(), is_imputed
    )


def _explain_forest(prognosis: Prognosis, model: SmallForest, x: Array) -> dict[str, Any]:
    inputs = model.project_inputs(x)
    reference_rows = model.project_inputs(prognosis.prepare_values(prognosis.reference.values))
    names = [prognosis.card.predictors[index].name for index in model.chosen]
    labels = [get_label_ranks(prognosis, model, index) for index in range(len(names))]
    implicant = find_shortest_implicant(model.forest, inputs)
    categories = [index for index, label_ranks in enumerate(labels) if label_ranks]
    flip = find_smallest_flip(
        model.forest, inputs, reference_rows.std(axis=0), categories=categories
    )
    ranges = {
        names[position]: PredictorRange(
            low, high, _get_labels_in_range(labels[position], low, high)
        )
        for position, (low, high) in implicant.ranges.items()
    }
    new_values = {
        names[position]: _get_flipped_label(labels[position], inputs[position], new_value)
        if labels[position]
        else new_value
        for position, new_value in flip.values.items()
    }
    tree_votes = model.forest.shares[model.forest.find_leaves(inputs[None])[0]].argmax(axis=1)
    return {
        "prediction": implicant.prediction,
        "agreement": float(np.mean(tree_votes == implicant.prediction)),
        "ranges": ranges,
        "shortest": implicant.is_shortest,
        "widest": implicant.is_widest,
        "flip": new_values,
        "flip_is_smallest": flip.is_smallest,
    }


def _get_labels_in_range(ranks: Mapping[str, int], low: float, high: float) -> tuple[str, ...]:
    return tuple(label for label, rank in ranks.items() if low < rank <= high)


def _get_flipped_label(ranks: Mapping[str, int], start: float, end: float) -> str:
    """Return the first label past the threshold that a flip from `start` to `end` crosses."""
    rank = np.ceil(end) if end > start else np.floor(end)
    return _get_labels_in_range(ranks, rank - 1, rank)[0]


def _explain_linear_model(prognosis: Prognosis, model: LinearModel, x: Array) -> dict[str, Any]:
    terms = prognosis.columns.sum_by_predictor(model.slopes * (x - prognosis.reference.mean))
    prediction = bool(model.predict(x[None])[0] > 0.5)
    required_change = (
        model.decision_boundary
        - model.compute_score(x)
        + (-BOUNDARY_MARGIN if prediction else BOUNDARY_MARGIN)
    )
    return {
        "prediction": prediction,
        "contributions": {
            prognosis.card.predictors[position].name: terms[position] for position in prognosis.used
        },
        "flip": _find_linear_flip(
            prognosis, model, x, float(required_change) * (1 + SOLVER_TOLERANCE)
        ),
        "flip_is_smallest": True,
    }


def _find_linear_flip(
    prognosis: Prognosis, model: LinearModel, x: Array, required_change: float
) -> dict[str, float | str]:
    """Find the cheapest label changes and numeric changes within the cohort's range."""
    reference_rows = prognosis.prepare_values(prognosis.reference.values)
    columns = prognosis.columns
    extremes = np.where(
        model.slopes * required_change > 0, reference_rows.max(axis=0), reference_rows.min(axis=0)
    )
    current_label_term = columns.sum_by_predictor(model.slopes * x)[columns.predictor_index]
    gain = (
        np.where(columns.is_label, model.slopes - current_label_term, model.slopes * (extremes - x))
        / required_change
    )
    moves = np.flatnonzero((gain > 0) & (reference_rows.any(axis=0) | ~columns.is_label))
    gain, is_label = gain[moves], columns.is_label[moves]
    sds = np.abs(extremes - x)[moves] / np.where(is_label, 1, prognosis.reference.sd[moves])
    # Cap each gain at 1, so that a tiny required change stays above the solver's tolerance.
    capped_gain = np.minimum(gain, 1)
    cost = np.where(is_label, CATEGORY_DISTANCE_SDS, sds * capped_gain / gain)
    amounts = _solve_min_cost_moves(cost, capped_gain, is_label, columns.predictor_index[moves])
    flip: dict[str, float | str] = {}
    for column, fraction in zip(moves.tolist(), (amounts * capped_gain).tolist(), strict=True):
        predictor = prognosis.card.predictors[columns.predictor_index[column]]
        if fraction and predictor.labels:
            flip[predictor.name] = predictor.labels[columns.label_index[column]]
        elif fraction:
            flip[predictor.name] = float(
                x[column] + fraction * required_change / model.slopes[column]
            )
    return flip


def _solve_min_cost_moves(cost: Array, gain: Array, is_integer: Array, group: Array) -> Array:
    """Return the amount of each move that gains 1 at least cost, or zeros if infeasible.

    This is a mixed-integer program in which the amounts of each `group` sum to at most 1.
    """
    if len(cost):
        one_per_group = LinearConstraint(np.unique(group)[:, None] == group, ub=1)
        solution = milp(
            cost,
            integrality=is_integer,
            bounds=Bounds(0, 1),
            constraints=[one_per_group, LinearConstraint(gain, lb=1)],
        )
        if solution.success:
            return np.asarray(np.where(is_integer, solution.x.round(), solution.x.round(12)))
    return np.zeros(len(cost))


def _summarise_neighbours(prognosis: Prognosis, x: Array) -> NeighbourSummary:
    reference, columns = prognosis.reference, prognosis.columns
    held_out_rows = np.flatnonzero(~np.isnan(reference.out_of_fold))
    # A different category differs in two one-hot columns, which gives CATEGORY_DISTANCE_SDS.
    unit = np.where(columns.is_label | (reference.sd == 0), 1, reference.sd)
    gaps = (prognosis.prepare_values(reference.values[held_out_rows]) - x) / unit
    distances = columns.sum_by_predictor(gaps**2)[:, prognosis.used].sum(axis=1)
    nearest = held_out_rows[
        distances.argsort(kind="stable")[: min(NEIGHBOUR_COUNT, len(held_out_rows) // 2)]
    ]
    observed, predicted = reference.observed[nearest], reference.out_of_fold[nearest]
    return NeighbourSummary(
        len(nearest),
        estimate_proportion(observed),
        estimate_classification_rates(observed, predicted)["accuracy"],
    )
