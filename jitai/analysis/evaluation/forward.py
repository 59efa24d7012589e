"""Computes forward-in-time predictions, each with a cut-off chosen from earlier labels only."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from jitai.analysis.replay.forward import ForwardRun, drop_warm_up
from jitai.analysis.replay.moments import TableMoment, label_moments
from jitai_models.evaluation.cut_offs import select_forward_cut_offs

FORWARD_PREFIX = "forward_"
# Models that share a component are replayed together.
MODEL_GROUPS = (("hybrid",), ("pooled_enet", "personal_enet"))


@dataclass(frozen=True)
class ForwardPredictions:
    """The predictions of one replay, and the messages of any model failures."""

    predictions: pd.DataFrame
    problems: list[str]


def predict_forward(moments: Sequence[TableMoment], models: Sequence[str]) -> ForwardPredictions:
    """Predict the pairs after the warm-up, conditional on the support that was given."""
    run = ForwardRun(models, models[0], min_events=0)
    run.process_moments(moments)
    predictions = run.collect_predictions().merge(_get_pair_times(moments), on="row")
    predictions = predictions.assign(
        risk=predictions["risk_given_support"], model=FORWARD_PREFIX + predictions["model"]
    )
    frames = [
        model_predictions.assign(cut_off=_compute_cut_offs(model_predictions))
        for _, model_predictions in predictions.groupby("model")
    ]
    return ForwardPredictions(drop_warm_up(pd.concat(frames)), run.list_problems())


def _get_pair_times(moments: Sequence[TableMoment]) -> pd.DataFrame:
    rows = [
        (source.prompt.row, source.prompt.answered_at.timestamp(), labelled_at.timestamp())
        for source, _, labelled_at in label_moments(moments)
    ]
    return pd.DataFrame(rows, columns=["row", "predicted_at", "labelled_at"])


def _compute_cut_offs(model_predictions: pd.DataFrame) -> pd.Series:
    columns = ["participant", "observed", "risk", "predicted_at", "labelled_at"]
    return pd.Series(
        select_forward_cut_offs(*(model_predictions[name].to_numpy() for name in columns)),
        model_predictions.index,
    )
