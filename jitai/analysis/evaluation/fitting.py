"""Runs all model fits of an evaluation in parallel."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from jitai.analysis.evaluation import forward
from jitai.analysis.replay.moments import TableMoment
from jitai_models.evaluation.nested import OUTER_FOLDS, FoldFit, fit_folds, predict_majority_class
from jitai_models.evaluation.oversampling import OversamplingMethod
from jitai_models.evaluation.pairs import LabelledPairs, assign_stratified_folds
from jitai_models.evaluation.parallel import ProgressWrapper, run_tasks
from jitai_models.metrics import count_minority_class
from jitai_models.state import Array

PERSONAL, POOLED, MAJORITY = "personal_enet", "pooled_enet", "majority_class"
PREDICTION_COLUMNS = ["row", "participant", "model", "fold", "risk", "cut_off", "observed"]
# One event per outer fold, which equals the paper's criterion of "more than 4".
MIN_EVENT_COUNT = OUTER_FOLDS
FORWARD_TASK = "forward"

type FitTasks = dict[tuple[str, Any], Callable[[], Any]]


@dataclass(frozen=True)
class EvaluationOptions:
    """The options of an evaluation. `forward` adds the forward-in-time replay."""

    seed: int = 0
    resampling: tuple[OversamplingMethod, ...] = ()
    forward: bool = True
    jobs: int | None = None

    @property
    def forward_models(self) -> list[str]:
        return [
            forward.FORWARD_PREFIX + model
            for group in forward.MODEL_GROUPS
            for model in group
            if self.forward
        ]

    @property
    def nested_models(self) -> list[str]:
        methods = (None, *self.resampling)
        return [
            _format_model_name(model, method) for model in (POOLED, PERSONAL) for method in methods
        ]


@dataclass(frozen=True)
class FittedModels:
    """The predictions and coefficients of all fits.

    `pooled_weights` has shape (folds, predictors), and `personal_weights` has shape (participants,
    folds, predictors).
    """

    predictions: pd.DataFrame
    pooled_weights: Array
    personal_weights: Array
    problems: list[str]


def fit_all_models(
    moments: Sequence[TableMoment],
    pairs: LabelledPairs,
    options: EvaluationOptions,
    progress: ProgressWrapper,
) -> FittedModels:
    """Run the forward, pooled and personal fits, and add the majority-class baseline."""
    fold = assign_stratified_folds(pairs.observed, pairs.participant, OUTER_FOLDS, options.seed)
    tasks = _build_forward_tasks(moments) if options.forward else {}
    tasks |= _build_pooled_tasks(pairs, fold, options) | _build_personal_tasks(pairs, fold, options)
    results: dict[str, list[Any]] = {}
    for (model, _), result in run_tasks(tasks, options.jobs, progress).items():
        results.setdefault(model, []).append(result)
    runs: list[forward.ForwardPredictions] = results.pop(FORWARD_TASK, [])
    frames = [run.predictions for run in runs]
    frames.append(predict_majority_class(pairs, fold).assign(model=MAJORITY))
    for model, groups in results.items():
        frames += [fit.predictions.assign(model=model) for fits in groups for fit in fits]
    return FittedModels(
        predictions=_concatenate_predictions(frames),
        pooled_weights=_stack_weights(results[POOLED])[:, 0],
        personal_weights=_stack_weights(results.get(PERSONAL, [])),
        problems=list(dict.fromkeys(problem for run in runs for problem in run.problems)),
    )


def _build_forward_tasks(moments: Sequence[TableMoment]) -> FitTasks:
    return {
        (FORWARD_TASK, group): partial(forward.predict_forward, moments, group)
        for group in forward.MODEL_GROUPS
    }


def _build_pooled_tasks(pairs: LabelledPairs, fold: Array, options: EvaluationOptions) -> FitTasks:
    return {
        (_format_model_name(POOLED, method), fold_index): partial(
            fit_folds, pairs, fold, [fold_index], method, options.seed
        )
        for method in (*options.resampling, None)
        for fold_index in range(OUTER_FOLDS)
    }


def _build_personal_tasks(
    pairs: LabelledPairs, fold: Array, options: EvaluationOptions
) -> FitTasks:
    masks = {
        participant: pairs.participant == participant
        for participant in np.unique(pairs.participant)
    }
    return {
        (_format_model_name(PERSONAL, method), participant): partial(
            fit_folds,
            pairs.select_rows(mask),
            fold[mask],
            list(range(OUTER_FOLDS)),
            method,
            options.seed,
        )
        for method in (*options.resampling, None)
        for participant, mask in masks.items()
        if count_minority_class(pairs.observed[mask]) >= MIN_EVENT_COUNT
    }


def _format_model_name(model: str, method: OversamplingMethod | None) -> str:
    return f"{model}_{method}" if method else model


def _stack_weights(groups: list[list[FoldFit]]) -> Array:
    return np.array([[fit.weights for fit in fits] for fits in groups])


def _concatenate_predictions(frames: list[pd.DataFrame]) -> pd.DataFrame:
    table = pd.concat(frames)[PREDICTION_COLUMNS].astype({"fold": "Int64", "risk": float})
    # Both forward runs predict the baseline model, so its rows are duplicated.
    table = table.dropna(subset="risk").drop_duplicates(["model", "row"])
    return table.sort_values(["model", "row"], ignore_index=True)
