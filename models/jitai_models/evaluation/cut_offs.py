"""Classification cut-offs, always selected on pairs other than those that they are tested on.

A pair is classified as positive if its risk is above the cut-off. Arguments have shape (pairs,).
"""

import numpy as np

from jitai_models.metrics import MIN_CLASS_COUNT, count_minority_class
from jitai_models.state import Array

SECONDS_PER_DAY = 86_400
NO_POSITIVES_CUT_OFF = 1.0


def find_youden_cut_off(observed: Array, risk: Array) -> float:
    """Return the cut-off that maximises Youden's index, midway between two adjacent risks."""
    if not count_minority_class(observed):
        return NO_POSITIVES_CUT_OFF
    distinct_risks, risk_index = np.unique(risk, return_inverse=True)
    false_negatives = np.bincount(risk_index, observed).cumsum()
    true_negatives = np.bincount(risk_index, 1 - observed).cumsum()
    youden_index = true_negatives / true_negatives[-1] - false_negatives / false_negatives[-1]
    best_index = youden_index.argmax()
    return (
        float(distinct_risks[best_index : best_index + 2].mean())
        if youden_index[best_index] > 0
        else NO_POSITIVES_CUT_OFF
    )


def select_cut_offs(
    participant: Array, observed: Array, risk: Array, is_training: Array, is_test: Array
) -> Array:
    """Return a cut-off for each pair in `is_test`, selected on the pairs in `is_training`.

    A participant with enough events and non-events gets their own cut-off, others the cohort's.
    """
    test_participants = participant[is_test]
    cut_off = np.full(len(test_participants), np.nan)
    for participant_id in np.unique(test_participants):
        is_participant_training = is_training & (participant == participant_id)
        if count_minority_class(observed[is_participant_training]) >= MIN_CLASS_COUNT:
            cut_off[test_participants == participant_id] = find_youden_cut_off(
                observed[is_participant_training], risk[is_participant_training]
            )
    if np.isnan(cut_off).any():
        cut_off[np.isnan(cut_off)] = find_youden_cut_off(observed[is_training], risk[is_training])
    return cut_off


def select_forward_cut_offs(
    participant: Array, observed: Array, risk: Array, predicted_at: Array, labelled_at: Array
) -> Array:
    """Return each pair's cut-off, selected daily from the labels of earlier days.

    `predicted_at` and `labelled_at` are in seconds.
    """
    _, participant_index = np.unique(participant, return_inverse=True)
    midnights = predicted_at // SECONDS_PER_DAY * SECONDS_PER_DAY
    cut_off = np.empty(len(risk))
    for midnight in np.unique(midnights):
        is_today = midnights == midnight
        cut_off[is_today] = select_cut_offs(
            participant_index, observed, risk, labelled_at < midnight, is_today
        )
    return cut_off
