"""Builds the charts of the evaluation report."""

from collections.abc import Mapping

import pandas as pd
import plotly.graph_objects as go

from jitai.rendering.html import REFERENCE_LINE_STYLE, SERIES_COLOURS, create_chart

# A model family has the same colour in every chart.
MODEL_FAMILIES = ("hybrid", "pooled", "personal")


def get_model_colour(model: str) -> str:
    """Return the colour of the model's family."""
    return next(
        (SERIES_COLOURS[index] for index, name in enumerate(MODEL_FAMILIES) if name in model),
        SERIES_COLOURS[-1],
    )


def build_auc_chart(participant_scores: pd.DataFrame, labels: Mapping[str, str]) -> go.Figure:
    """Build a box plot of within-person AUC for each model in `labels`."""
    chart = create_chart("AUC within a person", "", height=90 + 56 * len(labels))
    for model, label in labels.items():
        model_scores = participant_scores[participant_scores["model"] == model]
        chart.add_box(
            x=model_scores["auc"],
            name=label,
            text=model_scores["participant"],
            marker={"color": get_model_colour(model), "size": 5, "opacity": 0.7},
            line_width=1.5,
            quartilemethod="inclusive",
            boxpoints="all",
            pointpos=0,
            jitter=0.6,
            hoveron="points",
            hovertemplate="%{text}: %{x:.2f}<extra></extra>",
        )
    chart.update_layout(showlegend=False, xaxis_range=[-0.02, 1.02], yaxis_autorange="reversed")
    return chart.add_vline(0.5, line=REFERENCE_LINE_STYLE, opacity=1)


def build_predictors_chart(top_predictors: pd.DataFrame, model: str) -> go.Figure:
    """Plot the coefficients of `top_predictors` with their confidence intervals."""
    chart = create_chart(
        "Log odds per standard deviation", "", height=90 + 28 * len(top_predictors)
    )
    chart.add_scatter(
        x=top_predictors["estimate"],
        y=top_predictors["label"],
        error_x={
            "array": top_predictors["high"] - top_predictors["estimate"],
            "thickness": 1.5,
            "width": 0,
        },
        mode="markers",
        marker={"color": get_model_colour(model), "size": 9},
        hovertemplate="%{y}: %{x:.3f}<extra></extra>",
    )
    chart.update_yaxes(type="category", range=[len(top_predictors) - 0.5, -0.5])
    return chart.update_xaxes(rangemode="tozero").add_vline(0, line=REFERENCE_LINE_STYLE, opacity=1)


def build_comparison_chart(pooled_auc: pd.Series, personal_auc: pd.Series) -> go.Figure:
    """Plot each participant's personal-model AUC against their pooled-model AUC."""
    chart = create_chart("AUC of the pooled model", "AUC of the personal model", height=420)
    chart.add_scatter(x=[0, 1], y=[0, 1], mode="lines", line=REFERENCE_LINE_STYLE, hoverinfo="skip")
    chart.add_scatter(
        x=pooled_auc,
        y=personal_auc,
        text=pooled_auc.index,
        mode="markers",
        marker={"color": get_model_colour("personal"), "size": 9, "opacity": 0.75},
        hovertemplate="%{text}: pooled %{x:.2f}, personal %{y:.2f}<extra></extra>",
    )
    axis = {"range": [0, 1.03], "constrain": "domain"}
    return chart.update_layout(showlegend=False, xaxis=axis, yaxis={**axis, "scaleanchor": "x"})
