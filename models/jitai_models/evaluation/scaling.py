"""Standardisation and mean imputation, fitted on training rows alone."""

import numpy as np

from jitai_models.evaluation.pairs import LabelledPairs
from jitai_models.state import Array


def find_varying_columns(features: Array) -> Array:
    """Return a mask of the columns that hold more than one distinct non-NaN value."""
    maxima = np.fmax.reduce(features, axis=0, initial=-np.inf)
    return np.asarray(maxima > np.fmin.reduce(features, axis=0, initial=np.inf))


def scale_predictors(pairs: LabelledPairs, is_training: Array) -> Array:
    """Standardise answers within each participant, and other predictors over the cohort.

    With prompts at fixed times, the hour standardised per participant would differ from the beep
    only by participant, and the model would learn identity from large, opposed weights on the two.
    """
    is_answer = np.array([name.startswith("answer:") for name in pairs.names], bool)
    scaled = np.empty(pairs.features.shape)
    for columns, group in [(is_answer, pairs.participant), (~is_answer, np.zeros(len(pairs)))]:
        scaled[:, columns] = standardise_within_person(
            pairs.features[:, columns], group, is_training
        )
    return scaled


def standardise_within_person(features: Array, participant: Array, is_training: Array) -> Array:
    """Convert continuous columns to within-person z-scores, and keep binary columns.

    `features` has shape (rows, columns). A missing value is imputed with the participant's training
    mean, or with the cohort's if the participant has none.
    """
    training_features = features[is_training]
    is_binary = (
        (training_features == 0) | (training_features == 1) | np.isnan(training_features)
    ).all(axis=0)
    cohort_mean = _compute_nan_mean(training_features, 0.0)
    scaled = np.empty(features.shape)
    for participant_id in np.unique(participant):
        is_participant = participant == participant_id
        participant_features = features[is_participant & is_training]
        mean = _compute_nan_mean(participant_features, cohort_mean)
        sd = np.where(
            find_varying_columns(participant_features),
            np.sqrt(_compute_nan_mean((participant_features - mean) ** 2, 0.0)),
            np.inf,
        )
        imputed = np.where(np.isnan(features[is_participant]), mean, features[is_participant])
        scaled[is_participant] = np.where(is_binary, imputed, (imputed - mean) / sd)
    return scaled


def _compute_nan_mean(features: Array, default: Array | float) -> Array:
    counts = np.count_nonzero(~np.isnan(features), axis=0)
    return np.where(counts, np.nansum(features, axis=0) / np.maximum(counts, 1), default)
