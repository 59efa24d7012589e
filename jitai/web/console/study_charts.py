"""Builds the charts of the Study pages."""

from typing import Any

from jitai.read_models.delivery_health import DayCost
from jitai.web.console.figures import AXIS_DEFAULTS, ConsoleFigure, Trace


def build_retention_chart(proportions: list[float]) -> ConsoleFigure:
    """Build the retention curve from the proportion retained in week 1, week 2 and so on."""
    trace = {
        "x": list(range(len(proportions) + 1)),
        "y": [1, *proportions],
        "hovertemplate": "Week %{x}: %{y:.0%}<extra></extra>",
    }
    x_axis = {"title": {"text": "Week in the study"}, "dtick": len(proportions) // 15 + 1}
    return _build_figure(trace, x_axis, {"tickformat": ".0%", "range": [0, 1.05]})


def build_daily_messages_chart(days: list[DayCost]) -> ConsoleFigure:
    """Build the bar chart of messages per day, with their cost on hover."""
    trace = {
        "type": "bar",
        "x": [f"{usage.day.day} {usage.day:%b}" for usage in days],
        "y": [usage.messages for usage in days],
        "customdata": [usage.cost for usage in days],
        "hovertemplate": "%{x}: %{y} sent, costing about %{customdata:.2f}<extra></extra>",
    }
    x_axis = {"type": "category", "showgrid": False, "dtick": 2}
    return _build_figure(trace, x_axis, {"rangemode": "nonnegative"})


def _build_figure(trace: Trace, x_axis: dict[str, Any], y_axis: dict[str, Any]) -> ConsoleFigure:
    return ConsoleFigure(
        [trace], {"height": 260, "xaxis": AXIS_DEFAULTS | x_axis, "yaxis": AXIS_DEFAULTS | y_axis}
    )
