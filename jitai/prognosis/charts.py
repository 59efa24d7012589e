"""The charts of a prognosis report. Plotly interprets markup, so text from the data is escaped."""

from collections.abc import Mapping
from html import escape

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from jitai.rendering.html import REFERENCE_LINE_STYLE, SERIES_COLOURS, create_chart
from jitai_models import metrics
from jitai_models.intervals import Estimate
from jitai_models.net_benefit import compute_decision_curve
from jitai_models.prognosis.cohort import PrognosisCohort, PrognosisPredictor
from jitai_models.state import Array

VALUE_COLOUR_SCALE = [[0, SERIES_COLOURS[2]], [1, SERIES_COLOURS[1]]]
MIN_CALIBRATION_GROUP_SIZE = 15


def _build_error_bars(
    estimates: Mapping[str, Estimate] | Mapping[int, Estimate],
) -> dict[str, object]:
    return {
        "array": [estimate.high - estimate.value for estimate in estimates.values()],
        "arrayminus": [estimate.value - estimate.low for estimate in estimates.values()],
        "thickness": 1.5,
    }


def build_performance_chart(
    by_resampling: Mapping[str, Mapping[str, Estimate]], title: str, chance_level: float
) -> go.Figure:
    """Plot each model's score with its interval, by resampling method."""
    chart = create_chart("", title, height=320).update_layout(scattermode="group", scattergap=0.6)
    for resampling_name, estimates in by_resampling.items():
        values = [estimate.value for estimate in estimates.values()]
        chart.add_scatter(
            x=list(estimates),
            y=values,
            error_y=_build_error_bars(estimates),
            name=resampling_name,
            mode="markers",
        )
    chart.update_traces(marker_size=9).update_layout(showlegend=True)
    return chart.add_hline(chance_level, line=REFERENCE_LINE_STYLE, opacity=1)


def build_auc_by_week_chart(aucs: Mapping[int, Estimate]) -> go.Figure:
    """Plot the AUC obtained from the predictors known by each week."""
    chart = create_chart("Using what is known by this week", "AUC", height=300)
    chart.add_scatter(
        x=list(aucs),
        y=[estimate.value for estimate in aucs.values()],
        error_y=_build_error_bars(aucs),
    )
    return chart.update_xaxes(tickvals=list(aucs)).add_hline(
        0.5, line=REFERENCE_LINE_STYLE, opacity=1
    )


def build_bar_chart(values: pd.Series, title: str, tickformat: str = "") -> go.Figure:
    """Plot a series as horizontal bars, with its first value at the top."""
    chart = create_chart(title, "", height=90 + 22 * len(values))
    chart.add_bar(x=values, y=[escape(name) for name in values.index], orientation="h")
    chart.update_yaxes(autorange="reversed", type="category", dtick=1)
    return chart.update_xaxes(tickformat=tickformat, exponentformat="none")


def build_calibration_chart(observed: Array, risks: Mapping[str, Array]) -> go.Figure:
    """Plot the observed rate against each model's predicted probability, in 2 to 10 groups."""
    chart = create_chart("Predicted probability", "Share with the outcome")
    group_count, axis_maximum = (
        int(np.clip(len(observed) // MIN_CALIBRATION_GROUP_SIZE, 2, 10)),
        0.0,
    )
    for model, risk in risks.items():
        groups = metrics.compute_calibration_bins(
            pd.DataFrame({"risk": risk, "observed": observed}), group_count
        )
        # A model with few distinct predictions has groups that differ only by chance.
        groups = groups.groupby(groups["risk"].round(9).to_numpy()).mean()
        chart.add_scatter(x=groups["risk"], y=groups["observed"], name=model, mode="lines+markers")
        axis_maximum = max(axis_maximum, groups[["risk", "observed"]].to_numpy().max())
    chart.add_scatter(
        x=[0, axis_maximum],
        y=[0, axis_maximum],
        mode="lines",
        line=REFERENCE_LINE_STYLE,
        showlegend=False,
    )
    return chart.update_xaxes(tickformat=".0%").update_yaxes(tickformat=".0%")


def build_decision_curve_chart(observed: Array, risks: Mapping[str, Array]) -> go.Figure:
    """Plot each model's net benefit by threshold, beside treating all and treating none."""
    chart, rate = create_chart("Threshold", "Net benefit"), observed.mean()
    max_threshold = max(2 * rate, *(np.quantile(risk, 0.99) for risk in risks.values()))
    thresholds = np.linspace(0, min(max_threshold, 0.95), 96)
    for model, risk in risks.items():
        curve = compute_decision_curve(observed, risk, thresholds)
        chart.add_scatter(x=thresholds, y=curve["model"], name=model)
    chart.add_scatter(
        x=thresholds, y=curve["all"], name="treat all", line=REFERENCE_LINE_STYLE | {"dash": "dash"}
    )
    chart.add_scatter(x=thresholds, y=0 * thresholds, name="treat none", line=REFERENCE_LINE_STYLE)
    return chart.update_xaxes(tickformat=".0%").update_yaxes(range=[-0.15 * rate, 1.05 * rate])


def build_probability_chart(cohort: PrognosisCohort, probability: Array) -> go.Figure:
    """Plot each person's predicted probability, by observed class."""
    chart = create_chart(escape(cohort.outcome_name), "Probability", height=320)
    people = np.array([escape(person) for person in cohort.people])
    for value, name in enumerate(cohort.classes):
        in_class = cohort.outcome == value
        chart.add_box(y=probability[in_class], text=people[in_class], name=escape(name))
    chart.update_traces(boxpoints="all", pointpos=0, jitter=0.5, marker_size=4)
    chart.update_layout(showlegend=False, xaxis_type="category", yaxis_tickformat=".0%")
    return chart.add_hline(0.5, line=REFERENCE_LINE_STYLE, opacity=1)


def build_beeswarm_chart(
    predictors: list[PrognosisPredictor], values: Array, shap: Array
) -> go.Figure:
    """Plot SHAP values, coloured by predictor value. Both arrays have a column per predictor."""
    chart = create_chart("SHAP value (log odds)", "", height=110 + 34 * len(predictors))
    for row, predictor in enumerate(predictors):
        percentile = pd.Series(values[:, row]).rank(pct=True).to_numpy()
        is_ordered = ~np.isnan(percentile) & (len(predictor.levels) <= 2)
        x, y = shap[:, row].round(4), (row + _compute_swarm_offsets(shap[:, row])).round(3)
        chart.add_scatter(
            x=x[~is_ordered], y=y[~is_ordered], marker_color=REFERENCE_LINE_STYLE["color"]
        )
        colours = {"color": percentile[is_ordered], "coloraxis": "coloraxis"}
        chart.add_scatter(x=x[is_ordered], y=y[is_ordered], marker=colours)
    colour_bar = {
        "tickvals": [0, 1],
        "ticktext": ["low", "high"],
        "title": "Value",
        "thickness": 12,
    }
    scale = {"colorscale": VALUE_COLOUR_SCALE, "cmin": 0, "cmax": 1, "colorbar": colour_bar}
    chart.update_traces(mode="markers", marker_size=4, hoverinfo="x")
    chart.update_layout(showlegend=False, coloraxis=scale).add_vline(
        0, line=REFERENCE_LINE_STYLE, opacity=1
    )
    names = [escape(predictor.name) for predictor in predictors]
    return chart.update_yaxes(
        tickvals=list(range(len(names))), ticktext=names, autorange="reversed"
    )


def _compute_swarm_offsets(values: Array) -> Array:
    """Return vertical offsets that stack similar values alternately above and below the row."""
    bins = np.digitize(values, np.linspace(values.min(), values.max(), 40))
    index_in_bin = pd.Series(bins).groupby(bins).cumcount().to_numpy()
    return np.asarray(0.4 * index_in_bin * (-1) ** index_in_bin / (index_in_bin.max() + 1))


def build_dependence_chart(predictor: PrognosisPredictor, values: Array, shap: Array) -> go.Figure:
    """Plot one predictor's SHAP values against its values."""
    chart = create_chart(escape(predictor.name), "SHAP value", height=260)
    if predictor.levels:
        level_indices = np.nan_to_num(values, nan=-1).astype(int)
        values = np.array([escape(label) for label in predictor.labels])[level_indices]
        chart.update_xaxes(type="category")
    chart.add_scatter(x=values, y=shap.round(4), mode="markers", marker={"size": 5, "opacity": 0.6})
    return chart.add_hline(0, line=REFERENCE_LINE_STYLE, opacity=1)


def build_informativeness_chart(table: pd.DataFrame) -> go.Figure:
    """Plot each predictor's univariate AUC against its informativeness."""
    chart = create_chart("Informativeness", "AUC alone, in its better direction", height=340)
    for kind, rows in table.groupby("kind"):
        strength, names = 0.5 + (rows["auc"] - 0.5).abs(), rows["predictor"].map(escape)
        chart.add_scatter(
            x=rows["informativeness"], y=strength, text=names, name=kind, mode="markers"
        )
    return chart


def build_transition_chart(counts: pd.DataFrame) -> go.Figure:
    """Plot a cross-tabulation of earlier and later status as a Sankey diagram."""
    axes = (counts.index, counts.columns)
    labels = [escape(f"{axis.name}: {status}") for axis in axes for status in axis]
    before, after = np.nonzero(counts.to_numpy())
    link = {
        "source": before,
        "target": after + len(counts),
        "value": counts.to_numpy()[before, after],
    }
    node = {"label": labels, "color": SERIES_COLOURS[0]}
    return create_chart("", "", height=320).add_sankey(node=node, link=link)
