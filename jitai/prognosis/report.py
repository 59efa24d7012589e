"""Write the results of a prognosis run: CSV tables, the fitted model and an HTML report."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from jitai.core.private_files import write_private_file
from jitai.prognosis import charts, sections
from jitai.prognosis.analysis import PrognosisAnalysis
from jitai.prognosis.recipes import LEAVE_ONE_OUT, OPTIMISM_CORRECTED, OPTIMISM_INFLATED
from jitai.prognosis.supplementary import SupplementaryAnalyses
from jitai.rendering.html import render_html_report
from jitai.tables.writing import write_csv
from jitai_models.prognosis.performance import CHANCE_LEVELS, get_primary_metric
from jitai_models.prognosis.resampling import average_out_of_fold
from jitai_models.prognosis.univariate import screen_predictors
from jitai_models.state import Array, serialize_state

METRIC_LABELS = {"auc": "AUC", "brier": "Brier score", "rmse": "RMSE", "r2": "R²"}
# Each grade applies to AUCs below its key.
AUC_GRADES = {0.6: "near chance", 0.7: "poor", 0.8: "fair", 0.9: "good", np.inf: "excellent"}
METADATA_FILE, ARRAYS_FILE = "prognosis.json", "prognosis.safetensors"


def write_prognosis(
    analysis: PrognosisAnalysis,
    output_directory: Path,
    source: str,
    notes: list[str],
    supplementary: SupplementaryAnalyses,
) -> None:
    """Write the tables, the model and report.html, replacing the files of an earlier run."""
    report = _render_report(analysis, source, notes, supplementary)
    tables = {
        "performance.csv": analysis.build_performance_table(),
        "predictions.csv": _build_prediction_table(analysis),
        "predictors.csv": _build_predictor_table(analysis),
    }
    output_directory.mkdir(parents=True, exist_ok=True)
    # Remove optional files of an earlier run, which could be mistaken for this run's.
    for name in (METADATA_FILE, ARRAYS_FILE, "univariate.csv"):
        (output_directory / name).unlink(missing_ok=True)
    if analysis.cohort.is_binary:
        tables["univariate.csv"] = screen_predictors(analysis.cohort)
    for name, table in tables.items():
        write_csv(table, output_directory / name)
    if analysis.prognosis:
        metadata, arrays = analysis.prognosis.dump()
        write_private_file(output_directory / METADATA_FILE, metadata)
        write_private_file(output_directory / ARRAYS_FILE, serialize_state(arrays))
    write_private_file(output_directory / "report.html", report)


def describe_result(analysis: PrognosisAnalysis) -> str:
    """Describe the selected model's performance, and whether it is above chance."""
    selected, metric = analysis.selected_model, get_primary_metric(analysis.cohort)
    score = selected.performance[metric]
    comparison = "beats chance" if selected.is_above_chance else "does not beat chance"
    p_value = analysis.permutation_p.get(selected.model)
    p_text = f", permutation p = {p_value:.3f}" if p_value else ""
    score_text = f"{score.value:.3f} (95% interval {score.low:.3f} to {score.high:.3f}){p_text}"
    correction_text = (
        f", allowing for the choice among {selected.candidate_count}"
        if selected.candidate_count > 1
        else ""
    )
    grade = next(label for upper_bound, label in AUC_GRADES.items() if score.value < upper_bound)
    grade_text = f" That is {grade}." if metric == "auc" and selected.is_above_chance else ""
    if analysis.flagged:
        grade_text = (
            f" That rests on what seems to restate the outcome: {', '.join(analysis.flagged)}."
        )
    return (
        f"The chosen model, {selected.model}, {comparison}: {METRIC_LABELS[metric]} "
        f"{score_text}{correction_text}.{grade_text}"
    )


def list_warnings(analysis: PrognosisAnalysis) -> list[str]:
    """Return warnings about outcome leakage, inflated estimates and a failed week search."""
    warnings = [
        f"Flagged: {name} seems to restate the outcome. If it isn't known in advance, the figures "
        f"mean nothing. Leave it out with --drop {name}."
        for name in analysis.flagged
    ]
    warnings += [
        f"The optimism-corrected figures of {model} are above the interval from people it hadn't "
        "seen. With many predictors for each person, they are inflated too."
        for model, corrected in analysis.performance.get(OPTIMISM_CORRECTED, {}).items()
        if corrected[get_primary_metric(analysis.cohort)].value > analysis.scores[model].high
    ]
    if inflated := analysis.performance.get(OPTIMISM_INFLATED):
        warnings.append(
            f"The optimism-corrected figures of {', '.join(inflated)} are inflated: trees score "
            "far above chance this way even on noise. They played no part in choosing the model."
        )
    search = analysis.search
    if search and search.aucs[search.selection.winner].value < analysis.recipe.min_auc:
        warnings.append(
            f"No week reaches an AUC of {analysis.recipe.min_auc:g}, so the last is used."
        )
    return warnings


def _render_report(
    analysis: PrognosisAnalysis, source: str, notes: list[str], supplementary: SupplementaryAnalyses
) -> str:
    cohort, core = analysis.cohort, analysis.recipe.core
    section: sections.ReportSection = {}, {}
    if core == "lasso":
        section = sections.build_lasso_section(analysis)
    elif core == "small_forest":
        section = sections.build_explained_section(analysis, supplementary.explained_ids)
    elif analysis.screening:
        section = sections.build_screening_section(analysis, analysis.screening)
    figures = _build_charts(analysis) | section[1]
    if supplementary.transitions is not None:
        figures["transitions"] = charts.build_transition_chart(supplementary.transitions)
    return render_html_report(
        "prognosis/report.html",
        figures,
        analysis=analysis,
        cohort=cohort,
        recipe=analysis.recipe,
        source=source,
        notes=notes,
        result_summary=describe_result(analysis),
        warnings=list_warnings(analysis),
        resamplings=_get_comparable_performance(analysis),
        metrics={name: METRIC_LABELS[name] for name in analysis.selected_model.performance},
        coefficients=sections.list_largest_coefficients(analysis.prognosis),
        section=section[0],
        supplementary=supplementary,
        correlations=supplementary.compute_correlations(
            _get_individual_predictions(analysis, core or analysis.selected_model.model)[1]
        ),
    )


def _get_comparable_performance(analysis: PrognosisAnalysis) -> dict[str, Any]:
    return {
        resampling_name: estimates
        for resampling_name, estimates in analysis.performance.items()
        if resampling_name != LEAVE_ONE_OUT
    }


def _build_charts(analysis: PrognosisAnalysis) -> dict[str, go.Figure]:
    cohort, metric = analysis.cohort, get_primary_metric(analysis.cohort)
    scores = {
        resampling_name: {model: estimates[metric] for model, estimates in by_model.items()}
        for resampling_name, by_model in _get_comparable_performance(analysis).items()
    }
    top_importances = _compute_importance(analysis, analysis.selected_model.model).nlargest(
        sections.TOP_PREDICTOR_COUNT
    )
    top_importances = (
        top_importances[top_importances > 0] if top_importances.max() > 0 else top_importances
    )
    figures = {
        "performance": charts.build_performance_chart(
            scores, METRIC_LABELS[metric], CHANCE_LEVELS[metric]
        ),
        "importance": charts.build_bar_chart(
            top_importances, "Rise in squared error when shuffled"
        ),
    }
    if cohort.is_binary:
        has_prediction = ~np.isnan(
            analysis.get_out_of_fold_predictions(analysis.selected_model.model)
        )
        risks = {
            model: analysis.get_out_of_fold_predictions(model)[has_prediction]
            for model in analysis.scores
        }
        figures["calibration"] = charts.build_calibration_chart(
            cohort.outcome[has_prediction], risks
        )
        figures["decisions"] = charts.build_decision_curve_chart(
            cohort.outcome[has_prediction], risks
        )
    return figures


def _compute_importance(analysis: PrognosisAnalysis, model: str) -> pd.Series:
    by_split = [
        result.importance
        for result in analysis.results[analysis.recipe.selection_resampling][model]
    ]
    return pd.Series(np.mean(np.array(by_split), axis=0), analysis.cohort.names)


def _get_individual_predictions(analysis: PrognosisAnalysis, model: str) -> tuple[str, Array]:
    """Return a resampling name and its out-of-fold predictions, preferring leave-one-out."""
    has_leave_one_out = model in analysis.results.get(LEAVE_ONE_OUT, {})
    resampling_name = LEAVE_ONE_OUT if has_leave_one_out else analysis.recipe.selection_resampling
    return resampling_name, average_out_of_fold(analysis.results[resampling_name][model])


def _build_prediction_table(analysis: PrognosisAnalysis) -> pd.DataFrame:
    cohort, tables = analysis.cohort, []
    for model in analysis.scores:
        resampling_name, predicted = _get_individual_predictions(analysis, model)
        identifiers = {"participant": cohort.people, "model": model, "resampling": resampling_name}
        tables.append(
            pd.DataFrame(identifiers | {"predicted": predicted, "observed": cohort.outcome})
        )
    return pd.concat(tables).dropna(subset="predicted")


def _build_predictor_table(analysis: PrognosisAnalysis) -> pd.DataFrame:
    cohort = analysis.cohort
    table = pd.DataFrame(index=pd.Index(cohort.names, name="predictor")).assign(
        week=[predictor.week for predictor in cohort.predictors],
        missing=np.isnan(cohort.values).sum(axis=0),
        flagged=np.isin(cohort.names, analysis.flagged),
        **{
            f"importance_{model}": _compute_importance(analysis, model) for model in analysis.scores
        },
    )
    if LEAVE_ONE_OUT in analysis.results:
        table["selected"] = sections.compute_selection_frequencies(analysis)
    if analysis.screening:
        table["shap"] = np.abs(analysis.screening.shap).mean(axis=0)
    return table.sort_values(
        f"importance_{analysis.selected_model.model}", ascending=False
    ).reset_index()
