"""Writes the HTML report of an estimated effect."""

from html import escape
from pathlib import Path

import numpy as np
import plotly.graph_objects as go

from jitai.core.private_files import write_private_file
from jitai.rendering.html import (
    REFERENCE_LINE_STYLE,
    SERIES_COLOURS,
    create_chart,
    render_html_report,
)
from jitai.trials.effect import EffectResult
from jitai.trials.summary import SCALE_NAMES, iter_cautions, list_findings, to_natural_scale

AXIS_TITLES = {"emee": "Risk ratio (1 is no effect)", "wcls": "Difference (0 is no effect)"}
NO_EFFECT = {"emee": 1, "wcls": 0}


def write_effect_report(effect: EffectResult, output_directory: Path) -> Path:
    """Write `report.html` to `output_directory` and return its path."""
    charts = {
        f"moderator{index}": _build_moderation_chart(effect, index)
        for index in range(len(effect.moderators))
    }
    page = render_html_report(
        "effect.html",
        {"average": _build_average_chart(effect), **charts},
        effect=effect,
        scale=SCALE_NAMES[effect.method],
        findings=list_findings(effect),
        cautions=list(iter_cautions(effect)),
    )
    output_directory.mkdir(parents=True, exist_ok=True)
    path = output_directory / "report.html"
    write_private_file(path, page)
    return path


def _build_average_chart(effect: EffectResult) -> go.Figure:
    estimate, low, high = to_natural_scale(effect, effect.average)
    chart = create_chart(AXIS_TITLES[effect.method], "", height=170)
    error_bars = {"array": [high - estimate], "arrayminus": [estimate - low], "width": 8}
    chart.add_scatter(
        x=[estimate], y=[0], error_x=error_bars, mode="markers", marker_size=12, name=""
    )
    chart.add_scatter(
        x=[NO_EFFECT[effect.method]] * 2, y=[-1, 1], mode="lines", line=REFERENCE_LINE_STYLE
    )
    bounds = min(low, NO_EFFECT[effect.method]), max(high, NO_EFFECT[effect.method])
    margin = (bounds[1] - bounds[0]) / 10
    chart.update_xaxes(range=[bounds[0] - margin, bounds[1] + margin])
    return chart.update_layout(showlegend=False, yaxis_visible=False)


def _build_moderation_chart(effect: EffectResult, index: int) -> go.Figure:
    """Plot the effect against moderator `index`, with the other moderators at their means."""
    moderators = effect.trial.moderators
    values = np.unique(moderators[:, index])
    grid = values if len(values) == 2 else np.linspace(values[0], values[-1], 50)
    contrasts = np.tile([1, *moderators.mean(axis=0)], (len(grid), 1))
    contrasts[:, index + 1] = grid
    estimate, low, high = np.array(
        [to_natural_scale(effect, effect.fit.estimate_contrast(row)) for row in contrasts]
    ).T
    chart = create_chart("", AXIS_TITLES[effect.method], height=320)
    if len(values) == 2:
        error_bars = {"array": high - estimate, "arrayminus": estimate - low}
        chart.add_scatter(x=grid, y=estimate, error_y=error_bars, mode="markers", marker_size=10)
        chart.update_xaxes(tickvals=grid)
    else:
        band = {"fill": "toself", "fillcolor": "#e0f0ed", "mode": "none", "hoverinfo": "skip"}
        chart.add_scatter(x=[*grid, *grid[::-1]], y=[*low, *high[::-1]], **band)
        chart.add_scatter(x=grid, y=estimate, mode="lines", line_color=SERIES_COLOURS[0], name="")
    chart.add_scatter(
        x=grid[[0, -1]], y=[NO_EFFECT[effect.method]] * 2, mode="lines", line=REFERENCE_LINE_STYLE
    )
    # Plotly interprets HTML tags in titles, and the column name is user input.
    title = escape(effect.moderators[index], quote=False)
    return chart.update_layout(showlegend=False, xaxis_title=title)
