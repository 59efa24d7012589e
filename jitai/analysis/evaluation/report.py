"""Writes an evaluation's CSV tables and its HTML report."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from jitai.analysis.evaluation import charts
from jitai.analysis.evaluation.cohort_evaluation import EvaluationResult
from jitai.analysis.evaluation.fitting import MAJORITY, PERSONAL, POOLED
from jitai.analysis.evaluation.forward import FORWARD_PREFIX
from jitai.core.private_files import write_private_file
from jitai.rendering.html import render_html_report
from jitai.tables.writing import write_csv
from jitai_models.evaluation.participant_scores import compute_auc_differences

MODEL_LABELS = {
    "hybrid": "Hybrid",
    POOLED: "Pooled elastic net",
    PERSONAL: "Personal elastic net",
    f"{POOLED}_smote": "Pooled with SMOTE",
    f"{POOLED}_rose": "Pooled with ROSE",
    f"{PERSONAL}_smote": "Personal with SMOTE",
    f"{PERSONAL}_rose": "Personal with ROSE",
    MAJORITY: "Majority class",
    "own_rate": "The person's running rate",
}
TIME_PREDICTOR_LABELS = {
    "hours_to_next": "hours until the next prompt",
    "in_study^1": "time in the study",
    "in_study^2": "time in the study, squared",
    "in_study^3": "time in the study, cubed",
    "sin_12h": "time of day (12-hour sine)",
    "cos_12h": "time of day (12-hour cosine)",
    "sin_24h": "time of day (24-hour sine)",
    "cos_24h": "time of day (24-hour cosine)",
}


def write_evaluation(evaluation: EvaluationResult, output_directory: Path) -> None:
    """Write the result tables and `report.html` to `output_directory`."""
    report = _render_report(evaluation)
    tables = {
        "summary": evaluation.summary,
        "people": evaluation.participant_scores,
        "forward": evaluation.forward,
        "predictors": evaluation.predictors,
        "traits": evaluation.traits,
        "left_out": evaluation.exclusions,
        "predictions": evaluation.fitted.predictions,
    }
    output_directory.mkdir(parents=True, exist_ok=True)
    for name, table in tables.items():
        write_csv(table, output_directory / f"{name}.csv")
    write_private_file(output_directory / "report.html", report)


def iter_median_scores(evaluation: EvaluationResult) -> Iterator[tuple[object, ...]]:
    """Yield each model's name, participant count, and median AUC, sensitivity and specificity."""
    for model, model_summary in evaluation.summary.groupby("model", sort=False):
        rows = model_summary.set_index("metric").to_dict("index")
        medians = [rows[metric]["median"] for metric in ("auc", "sensitivity", "specificity")]
        yield model, rows["auc"]["n"], *medians


def _render_report(evaluation: EvaluationResult) -> str:
    participant_scores, pairs = evaluation.participant_scores, evaluation.pairs
    auc_table = participant_scores.pivot(index="participant", columns="model", values="auc")
    personal_weights = evaluation.fitted.personal_weights
    return render_html_report(
        "evaluate.html",
        dict(_build_charts(evaluation, auc_table)),
        evaluation=evaluation,
        source=Path(evaluation.cohort.table.source).name,
        label=_get_model_label,
        summary=evaluation.summary.set_index(["model", "metric"]).to_dict("index"),
        areas=auc_table,
        participants=len(np.unique(pairs.participant)),
        missing=np.isnan(pairs.features).mean() if pairs.names else 0,
        supported=int(pairs.support.sum()),
        kept=np.median(np.isfinite(personal_weights).sum(-1)) if len(personal_weights) else None,
        advantage=compute_auc_differences(participant_scores, PERSONAL, POOLED),
        optimism={
            model: compute_auc_differences(participant_scores, model, FORWARD_PREFIX + model)
            for model in (POOLED, PERSONAL)
        },
        left_out=list(_iter_exclusion_rows(evaluation)),
    )


def _build_charts(
    evaluation: EvaluationResult, auc_table: pd.DataFrame
) -> Iterator[tuple[str, go.Figure]]:
    options = evaluation.options
    for name, models in [("forward", options.forward_models), ("nested", options.nested_models)]:
        if labels := {model: _get_model_label(model) for model in models if model in auc_table}:
            yield name, charts.build_auc_chart(evaluation.participant_scores, labels)
    for model, top_predictors in evaluation.predictors.query("top == 1").groupby("model"):
        predictor_labels = [_format_predictor(name) for name in top_predictors["predictor"]]
        yield (
            str(model),
            charts.build_predictors_chart(
                top_predictors.assign(label=predictor_labels), str(model)
            ),
        )
    if PERSONAL in auc_table:
        paired_auc = auc_table[[POOLED, PERSONAL]].dropna()
        yield "advantage", charts.build_comparison_chart(paired_auc[POOLED], paired_auc[PERSONAL])


def _iter_exclusion_rows(evaluation: EvaluationResult) -> Iterator[dict[str, Any]]:
    # Every other model excludes the same participants as one of these.
    analyses = {
        FORWARD_PREFIX + "hybrid": "Forward in time",
        POOLED: "Pooled",
        PERSONAL: "Personal",
    }
    for model, analysis in analyses.items():
        exclusions = evaluation.exclusions[evaluation.exclusions["model"] == model]
        for reason, codes in exclusions.groupby("reason")["participant"]:
            yield {"analysis": analysis, "reason": reason, "codes": codes.tolist()}


def _get_model_label(model: str) -> str:
    return MODEL_LABELS.get(model.removeprefix(FORWARD_PREFIX), model)


def _format_predictor(predictor: str) -> str:
    kind, _, detail = predictor.partition(":")
    label = detail.replace("_", " ").replace("=", ": ")
    return TIME_PREDICTOR_LABELS.get(detail, f"next prompt's {label}") if kind == "time" else label
