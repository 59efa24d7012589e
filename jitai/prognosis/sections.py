"""The recipe-specific sections of a report. Each consists of template values and charts."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from jitai.prognosis import charts
from jitai.prognosis.analysis import PrognosisAnalysis, ScreeningResult
from jitai.prognosis.range_formatting import format_flip_value, format_guaranteed_range
from jitai.prognosis.recipes import HOLDOUT, LEAVE_ONE_OUT
from jitai_models.explanations.sweeps import compute_monotonicity, compute_partial_dependence
from jitai_models.intervals import estimate_auc_difference, estimate_brier_difference
from jitai_models.prognosis.classification import compute_confusion_matrix, run_chi_square_test
from jitai_models.prognosis.explaining import PrognosisExplanation, explain_values, get_label_ranks
from jitai_models.prognosis.fitted import SmallForest
from jitai_models.prognosis.resampling import average_out_of_fold
from jitai_models.prognosis.stored import Prognosis
from jitai_models.prognosis.univariate import compare_informativeness_tertiles, screen_predictors
from jitai_models.state import Array

TOP_PREDICTOR_COUNT = 20
DEPENDENCE_PLOT_COUNT, MAX_PLOTTED_POINTS = 6, 1000
ReportSection = tuple[dict[str, Any], dict[str, go.Figure]]


def compute_selection_frequencies(analysis: PrognosisAnalysis) -> pd.Series:
    """Return the proportion of leave-one-out lasso fits that selected each predictor."""
    selection_masks = [result.selected for result in analysis.results[LEAVE_ONE_OUT]["lasso"]]
    frequencies = pd.Series(
        np.mean(np.array(selection_masks), axis=0), analysis.cohort.names, name="selected"
    )
    return frequencies.sort_values(ascending=False, kind="stable")


def build_lasso_section(analysis: PrognosisAnalysis) -> ReportSection:
    """Build the section on leave-one-out probabilities and selection frequencies."""
    probability = average_out_of_fold(analysis.results[LEAVE_ONE_OUT]["lasso"])
    counts, frequencies = (
        compute_confusion_matrix(analysis.cohort.outcome, probability),
        compute_selection_frequencies(analysis),
    )
    figures = {"probabilities": charts.build_probability_chart(analysis.cohort, probability)}
    if frequencies.any():
        figures["selection"] = charts.build_bar_chart(
            frequencies[frequencies > 0][:TOP_PREDICTOR_COUNT], "Fits that kept it", ".0%"
        )
    return {
        "rates": analysis.performance[LEAVE_ONE_OUT]["lasso"],
        "counts": counts,
        "chi_square": run_chi_square_test(counts),
        "undecided_count": int((probability == 0.5).sum()),
    }, figures


def build_screening_section(
    analysis: PrognosisAnalysis, screening_result: ScreeningResult
) -> ReportSection:
    """Build the section on SHAP values, simpler models and informativeness."""
    cohort, top_indices = analysis.cohort, screening_result.ranking[:TOP_PREDICTOR_COUNT]
    sample = np.random.default_rng(analysis.recipe.seed).permutation(
        len(screening_result.training_rows)
    )[:MAX_PLOTTED_POINTS]
    values, shap = (
        cohort.values[screening_result.training_rows[sample]][:, top_indices],
        screening_result.shap[sample][:, top_indices],
    )
    predictors, univariate_table = (
        [cohort.predictors[index] for index in top_indices],
        screen_predictors(cohort),
    )
    mean_absolute_shap = pd.Series(
        np.abs(screening_result.shap).mean(axis=0)[top_indices],
        [predictor.name for predictor in predictors],
    )
    plots = {
        f"dependence{index}": charts.build_dependence_chart(
            predictor, values[:, index], shap[:, index]
        )
        for index, predictor in enumerate(predictors[:DEPENDENCE_PLOT_COUNT])
    }
    figures = plots | {
        "shap": charts.build_bar_chart(mean_absolute_shap, "Mean absolute SHAP value"),
        "beeswarm": charts.build_beeswarm_chart(predictors[:10], values, shap),
        "informativeness": charts.build_informativeness_chart(univariate_table),
    }
    return {
        "settings": screening_result.tried_hyperparameters,
        "ranking": list(mean_absolute_shap.index),
        "plots": list(plots),
        "differences": compare_with_xgboost(analysis),
        "tertiles": compare_informativeness_tertiles(univariate_table).to_dict("records"),
    }, figures


def compare_with_xgboost(analysis: PrognosisAnalysis) -> dict[str, dict[str, Any]]:
    """Return each model's AUC and Brier score minus XGBoost's, on the holdout set."""
    risks = {
        model: split_results[0].predicted
        for model, split_results in analysis.results[HOLDOUT].items()
    }
    test = analysis.results[HOLDOUT]["xgboost"][0].test
    observed, boosted = analysis.cohort.outcome[test], risks.pop("xgboost")[test]
    return {
        model: {
            "auc": estimate_auc_difference(observed, risk[test], boosted),
            "brier": estimate_brier_difference(observed, risk[test], boosted),
        }
        for model, risk in risks.items()
    }


def build_explained_section(
    analysis: PrognosisAnalysis, requested_ids: Sequence[str]
) -> ReportSection:
    """Build the section on the forest's explanations, for `requested_ids` or else for examples."""
    cohort, prognosis = analysis.cohort, analysis.prognosis
    assert prognosis
    model = prognosis.model
    assert isinstance(model, SmallForest)
    inputs = model.project_inputs(prognosis.prepare_values(cohort.values))
    names = [cohort.names[index] for index in model.chosen]
    extremes = [
        compute_partial_dependence(model.forest, inputs, index) for index in range(len(names))
    ]
    rows = {cohort.people.index(person): "" for person in requested_ids}
    people = [
        _describe_person(
            explain_values(prognosis, cohort.values[row]), cohort.people[row], description
        )
        | {
            "shares": {
                name: extremes[index].get_positive_rate(inputs[row, index])
                for index, name in enumerate(names)
            }
        }
        for row, description in (
            rows or _select_example_rows(model.forest.predict_probability(inputs))
        ).items()
    ]
    sweeps = [
        {
            "name": name,
            "order": get_label_ranks(prognosis, model, index),
            "monotonicity": compute_monotonicity(model.forest, inputs, index),
            "lowest": extremes[index].positive_rates.min(),
            "highest": extremes[index].positive_rates.max(),
        }
        for index, name in enumerate(names)
    ]
    figures = (
        {"weeks": charts.build_auc_by_week_chart(analysis.search.aucs)} if analysis.search else {}
    )
    return {"people": people, "sweeps": sweeps}, figures


def list_largest_coefficients(prognosis: Prognosis | None) -> pd.Series:
    """Return a linear model's largest coefficients, per SD of their columns."""
    if not prognosis or isinstance(prognosis.model, SmallForest):
        return pd.Series(dtype=float)
    slopes = pd.Series(prognosis.model.slopes * prognosis.reference.sd, prognosis.columns.names)
    return slopes[slopes != 0].sort_values(key=abs, ascending=False)[:TOP_PREDICTOR_COUNT]


def _select_example_rows(probability: Array) -> dict[int, str]:
    """Select the most and the least certain row of each predicted class."""
    order = np.argsort(probability, kind="stable")
    descriptions: dict[int, str] = {}
    for class_rows in (order[probability[order] > 0.5][::-1], order[probability[order] <= 0.5]):
        if len(class_rows):
            descriptions |= {int(class_rows[0]): "a clear case"} | {
                int(class_rows[-1]): "a borderline case"
            }
    return descriptions


def _describe_person(
    explanation: PrognosisExplanation, code: str, description: str
) -> dict[str, Any]:
    flip = {
        name: format_flip_value(reading.value, flip_value)
        for name, reading in explanation.readings.items()
        if (flip_value := explanation.flip.get(name)) is not None
    }
    ranges = {
        name: format_guaranteed_range(value_range)
        for name, value_range in (explanation.ranges or {}).items()
    }
    return {
        "code": code,
        "description": description,
        "explanation": explanation,
        "ranges": ranges,
        "flip": flip,
    }
