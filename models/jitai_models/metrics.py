"""Discrimination, calibration and classification metrics. Array arguments have shape (rows,)."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.stats import rankdata
lazy from sklearn import metrics as sklearn_metrics

from jitai_models.state import Array

# The minimum number of events, and of non-events, for an informative within-person AUC.
MIN_CLASS_COUNT = 3


@dataclass(frozen=True)
class PredictionScores:
    """Metrics of a set of predictions.

    `within` is the median within-person AUC, and `skill` is the Brier skill score.
    """

    pairs: int
    auc: float
    within: float
    skill: float
    log_loss: float


def compute_classification_rates(observed: Array, flagged: Array) -> dict[str, float]:
    """Return sensitivity, specificity, accuracy, PPV and NPV. A rate over no rows is NaN."""
    correct_by_rate = get_correctness_by_rate(observed, flagged)
    return {
        name: float(is_correct.mean()) if len(is_correct) else np.nan
        for name, is_correct in correct_by_rate.items()
    }


def get_correctness_by_rate(observed: Array, flagged: Array) -> dict[str, Array]:
    """Return, for each rate, whether each prediction in its denominator was correct."""
    is_event = np.asarray(observed, bool)
    correct = is_event == flagged
    return {
        "sensitivity": correct[is_event],
        "specificity": correct[~is_event],
        "accuracy": correct,
        "ppv": correct[flagged],
        "npv": correct[~flagged],
    }


def count_minority_class(observed: Array) -> int:
    """Return the number of events or of non-events, whichever is smaller."""
    events = np.count_nonzero(observed)
    return int(min(events, len(observed) - events))


def compute_auc(observed: Array, risk: Array) -> float:
    """Return the area under the ROC curve, or NaN unless both classes are present.

    It uses the Mann-Whitney rank formula. In resampling loops, the input validation of
    scikit-learn's `roc_auc_score` would dominate the run time.
    """
    is_event = np.asarray(observed, bool)
    events, non_events = is_event.sum(), (~is_event).sum()
    if not events or not non_events:
        return np.nan
    return float(
        (rankdata(risk)[is_event].sum() - events * (events + 1) / 2) / (events * non_events)
    )


def compute_brier_skill(observed: Array, risk: Array) -> float:
    """Return the Brier skill score: 0 for always predicting the overall rate, 1 if perfect."""
    variance = np.var(observed)
    return float(1 - np.mean((observed - risk) ** 2) / variance) if variance else np.nan


def compute_log_loss(observed: Array, risk: Array) -> float:
    """Return the mean negative log likelihood, in nats, or NaN if there are no rows."""
    if not len(observed):
        return np.nan
    return float(sklearn_metrics.log_loss(observed, risk, labels=[0, 1]))


def compute_participant_aucs(predictions: pd.DataFrame) -> pd.DataFrame:
    """Return each participant's pair count, event count and within-person AUC.

    `predictions` has the columns `participant`, `risk` and `observed`.
    """
    rows = []
    for participant, participant_rows in predictions.groupby("participant"):
        observed = participant_rows["observed"].to_numpy(float)
        risk = participant_rows["risk"].to_numpy()
        has_enough_rows = count_minority_class(observed) >= MIN_CLASS_COUNT
        participant_auc = compute_auc(observed, risk) if has_enough_rows else np.nan
        rows.append((participant, len(participant_rows), int(observed.sum()), participant_auc))
    return pd.DataFrame(rows, columns=["participant", "pairs", "events", "auc"])


def score_predictions(predictions: pd.DataFrame) -> PredictionScores:
    """Score `predictions`, which has the columns `participant`, `risk` and `observed`."""
    observed, risk = predictions["observed"].to_numpy(float), predictions["risk"].to_numpy()
    within_person_aucs = compute_participant_aucs(predictions)["auc"].dropna()
    return PredictionScores(
        pairs=len(predictions),
        auc=compute_auc(observed, risk),
        within=float(within_person_aucs.median()) if len(within_person_aucs) else np.nan,
        skill=compute_brier_skill(observed, risk),
        log_loss=compute_log_loss(observed, risk),
    )


def compute_calibration_bins(predictions: pd.DataFrame, bin_count: int = 10) -> pd.DataFrame:
    """Return the mean risk, observed rate and size of equal-sized bins, in order of risk."""
    bin_index = predictions["risk"].rank(method="first").sub(1) * bin_count // len(predictions)
    return predictions.groupby(bin_index).agg(
        risk=("risk", "mean"), observed=("observed", "mean"), pairs=("risk", "size")
    )
