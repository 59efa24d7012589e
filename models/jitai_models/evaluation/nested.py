"""Nested cross-validation. A personal model is the same procedure on one participant's pairs."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from jitai_models.elastic_net import LogisticElasticNetCV
from jitai_models.evaluation.cut_offs import select_cut_offs
from jitai_models.evaluation.oversampling import OversamplingMethod, build_training_set, oversample
from jitai_models.evaluation.pairs import LabelledPairs, assign_stratified_folds
from jitai_models.evaluation.scaling import find_varying_columns, scale_predictors
from jitai_models.state import Array

OUTER_FOLDS = 5
INNER_FOLDS = 10
# As in the live elastic nets, the effect of support is barely shrunk but stays finite.
SUPPORT_PENALTY = 0.1


@dataclass(frozen=True)
class FoldFit:
    """One outer fold's result. `weights` are log odds per SD, and NaN for dropped predictors."""

    predictions: pd.DataFrame
    weights: Array


def fit_folds(
    pairs: LabelledPairs,
    fold: Array,
    test_folds: list[int],
    resampling: OversamplingMethod | None,
    seed: int,
) -> list[FoldFit]:
    """Tune, fit and test a model for each outer fold in `test_folds`.

    `fold` holds each pair's fold index, shape (pairs,).
    """
    return [_fit_fold(pairs, fold, fold_index, resampling, seed) for fold_index in test_folds]


def predict_majority_class(pairs: LabelledPairs, fold: Array) -> pd.DataFrame:
    """Predict the more frequent class in each participant's training folds, as a baseline."""
    frames = []
    for fold_index in np.unique(fold).tolist():
        is_test = fold == fold_index
        rates = pd.Series(pairs.observed[~is_test]).groupby(pairs.participant[~is_test]).mean()
        risk = rates.reindex(pairs.participant[is_test]).to_numpy() > 0.5
        frames.append(
            _build_prediction_table(pairs.select_rows(is_test), fold_index, risk.astype(float), 0.5)
        )
    return pd.concat(frames)


def _fit_fold(
    pairs: LabelledPairs,
    fold: Array,
    fold_index: int,
    resampling: OversamplingMethod | None,
    seed: int,
) -> FoldFit:
    is_training = fold != fold_index
    columns = np.hstack([scale_predictors(pairs, is_training), pairs.support])
    is_predictor = np.arange(columns.shape[1]) < len(pairs.names)
    is_used = find_varying_columns(columns[is_training])
    weights = np.full(len(is_used), np.nan)
    risk = np.full(len(pairs), pairs.observed[is_training].mean())
    if is_used.any():
        penalties = np.where(is_predictor, 1, SUPPORT_PENALTY)[is_used]
        training_columns = columns[is_training][:, is_used]
        model = _fit_tuned_model(
            training_columns, pairs.observed[is_training], penalties, resampling, seed
        )
        weights[is_used] = model.coef_[0] * training_columns.std(axis=0)
        risk = model.predict_proba(columns[:, is_used])[:, 1]
    cut_off = select_cut_offs(pairs.participant, pairs.observed, risk, is_training, ~is_training)
    predictions = _build_prediction_table(
        pairs.select_rows(~is_training), fold_index, risk[~is_training], cut_off
    )
    return FoldFit(predictions, weights[is_predictor])


def _fit_tuned_model(
    columns: Array,
    observed: Array,
    penalties: Array,
    resampling: OversamplingMethod | None,
    seed: int,
) -> LogisticElasticNetCV:
    inner_fold = assign_stratified_folds(observed, np.zeros(len(observed)), INNER_FOLDS, seed)
    training_set = build_training_set(columns, observed, inner_fold)
    if resampling:
        training_set = oversample(training_set, resampling, seed)
    model = LogisticElasticNetCV(cv=training_set.splits, penalty_factor=penalties)
    return model.fit(training_set.columns, training_set.observed, sample_weight=training_set.weight)


def _build_prediction_table(
    test_pairs: LabelledPairs, fold: int, risk: Array, cut_off: Array | float
) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "row": test_pairs.row,
            "participant": test_pairs.participant,
            "fold": fold + 1,
            "risk": risk,
            "cut_off": cut_off,
            "observed": test_pairs.observed,
        }
    )
