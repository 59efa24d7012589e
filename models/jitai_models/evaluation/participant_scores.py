"""Per-participant metrics, their median and quartiles, and the criteria for exclusion."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from jitai_models.metrics import compute_auc, compute_classification_rates

METRICS = ["auc", "sensitivity", "specificity", "accuracy", "ppv", "npv"]
PARTICIPANT_COLUMNS = ["model", "participant", "pairs", "events", *METRICS]


def count_pairs_and_events(
    observed: pd.Series, participant: pd.Series, all_participants: Sequence[str]
) -> pd.DataFrame:
    """Count pairs and events by participant, including participants who have none."""
    grouped = pd.DataFrame({"pairs": 1, "events": observed}).groupby(participant).sum()
    return grouped.reindex(list(all_participants), fill_value=0).rename_axis("participant")


def get_exclusion_reason(pair_count: int, event_count: int, min_count: int) -> str | None:
    """Return why a participant has too little data to be scored, or None if they have enough."""
    if not pair_count:
        return "no pairs"
    for count, kind in [
        (event_count, "events"),
        (pair_count - event_count, "pairs without an event"),
    ]:
        if count < min_count:
            return f"fewer than {min_count} {kind}" if count else f"no {kind}"
    return None


def score_participants(predictions: pd.DataFrame) -> pd.DataFrame:
    """Return one row of metrics per model and participant.

    `predictions` has the columns `model`, `participant`, `fold`, `risk`, `cut_off` and `observed`.
    """
    rows = [
        {"model": model, "participant": participant, **_score_participant(participant_rows)}
        for (model, participant), participant_rows in predictions.groupby(["model", "participant"])
    ]
    return pd.DataFrame(rows, columns=PARTICIPANT_COLUMNS)


def summarise_scores(participant_scores: pd.DataFrame, models: Sequence[str]) -> pd.DataFrame:
    """Return the median and quartiles of each metric over participants, by model.

    `n` counts the participants for whom a metric is defined. PPV is not, without any positives.
    """
    rows = []
    for model in models:
        for metric in METRICS:
            values = (
                participant_scores.loc[participant_scores["model"] == model, metric]
                .astype(float)
                .dropna()
            )
            rows.append((model, metric, *values.quantile([0.5, 0.25, 0.75]), len(values)))
    return pd.DataFrame(rows, columns=["model", "metric", "median", "q1", "q3", "n"])


def compute_auc_differences(
    participant_scores: pd.DataFrame, model: str, other_model: str
) -> pd.Series:
    """Return the AUC of `model` minus that of `other_model`, for participants with both."""
    by_participant = participant_scores.set_index("participant")
    first, second = (
        by_participant.loc[by_participant["model"] == name, "auc"] for name in (model, other_model)
    )
    return pd.Series(first - second, dtype=float).dropna()


def _score_participant(rows: pd.DataFrame) -> dict[str, float]:
    observed, risk = rows["observed"].to_numpy(), rows["risk"].to_numpy()
    fold = rows["fold"].fillna(0).to_numpy(int)
    # Each fold has its own model, so risks are ranked only within a fold.
    fold_aucs = pd.Series(
        [
            compute_auc(observed[fold == fold_index], risk[fold == fold_index])
            for fold_index in np.unique(fold)
        ]
    )
    return {
        "pairs": len(rows),
        "events": int(observed.sum()),
        "auc": float(fold_aucs.dropna().median()),
        **compute_classification_rates(observed, risk > rows["cut_off"].to_numpy()),
    }
